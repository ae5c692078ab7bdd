"""Resumable download of a large file from a host."""

from collections.abc import Callable
from pathlib import Path

from longbrush.core.hosts.link import Link
from longbrush_agent.contract.protocol import PIECE_BYTES, AskPiece, Piece

WINDOW_PIECES = 16


def download_file(
    link: Link, job: str, sha256: str, size: int, partial: Path, keep_going: Callable[[], bool]
) -> bool:
    """Append to `partial`, and return whether it is complete. The link must carry nothing else."""
    with partial.open("ab") as file:
        offsets = range(file.tell(), size, PIECE_BYTES)
        for offset in offsets[:WINDOW_PIECES]:
            link.send(AskPiece(job, sha256, offset))
        for offset in offsets:
            data = link.expect(Piece).data
            if not keep_going() or len(data) != min(PIECE_BYTES, size - offset):
                return False
            file.write(data)
            if (later := offset + WINDOW_PIECES * PIECE_BYTES) < size:
                link.send(AskPiece(job, sha256, later))
    return True
