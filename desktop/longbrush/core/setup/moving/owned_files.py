"""Which files in each folder are Longbrush's own. The user's other files there are not moved."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from longbrush.core.folders import MARKER_FILE, FolderKind
from longbrush.core.home import DAY_FOLDERS, OPENED_FOLDER
from longbrush.core.library.pictures.paths import RELATIVE_PREFIX, PicturePaths, PictureState
from longbrush.core.studio import Studio

# All that Longbrush keeps in the library's folder, but for the database and the locks.
LIBRARY_ENTRIES = (
    *("agent", "backups", "bench", "canvas", "covers", "folios", "hub", "inputs", "keys"),
    *("models", "pictures", "previews", "thumbnails", "training", "wildcards"),
    *("hosts.json", "offers.json", "rentals.json", "speeds.json", "window.json"),
    *("longbrush.log*", "damaged-*.sqlite*"),
)


def owned_files(studio: Studio, kind: FolderKind) -> list[str]:
    """List the files that a move takes, relative to their folder."""
    finder = {FolderKind.PICTURES: _pictures, FolderKind.MODELS: _models}.get(kind, _library)
    folder = studio.home.folder(kind).require()
    found = [path.relative_to(folder).as_posix() for path in finder(studio, folder)]
    studio.home.folder(kind).require()  # a drive that went meanwhile would have seemed empty
    return found


def users_files_in_library(studio: Studio) -> set[str]:
    """List the user's other files in the library's own `pictures` and `models`. The library takes
    copies, as it may list them, and the originals stay."""
    found, root = set(), studio.home.root
    for kind in (FolderKind.PICTURES, FolderKind.MODELS):
        is_inside = studio.home.folder(kind).path == root / kind
        own = {*owned_files(studio, kind), MARKER_FILE} if is_inside else set()
        inner = (path.relative_to(root / kind).as_posix() for path in walk_files(root / kind))
        found |= {f"{kind}/{name}" for name in inner if name not in own}
    return found


def walk_files(
    folder: Path, follows_links: bool = True, outer: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Yield every file under a folder. Links that would make a cycle are never followed."""
    if folder.is_dir() and (real := folder.resolve()) not in outer:
        with contextlib.suppress(FileNotFoundError):
            for path in folder.iterdir():
                if not follows_links and path.is_symlink():
                    continue
                if path.is_file():
                    yield path
                else:
                    yield from walk_files(path, follows_links, outer | {real})


def _pictures(studio: Studio, folder: Path) -> Iterator[Path]:
    places, sql = PicturePaths(folder), "SELECT id, path, state FROM images WHERE job IS NOT NULL"
    for number, key, state in studio.library.database.query(sql):
        if key.startswith(RELATIVE_PREFIX) and state != PictureState.DELETED:
            yield places.path(key)
            if state == PictureState.TRASHED:
                yield places.in_trash(number, key)
    yield from folder.glob(f"{DAY_FOLDERS}/??????-????????-sheet.png")
    yield from walk_files(folder / OPENED_FOLDER)


def _models(studio: Studio, folder: Path) -> Iterator[Path]:
    """Yield known models with the files named after them, and unfinished downloads."""
    library = studio.library
    sql = (
        "SELECT source FROM models UNION SELECT atom FROM models, json_tree(record)"
        " WHERE json_tree.key = 'local' AND atom IS NOT NULL"
    )
    known = {Path(row[0]) for row in library.database.query(sql)}
    known |= {library.trained.folder, *(each.partial for each in library.models.pending.all())}
    stems = {path.with_suffix("") for path in known} | known
    for path in walk_files(folder, follows_links=False):
        starts = (path.name[:at] for at, char in enumerate(path.name) if char == "." and at)
        is_known = not known.isdisjoint([path, *path.parents])
        if path.name != MARKER_FILE and (is_known or any(path.parent / s in stems for s in starts)):
            yield path


def _library(studio: Studio, root: Path) -> Iterator[Path]:
    agent = studio.home.agent
    for top in (path for pattern in LIBRARY_ENTRIES for path in root.glob(pattern)):
        # The engine's links lead into the old folder. Its set-up makes them again.
        for path in [top] if top.is_file() else walk_files(top, follows_links=top != agent):
            if path != agent / "endpoint.json":
                yield path
