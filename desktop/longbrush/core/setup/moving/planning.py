"""Checking a move before anything is written: where it goes, and whether it fits."""

import os
from pathlib import Path
from typing import NamedTuple

from longbrush.core.disk import writing_to
from longbrush.core.folders import MARKER_FILE, FolderKind, MoveStage, unfinished_move
from longbrush.core.home import FORWARDING_FILE, Home
from longbrush.core.library.models.reader import is_valid_text
from longbrush.core.setup.manage import refuse_if_controlling
from longbrush.core.setup.moving.aliases import is_same_file, is_within
from longbrush.core.setup.moving.owned_files import owned_files, walk_files
from longbrush.core.setup.moving.verified_copy import JOURNAL_FILE, check_room, total_bytes
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError

_LEFTOVERS = (JOURNAL_FILE, FORWARDING_FILE, "locks", ".DS_Store", "desktop.ini", "Thumbs.db")


class MovePlan(NamedTuple):
    """A checked move. Without `takes_files`, the old folder is lost, and nothing is copied."""

    kind: FolderKind
    source: Path
    target: Path
    size_bytes: int = 0
    takes_files: bool = True


def plan_move(
    studio: Studio, kind: FolderKind, chosen: Path, without_files: bool = False
) -> MovePlan:
    """Plan a move into `chosen`, or into a new folder inside it if it holds other things.

    If the old folder is missing, `chosen` may be its new place, as after a change of drive letter.
    With `without_files`, it may be a fresh start."""
    home, folder = studio.home, studio.home.folder(kind)
    chosen = Path(os.path.abspath(os.path.expanduser(chosen)))  # noqa: PTH100, PTH111 - keeps links
    if not is_valid_text(chosen):
        message = f"The name {str(chosen)!a} is not valid text."
        raise LongbrushError("bad_folder", message, "Rename the folder, or choose another.")
    places = chosen, chosen / f"Longbrush {kind}"
    if kind != FolderKind.LIBRARY and is_same_file(chosen, home.root):
        places = home.root / kind, home.root / kind
    if move := unfinished_move(home.root):
        if move.kind == kind and Path(move.target) in places:
            return MovePlan(kind, Path(move.source), Path(move.target))
        message = f"The move of your {move.kind} to {move.target} is unfinished."
        other = "" if move.stage == MoveStage.SWITCHED else ", or cancel it"
        remedy = f"Continue it first{other}: in Settings, or with `longbrush library resume-move`."
        raise LongbrushError("busy", message, remedy)
    with writing_to(chosen):
        # The usual folder has no marker, and may lie on an unplugged drive too.
        if folder.is_missing or (not folder.path.is_dir() and _lists_files(studio, kind)):
            if found := next((it for it in places if _is_marked(it, kind)), None):
                return MovePlan(kind, folder.path, found, takes_files=False)
            if not without_files:
                message = f"Your {kind} folder was not found at {folder.path}, or in {chosen}."
                remedy = "Connect its drive. If it is lost for good, add --without-files."
                raise LongbrushError("missing_folder", message, remedy)
            return MovePlan(kind, folder.path, _target(home, kind, places), takes_files=False)
        if without_files:
            message = f"Your {kind} folder is still at {folder.path}, so its files would move too."
            raise LongbrushError("bad_value", message, "Leave out --without-files.")
        target = _target(home, kind, places)
        refuse_if_bulk_running(studio, kind)
        size = total_bytes(folder.path, owned_files(studio, kind))
        size += 2 * home.database.stat().st_size if kind == FolderKind.LIBRARY else 0
        check_room(next((it for it in (target, *target.parents) if it.exists()), target), size)
    return MovePlan(kind, folder.path, target, size)


def refuse_if_bulk_running(studio: Studio, kind: FolderKind) -> None:
    """Raise if the move would stop this computer's agent while it guards spot machines."""
    if kind != FolderKind.PICTURES:
        for host in (each for each in studio.hosts.all() if each.is_local):
            refuse_if_controlling(studio, host.name)


def _lists_files(studio: Studio, kind: FolderKind) -> bool:
    """Tell whether the library expects files in this folder."""
    if kind == FolderKind.PICTURES:
        return bool(owned_files(studio, kind))
    folder = studio.home.folder(kind).path
    return any(Path(it).is_relative_to(folder) for it in studio.library.models.records.listed())


def _is_leftover(path: Path) -> bool:
    """Tell whether a folder that holds this still counts as empty."""
    if path.name in _LEFTOVERS or path.suffix == ".lock":
        return True
    is_in_old_library = path.with_name(FORWARDING_FILE).exists()
    return is_in_old_library and path.is_dir() and not any(walk_files(path))


def _is_marked(folder: Path, kind: FolderKind) -> bool:
    marker = folder / MARKER_FILE
    return marker.is_file() and marker.read_bytes() == kind.encode()


def _target(home: Home, kind: FolderKind, places: tuple[Path, Path]) -> Path:
    source = home.folder(kind)
    if not source.is_missing and any(is_same_file(source.path, it) for it in places):
        message = f"Your {kind} folder is {source.path} already."
        raise LongbrushError("bad_folder", message, "Choose another folder.")
    is_default = places[0] == home.root / kind and kind != FolderKind.LIBRARY
    for other in () if is_default else FolderKind:
        own = home.folder(other)
        if not own.is_missing and is_within(places[0], own.path):
            message = f"{places[0]} is inside your {other} folder, {own.path}."
            raise LongbrushError("bad_folder", message, "Choose a folder outside it.")
    for each in places:
        if each.exists() and not each.is_dir():
            raise LongbrushError("bad_folder", f"{each} is a file.", "Choose a folder.")
        is_empty = not each.exists() or all(map(_is_leftover, each.iterdir()))
        if is_empty and not os.path.ismount(each):
            return each
    message = f"{each} is not empty, and nothing in it is ever replaced."
    raise LongbrushError("bad_folder", message, "Choose an empty folder.")
