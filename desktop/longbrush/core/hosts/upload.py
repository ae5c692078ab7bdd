"""Resumable upload of the files that a host lacks."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from longbrush.core.hosts.link import Link
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.build import build_hash
from longbrush_agent.contract.errors import ErrorCode, LongbrushError
from longbrush_agent.contract.plan import ModelFile
from longbrush_agent.contract.unchanged import check_unchanged

CHUNK_BYTES = 256 << 10
WINDOW_CHUNKS = 64
# An SSH server takes 2 MiB on a channel for each round trip, so a fast, long line needs several.
MORE_LINKS = 2
WORTH_MORE_BYTES, WORTH_MORE_RATE = 48 << 20, 4e6  # left to send, and bytes a second so far

Opener = Callable[[], Link | None]


def upload_files(
    link: Link, wanted: list[ModelFile], keep_going: Callable[[], bool], more: Opener | None = None
) -> int:
    """Upload the files that the host lacks, and return the number of bytes sent.

    The link must carry nothing else; `more` opens extra links. A file that has a `modified_ns` is
    checked for changes first.
    """
    files = {file.sha256: file for file in wanted if file.url is None}
    link.send(p.AskFiles(tuple(replace(f, local=None, modified_ns=None) for f in files.values())))
    offsets = link.expect(p.FilesWanted).offsets
    same_build = link.welcome.build == build_hash()  # another may want its chunks in order
    lacking = [file for file in files.values() if file.sha256 in offsets]
    sending = contextlib.closing(_Sender(link, more if same_build else None))
    with _unchanged(lacking), sending as sender:
        for file in lacking:
            start = min(offsets[file.sha256], file.size)
            for offset in range(start, file.size, CHUNK_BYTES) or [start]:
                if not keep_going():
                    return sender.sent
                sender.put(p.PutChunk(file.sha256, offset, _read(file, offset)), file.size - offset)
            sender.seal(file.sha256)
        sender.finish()
        return sender.sent


@contextlib.contextmanager
def _unchanged(files: list[ModelFile]) -> Iterator[None]:
    """Raise if a file has changed, before the upload or when the host finds a wrong hash."""

    def check() -> None:
        for file in files:
            if file.modified_ns is not None:
                check_unchanged(file)

    check()
    try:
        yield
    except LongbrushError as error:
        if error.code == ErrorCode.BAD_HASH:
            check()
        raise


class _Sender:
    def __init__(self, link: Link, more: Opener | None) -> None:
        self._first, self._more = link, more
        self._links = deque([link])
        self._unanswered: deque[Link] = deque()
        self._opened: queue.SimpleQueue[Link] = queue.SimpleQueue()
        self._closing, self._closed = threading.Lock(), False
        self._seals = self.sent = 0
        self._began_at = time.monotonic()

    def put(self, chunk: p.PutChunk, left_bytes: int) -> None:
        while len(self._unanswered) >= WINDOW_CHUNKS:
            self._receive_reply()
            self._maybe_add_links(left_bytes)
        while not self._opened.empty():
            self._links.append(self._opened.get())
        self._links.rotate()
        self._links[0].send(chunk)
        self._unanswered.append(self._links[0])
        self.sent += len(chunk.data)

    def seal(self, sha256: str) -> None:
        while len(self._links) > 1 and self._unanswered:  # the seal must not overtake any chunk
            self._receive_reply()
        self._first.send(p.SealFile(sha256))
        self._seals += 1

    def finish(self) -> None:
        while self._seals > 0:
            self._receive_reply()

    def close(self) -> None:
        with self._closing:
            self._closed = True
        while not self._opened.empty():
            self._links.append(self._opened.get())
        for link in self._links:
            if link is not self._first:
                link.close()

    def _receive_reply(self) -> None:
        match (self._unanswered[0] if self._unanswered else self._first).receive(1):
            case p.ChunkTaken() if self._unanswered:
                self._unanswered.popleft()
            case p.FileSealed():
                self._seals -= 1
            case p.Refusal(problem):
                raise LongbrushError.of(problem)

    def _maybe_add_links(self, left_bytes: int) -> None:
        taken = self.sent - len(self._unanswered) * CHUNK_BYTES
        is_fast = taken > WORTH_MORE_RATE * (time.monotonic() - self._began_at)
        if self._more and is_fast and left_bytes > WORTH_MORE_BYTES:
            for _ in range(MORE_LINKS):
                threading.Thread(target=self._open, args=(self._more,), daemon=True).start()
            self._more = None

    def _open(self, more: Opener) -> None:
        with contextlib.suppress(LongbrushError):  # the first link goes on alone
            if link := more():
                with self._closing:
                    if self._closed:
                        link.close()
                    else:
                        self._opened.put(link)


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
