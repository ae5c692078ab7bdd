"""A folio: a file of parts, each standing for a run of pictures, read a block at a time.

A bulk render may have a million different recipes, which no job's body could hold. Its folio
travels as a model does, by hash. It is compressed blocks of MessagePack, a footer that lists them,
and the footer's offset in eight bytes.
"""

import bisect
import functools
import os
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.expand import Lines

FOLIO_FORMAT = 1
BLOCK_PARTS = 256
_OFFSET_BYTES = 8


class Part(NamedTuple):
    """`origin` is what the user knows it by, such as a line. `plan` is in MessagePack."""

    start: int
    stop: int
    origin: str
    plan: bytes


class _Footer(msgspec.Struct):
    starts: list[int]
    offsets: list[int]  # one more than there are blocks
    wildcards: Lines
    format: int = FOLIO_FORMAT


class FolioWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._footer = file, _Footer([], [0], {})
        self._block: list[Part] = []
        self.count = 0

    def add(self, plan: object, count: int, origin: str, wildcards: Lines) -> None:
        """Wildcards are kept once, for all parts."""
        self._footer.wildcards |= wildcards
        start, self.count = self.count, self.count + count
        self._block.append(Part(start, self.count, origin, msgspec.msgpack.encode(plan)))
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


class Folio:
    """It holds no file open, so that Windows can delete it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            end = file.seek(-_OFFSET_BYTES, os.SEEK_END)
            start = file.seek(int.from_bytes(file.read()))
            self._footer = msgspec.msgpack.decode(file.read(end - start), type=_Footer)
        if self._footer.format > FOLIO_FORMAT:
            raise ValueError("it is from a newer Longbrush")
        self.wildcards = self._footer.wildcards
        self._block = functools.lru_cache(4)(self._read_block)

    def part_at(self, index: int) -> Part:
        parts = self._block(bisect.bisect(self._footer.starts, index) - 1)
        return parts[bisect.bisect(parts, index, key=lambda part: part.start) - 1]

    def _read_block(self, number: int) -> list[Part]:
        start, stop = self._footer.offsets[number : number + 2]
        with self._path.open("rb") as file:
            file.seek(start)
            return msgspec.msgpack.decode(zlib.decompress(file.read(stop - start)), type=list[Part])


@functools.lru_cache(8)
def _opened(path: str) -> Folio:
    return Folio(Path(path))  # it is named by its hash, so it never changes


def look_up(path: str | None, index: int) -> tuple[Part, Lines]:
    try:
        folio = _opened(str(path))
        return folio.part_at(index), folio.wildcards
    except (OSError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        message = f"The bulk render's list of recipes, {path}, cannot be read: {cause}."
        raise LongbrushError("bad_job", message, "Put it back, or submit it afresh.") from error
