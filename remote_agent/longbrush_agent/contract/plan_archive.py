"""The plan archive: an indexed file with a bulk render's plans, read one block at a time.

A bulk render may have a million different recipes, too many for a job's body, so its archive is
transferred by hash as a model is. The file has compressed MessagePack blocks, a footer that
indexes them, and the footer's offset in eight bytes. Stored names call it a folio.
"""

import bisect
import functools
import os
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.expand import WildcardLines

ARCHIVE_FORMAT = 1
BLOCK_PARTS = 256
_OFFSET_BYTES = 8


class ArchivePart(NamedTuple):
    """A MessagePack plan and its range of indices. `origin` is its source, such as a line."""

    start: int
    stop: int
    origin: str
    plan: bytes


class _Footer(msgspec.Struct):
    starts: list[int]
    offsets: list[int]  # one more than there are blocks
    wildcards: WildcardLines
    format: int = ARCHIVE_FORMAT


class PlanArchiveWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._footer = file, _Footer([], [0], {})
        self._block: list[ArchivePart] = []
        self.count = 0

    def add(self, plan: object, count: int, origin: str, wildcards: WildcardLines) -> None:
        """Append a plan for `count` pictures. Wildcards are stored once, for all parts."""
        self._footer.wildcards |= wildcards
        start, self.count = self.count, self.count + count
        self._block.append(ArchivePart(start, self.count, origin, msgspec.msgpack.encode(plan)))
        if len(self._block) == BLOCK_PARTS:
            self._write_block()

    def finish(self) -> None:
        self._write_block()
        self._file.write(msgspec.msgpack.encode(self._footer))
        self._file.write(self._footer.offsets[-1].to_bytes(_OFFSET_BYTES))

    def _write_block(self) -> None:
        if self._block:
            size = self._file.write(zlib.compress(msgspec.msgpack.encode(self._block)))
            self._footer.starts.append(self._block[0].start)
            self._footer.offsets.append(self._footer.offsets[-1] + size)
            self._block = []


class PlanArchive:
    """A reader of a plan archive. It keeps no file open, so that Windows can delete the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            end = file.seek(-_OFFSET_BYTES, os.SEEK_END)
            start = file.seek(int.from_bytes(file.read()))
            self._footer = msgspec.msgpack.decode(file.read(end - start), type=_Footer)
        if self._footer.format > ARCHIVE_FORMAT:
            raise ValueError("it is from a newer Longbrush")
        self.wildcards = self._footer.wildcards
        self._block = functools.lru_cache(4)(self._read_block)

    def part_at(self, index: int) -> ArchivePart:
        parts = self._block(bisect.bisect(self._footer.starts, index) - 1)
        return parts[bisect.bisect(parts, index, key=lambda part: part.start) - 1]

    def _read_block(self, number: int) -> list[ArchivePart]:
        start, stop = self._footer.offsets[number : number + 2]
        with self._path.open("rb") as file:
            file.seek(start)
            block = zlib.decompress(file.read(stop - start))
        return msgspec.msgpack.decode(block, type=list[ArchivePart])


@functools.lru_cache(8)
def _open_cached(path: str) -> PlanArchive:
    return PlanArchive(Path(path))  # it is named by its hash, so it never changes


def look_up(path: str | None, index: int) -> tuple[ArchivePart, WildcardLines]:
    """Return the part that covers `index`, and the archive's wildcards."""
    try:
        archive = _open_cached(str(path))
        return archive.part_at(index), archive.wildcards
    except (OSError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        message = f"The bulk render's list of recipes, {path}, cannot be read: {cause}."
        raise LongbrushError("bad_job", message, "Put it back, or submit it afresh.") from error
