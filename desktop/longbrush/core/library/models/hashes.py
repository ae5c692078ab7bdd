"""The hashes of files on this computer. A file is read again only when it has changed."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from longbrush.core.library.db.database import Database

FileKey = tuple[str, int, int]


class Digests(NamedTuple):
    """A file's hashes. `short` is A1111's LoRA hash, which omits the often-edited header."""

    sha256: str
    short: str = ""


def key_of(path: Path) -> FileKey:
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns


def digests_of(path: Path, data_start: int | None, on_bytes: Callable[[int], None]) -> Digests:
    """Compute both hashes in one pass. With no `data_start` there is no short hash."""
    whole, body = hashlib.sha256(), hashlib.sha256()
    with path.open("rb") as file:
        whole.update(head := file.read(data_start or 0))
        on_bytes(len(head))
        while block := file.read(4 << 20):
            whole.update(block)
            if data_start is not None:
                body.update(block)
            on_bytes(len(block))
    return Digests(whole.hexdigest(), "" if data_start is None else body.hexdigest()[:12])


class HashCache:
    def __init__(self, database: Database) -> None:
        self._db = database

    def known(self, key: FileKey) -> Digests | None:
        same_file = "path = ? AND size = ? AND modified_ns = ?"
        rows = self._db.query(f"SELECT sha256, short_hash FROM file_hashes WHERE {same_file}", key)
        return Digests(*rows[0]) if rows else None

    def remember(self, key: FileKey, digests: Digests) -> None:
        sql = "INSERT OR REPLACE INTO file_hashes VALUES (?, ?, ?, ?, ?)"
        self._db.query(sql, [*key, *digests])
