"""Resumable download of a large file from a host."""

from collections.abc import Callable, Iterator
from pathlib import Path

from longbrush.core.disk import resume_file
from longbrush.core.hosts.link import Link
from longbrush_agent.contract.protocol import PIECE_BYTES, AskPiece, Piece

WINDOW_PIECES = 16


def download_file(
    link: Link, job: str, sha256: str, size: int, partial: Path, keep_going: Callable[[], bool]
) -> bool:
    """Append to `partial`, and return whether it is complete. The link must carry nothing else."""

    def blocks(start: int) -> Iterator[bytes]:
        offsets = range(start, size, PIECE_BYTES)
        for offset in offsets[:WINDOW_PIECES]:
            link.send(AskPiece(job, sha256, offset))
        for offset in offsets:
            data = link.expect(Piece).data
            if len(data) != min(PIECE_BYTES, size - offset):
                return
            yield data
            if (later := offset + WINDOW_PIECES * PIECE_BYTES) < size:
                link.send(AskPiece(job, sha256, later))

    return resume_file(partial, size, blocks, lambda done: keep_going())
