"""Recognising one file under two paths: by a link, a second mount, or a drive that ignores case."""

import contextlib
import os
from pathlib import Path

_JUNCTION_TAG = 0xA0000003  # Windows' link to a folder, which `is_symlink` does not count


def is_link(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return path.is_symlink() or getattr(path.lstat(), "st_reparse_tag", 0) == _JUNCTION_TAG
    return False


def is_same_file(first: Path, second: Path) -> bool:
    with contextlib.suppress(OSError):
        if (status := first.stat()).st_ino:  # some cloud drives give every file the number 0
            return os.path.samestat(status, second.stat())
    return os.path.realpath(first) == os.path.realpath(second)


def is_within(path: Path, folder: Path) -> bool:
    """Tell whether `path` is `folder` or lies in it. Neither need exist."""
    real = Path(os.path.realpath(path))
    return any(is_same_file(each, folder) for each in (real, *real.parents))
