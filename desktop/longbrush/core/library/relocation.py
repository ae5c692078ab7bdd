"""Following a library that has been moved or copied.

Stored paths are absolute. The library records where its folders were, and when it is opened
elsewhere, every stored path under them is changed. All of it can be interrupted and done again.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import msgspec

from longbrush.core.disk import writing_to
from longbrush.core.home import PRACTICE_FOLDER, Home
from longbrush.core.library.db.database import Database
from longbrush.core.library.pictures.paths import RELATIVE_PREFIX, PicturePaths
from longbrush.core.library.rebase import PathRebaser, with_slashes
from longbrush_agent.contract.files import write_durably

_SETTING = "place.v1"
# Every place that holds a path. A new one must be added here.
_PATH_COLUMNS = (
    ("models", "source"),
    ("model_folders", "path"),
    ("file_hashes", "path"),
    ("wildcard_folders", "path"),
)
_JSON_COLUMNS = (
    ("models", "record", ("source", "local", "preview", "config")),
    ("jobs", "body", ("local",)),
    ("presets", "record", ("model", "vae", "refiner", "encoder")),
    ("datasets", "record", ("path",)),
    ("downloads", "record", ("folder",)),
)
_FORM_KEYS = ("model", "vae", "refiner", "encoders", "options")
_AGENT_JOBS = ("journal/*.job.json", "fleets/*/order.json")
_ENGINE_LAUNCHERS = ("env/bin/python*", "env/Scripts/python*.exe")
_DRAWN_PICTURE = re.compile(r"(.+/(?:pictures|Longbrush))/(\d{4}-\d\d-\d\d/.+)")


class _StoredLocation(msgspec.Struct, frozen=True):
    """The library's folders, each as its given path and, if that is a link, its real path."""

    root: tuple[str, ...]
    pictures: tuple[str, ...]
    practice: str


def follow_move(database: Database, home: Home) -> bool:
    """Rebase stored paths, and return whether the library had moved. Hold the open lock."""
    now = _StoredLocation(_names(home.root), _names(home.pictures), str(PRACTICE_FOLDER))
    stored = database.setting(_SETTING)
    before = msgspec.json.decode(stored, type=_StoredLocation) if stored else None
    is_in_place = before and (before.root, before.pictures) == (now.root, now.pictures)
    if before and is_in_place and os.path.isdir(before.practice):  # noqa: PTH112 - never raises
        return False
    moves = _moves(before, home) if before else _guessed_moves(database, home)
    rebase = PathRebaser(moves, guessed=before is None)
    with writing_to(home.root):
        _drop_foreign_endpoint(home)
        if rebase.moves:
            _change_files(home, rebase)
    with database.transaction():
        if rebase.moves:
            _change_tables(database, home, rebase)
        database.set_setting(_SETTING, msgspec.json.encode(now).decode())
    return bool(rebase.moves)


def _names(folder: Path) -> tuple[str, ...]:
    names = dict.fromkeys(map(os.fsencode, (folder, folder.resolve())))
    return tuple(name.decode(errors="replace") for name in names)


def _moves(before: _StoredLocation, home: Home) -> Iterator[tuple[str, Path]]:
    yield from ((old, home.root) for old in before.root)
    yield from ((old, home.pictures) for old in before.pictures)
    yield before.practice, PRACTICE_FOLDER  # it is wherever Longbrush is installed


def _guessed_moves(database: Database, home: Home) -> Iterator[tuple[str, Path]]:
    """Infer the moves of a library that has no recorded location. A stored file shows the old
    place if it is found here, and its old path is gone or lies in another library."""
    own_names = {path.name for path in home.root.iterdir()}
    for stored in _stored_files(database):
        parts = (path := with_slashes(stored)).split("/")
        if Path(stored).is_relative_to(home.root) or Path(stored).is_relative_to(home.pictures):
            continue
        if (drawn := _DRAWN_PICTURE.fullmatch(path)) and (home.pictures / drawn[2]).exists():
            yield drawn[1], home.pictures
        if PRACTICE_FOLDER.name in parts and not os.path.exists(stored):  # noqa: PTH110
            yield "/".join(parts[: parts.index(PRACTICE_FOLDER.name) + 1]), PRACTICE_FOLDER
        for at in range(2, len(parts) - 1):
            if parts[at] in own_names and os.path.exists(home.root.joinpath(*parts[at:])):  # noqa: PTH110
                old = "/".join(parts[:at])
                if not os.path.exists(stored) or Path(old, home.database.name).exists():  # noqa: PTH110
                    yield old, home.root


def _stored_files(database: Database) -> set[str]:
    selects = (
        "SELECT source FROM models",
        "SELECT path FROM wildcard_folders",
        "SELECT json_extract(record, '$.folder') FROM downloads",
        "SELECT atom FROM models, json_tree(record) WHERE json_tree.key = 'local'",
        "SELECT atom FROM datasets, json_tree(record) WHERE json_tree.key = 'path'",
        "SELECT atom FROM (SELECT body FROM jobs WHERE state != 'done'), json_tree(body)"
        " WHERE key = 'local'",
        f"SELECT * FROM (SELECT path FROM images WHERE path NOT LIKE '{RELATIVE_PREFIX}%'"
        " LIMIT 1000)",
    )
    return {row[0] for row in database.query(" UNION ".join(selects)) if row[0]}


def _change_tables(database: Database, home: Home, rebase: PathRebaser) -> None:
    def change(table: str, column: str, new: Callable[[str], str], where: str = "1") -> None:
        select = f"SELECT rowid, {column} FROM {table} WHERE rowid > ? AND {where}"
        update = f"UPDATE OR IGNORE {table} SET {column} = ? WHERE rowid = ?"
        last = 0
        while rows := database.query(f"{select} ORDER BY rowid LIMIT 500", [last]):
            for last, old in rows:
                if (value := new(old)) != old:
                    database.query(update, [value, last])

    def real(old: str) -> str:
        return old if (new := rebase(old)) == old else os.path.realpath(new)

    def picture_key(old: str) -> str:
        return old if (new := real(old)) == old else places.key(Path(new).as_posix())

    places = PicturePaths(home.pictures)
    for table, column in _PATH_COLUMNS:
        change(table, column, rebase)
    for table, column, keys in _JSON_COLUMNS:
        change(table, column, functools.partial(_changed_json, rebase, keys))
    change("settings", "value", rebase, "key = 'last_model'")
    change("imported_folders", "path", real)
    change("images", "path", picture_key, f"path NOT LIKE '{RELATIVE_PREFIX}%'")


def _changed_json(rebase: PathRebaser, keys: tuple[str, ...], text: str) -> str:
    """Rebase paths in JSON text. Damaged text is left for its reader to report."""
    with contextlib.suppress(msgspec.DecodeError):
        old = msgspec.json.decode(text)
        if (new := rebase.in_json(old, keys)) != old:
            return msgspec.json.encode(new).decode()
    return text


def _change_files(home: Home, rebase: PathRebaser) -> None:
    def change(path: Path, new: Callable[[str], str]) -> None:
        with contextlib.suppress(FileNotFoundError, UnicodeError):
            if (text := new(old := path.read_text("utf-8-sig"))) != old:
                write_durably(path, text.encode())

    change(home.window, functools.partial(_changed_json, rebase, _FORM_KEYS))
    with filelock.FileLock(home.hosts.with_suffix(".lock")):
        change(home.hosts, functools.partial(_changed_hosts, rebase))
    for path in (path for pattern in _AGENT_JOBS for path in home.agent.glob(pattern)):
        change(path, functools.partial(_changed_json, rebase, ("local",)))
    if any(new == home.root and not _is_same_folder(old, new) for old, new in rebase.moves):
        # These point into the old folder. Without them the engine's set-up makes them again.
        for path in (path for pattern in _ENGINE_LAUNCHERS for path in home.agent.glob(pattern)):
            with contextlib.suppress(PermissionError):  # it is running, so it works
                path.unlink()


def _changed_hosts(rebase: PathRebaser, text: str) -> str:
    """Rebase hosts' folders and SSH lines, which may name a key. Other paths are on the host."""
    with contextlib.suppress(msgspec.DecodeError, KeyError, TypeError, AttributeError):
        content = msgspec.json.decode(text)
        for host in content["hosts"]:
            host["folder"] = rebase(host.get("folder", ""))
            host["line"] = rebase.in_command(host.get("line", ""))
        if content != msgspec.json.decode(text):
            return msgspec.json.format(msgspec.json.encode(content)).decode()
    return text


def _drop_foreign_endpoint(home: Home) -> None:
    """Delete an endpoint file that a copy inherited from the original's running agent."""
    import psutil  # only a library that has moved pays for it

    endpoint = home.agent / "endpoint.json"
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, psutil.Error):
        command = psutil.Process(msgspec.json.decode(endpoint.read_bytes())["pid"]).cmdline()
        if not _is_same_folder(command[command.index("--state") + 1], home.agent):
            endpoint.unlink()


def _is_same_folder(old: str, new: Path) -> bool:
    with contextlib.suppress(OSError):
        return new.samefile(old)
    return False
