"""Which files in each folder are Longbrush's own. The user's other files there are not moved."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from longbrush.core.folders import FOLDERS_FILE, MARKER_FILE, FolderKind
from longbrush.core.home import DAY_FOLDERS, OPENED_FOLDER, Home
from longbrush.core.library.pictures.paths import RELATIVE_PREFIX, PicturePaths, PictureState
from longbrush.core.library.relocation import ENGINE_LAUNCHERS
from longbrush.core.setup.moving.aliases import is_link, is_within
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError

# All that Longbrush keeps in the library's folder, but for the database and the locks. The folder
# may be shared with the user's own, so nothing else is touched. A test holds this to the source.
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
    try:
        found = {path.relative_to(folder).as_posix(): None for path in finder(studio, folder)}
    except OSError as error:
        message = f"{error.filename or folder} cannot be read: {error.strerror}."
        raise LongbrushError("disk_error", message, "Check its permissions.") from error
    studio.home.folder(kind).require()  # a drive that went meanwhile would have seemed empty
    return list(found)


def library_leftovers(home: Home) -> list[str]:
    """List what a library's old folder still holds of Longbrush's once its files have moved."""
    database = [f"{home.database.name}{ending}" for ending in ("", "-wal", "-shm")]
    return [
        *database,
        FOLDERS_FILE,
        *(it.relative_to(home.root).as_posix() for it in _remade(home)),
    ]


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
                if not follows_links and is_link(path):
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
    for each in known:  # one that only links to some other folder stays
        if folder in each.parents and is_within(each, folder):
            yield from [each] if each.is_file() else walk_files(each)  # with any linked parts
    for path in walk_files(folder, follows_links=False):
        starts = (path.name[:at] for at, char in enumerate(path.name) if char == "." and at)
        if any(path.parent / start in stems for start in starts):
            yield path


def _library(studio: Studio, root: Path) -> Iterator[Path]:
    agent, remade = studio.home.agent, _remade(studio.home)
    for top in (path for pattern in LIBRARY_ENTRIES for path in root.glob(pattern)):
        paths = [top] if top.is_file() else walk_files(top, follows_links=top != agent)
        yield from (path for path in paths if path not in remade)


def _remade(home: Home) -> set[Path]:
    """Return the files that are made again in the new folder, and not copied: locks, which Windows
    cannot read while they are held, and whatever leads the engine into the old folder."""
    patterns = "backups/*.lock", "keys/*.lock", "agent/endpoint.json"
    found = {path for pattern in patterns for path in home.root.glob(pattern)}
    found |= {path for pattern in ENGINE_LAUNCHERS for path in home.agent.glob(pattern)}
    for folder, folders, files in os.walk(home.agent):
        paths = (Path(folder, name) for name in (*folders, *files))
        found |= {path for path in paths if path.name.endswith(".lock") or is_link(path)}
    return found
