"""Writing files so that a crash leaves the old content or the new, and hashing them."""

import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

from longbrush_agent.contract.backoff import Backoff

PARTIAL_SUFFIX = ".part"
HELD_TRIES = 30 if os.name == "nt" else 1  # a virus scanner may have a new file open
_WRITE_LOCKS = tuple(threading.Lock() for _ in range(16))  # chosen by the path's hash


def write_durably(path: Path, data: bytes) -> None:
    """Write a file atomically: write, fsync and rename.

    The temporary name is fixed, so a retry overwrites what a killed attempt left behind. A lock
    therefore serialises threads; separate processes need their own locking."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        _sync_folder(path.parent.parent)
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with _WRITE_LOCKS[hash(path) % len(_WRITE_LOCKS)]:
        try:
            partial.write_bytes(data)
            rename_durably(partial, path)
        except OSError:
            partial.unlink(missing_ok=True)
            raise


def rename_durably(source: Path, target: Path) -> None:
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    backoff = Backoff([0.1], retries=HELD_TRIES - 1)
    backoff.retry(lambda: source.replace(target), PermissionError, lambda error: True)
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    try:
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
    except OSError:
        pass  # Windows and some network filesystems cannot sync a folder


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_file(path: Path, on_bytes: Callable[[int], None] = lambda count: None) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(4 << 20):
            digest.update(block)
            on_bytes(len(block))
    return digest.hexdigest()


def format_size(size_bytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes / 1e3:.0f} kB"
