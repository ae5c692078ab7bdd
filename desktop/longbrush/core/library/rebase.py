"""Turning a path under a folder's old place into the same path under its new one.

The old place may be in another system's form, such as a Windows path that is read on Linux.
"""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

_WINDOWS_START = re.compile(r"[A-Za-z]:[/\\]|\\\\|//")


def with_slashes(path: str) -> str:
    """Convert a Windows path's backslashes. In other paths a backslash is part of a name."""
    return path.replace("\\", "/") if _WINDOWS_START.match(path) else path


def _inside(path: str, folder: str) -> str | None:
    """Return `path` relative to `folder`: "" for the folder itself, None if it lies outside."""
    path, start = with_slashes(path) + "/", with_slashes(folder).rstrip("/") + "/"
    head = path[: len(start)]
    is_inside = head.lower() == start.lower() if _WINDOWS_START.match(start) else head == start
    return path[len(start) :].rstrip("/") if is_inside else None


class PathRebaser:
    """Rewrites paths after `moves`, which pair old folders with their new places. If the moves
    are only `guessed`, a path changes only if its file is at the new place."""

    def __init__(self, moves: Iterable[tuple[str, Path]], guessed: bool = False) -> None:
        self.moves = sorted(set(moves), key=lambda move: -len(move[0]))  # the innermost first
        self._guessed = guessed
        self._exists = functools.cache(os.path.exists)

    def __call__(self, path: str) -> str:
        for old, new in self.moves:
            if (rest := _inside(path, old)) is None:
                continue
            if _inside(str(new), old) is not None and _inside(path, str(new)) is not None:
                return path  # it has been changed already, or its folder has not moved
            return str(new / rest) if self._has_moved(old, new, rest) else path
        return path

    def in_json(self, value: object, keys: Iterable[str], is_path: bool = False) -> object:
        """Rebase the paths under these keys in decoded JSON."""
        if isinstance(value, dict):
            return {key: self.in_json(each, keys, key in keys) for key, each in value.items()}
        if isinstance(value, list):
            return [self.in_json(each, keys, is_path) for each in value]
        return self(value) if is_path and isinstance(value, str) else value

    def in_command(self, line: str) -> str:
        """Rebase the paths among a command line's words."""

        def changed(word: re.Match[str]) -> str:
            path = word[0].strip("\"'")
            return word[0] if (new := self(path)) == path else f'"{Path(new).as_posix()}"'

        return re.sub(
            r"""["][^"]*["]|'[^']*'|(?:(?<=-i)|(?<![^\s=]))[^\s="'-][^\s="']*""", changed, line
        )

    def _has_moved(self, old: str, new: Path, rest: str) -> bool:
        """Tell whether a path moved. A folder left behind, such as another program's, did not."""
        if self._guessed:
            return self._exists(new / rest)
        first = rest.partition("/")[0]
        return self._exists(new / first) or not self._exists(Path(old, first))
