"""Sending a job's files to a host: only what it lacks, from where the last try stopped."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from longbrush.core.hosts.link import Link
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import ModelFile

CHUNK_BYTES = 256 << 10
WINDOW_CHUNKS = 64


def upload_files(link: Link, wanted: list[ModelFile], keep_going: Callable[[], bool]) -> int:
    """Return the number of bytes sent. The link should carry nothing else."""
    files = {file.sha256: file for file in wanted if file.url is None}
    link.send(p.AskFiles(tuple(replace(file, local=None) for file in files.values())))
    offsets = link.expect(p.FilesWanted).offsets
    sent = unanswered = seals = 0

    def take_answer() -> None:
        nonlocal unanswered, seals
        match link.receive(1):
            case p.ChunkTaken():
                unanswered -= 1
            case p.FileSealed():
                seals -= 1
            case p.Refusal(problem):
                raise LongbrushError.of(problem)

    for file in (file for file in files.values() if file.sha256 in offsets):
        start = min(offsets[file.sha256], file.size)
        for offset in range(start, file.size, CHUNK_BYTES) or [start]:
            while unanswered >= WINDOW_CHUNKS:
                take_answer()
            if not keep_going():
                return sent
            data = _read(file, offset)
            link.send(p.PutChunk(file.sha256, offset, data))
            sent, unanswered = sent + len(data), unanswered + 1
        link.send(p.SealFile(file.sha256))
        seals += 1
    while seals > 0:
        take_answer()
    return sent


def _read(file: ModelFile, offset: int) -> bytes:
    path = Path(str(file.local))
    try:
        if path.stat().st_size != file.size:
            raise OSError(0, "It has changed since the job was made")
        with path.open("rb") as source:
            source.seek(offset)
            return source.read(CHUNK_BYTES)
    except OSError as error:
        message = f"The model file {path} cannot be sent. {error.strerror}."
        raise LongbrushError("missing_model", message, "Put it back, or choose again.") from error
