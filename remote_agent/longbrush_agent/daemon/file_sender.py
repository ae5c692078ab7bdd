"""Sending large files to a client, piece by piece."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from longbrush_agent.contract.protocol import PIECE_BYTES, AskPiece
from longbrush_agent.contract.training import states_in
from longbrush_agent.daemon.outbox import Outbox
from longbrush_agent.daemon.runs import run_folder


class FileSender:
    """A reader of large results and training states. A file stays open to its end, so one that is
    replaced meanwhile still arrives whole. `show_busy` keeps a rented machine from idling out."""

    def __init__(self, outbox: Outbox, library: str, show_busy: Callable[[], None]) -> None:
        self._outbox, self._library, self._show_busy = outbox, library, show_busy
        self._open: tuple[str, BinaryIO] | None = None

    def open(self, request: AskPiece) -> None:
        if self._open is None or self._open[0] != request.sha256:
            self.close()
            if path := self._find(request.job, request.sha256):
                self._open = request.sha256, path.open("rb")

    def _find(self, job: str, sha256: str) -> Path | None:
        outbox, library = self._outbox, self._library
        for name in outbox.of_job(library, job).values():
            if name.sha256 == sha256:
                return outbox.folder(library) / str(name)
        folder = run_folder(outbox, library, job)
        return next((folder / it.name for it in states_in(folder) if it.sha256 == sha256), None)

    def read(self, offset: int) -> bytes:
        if self._open is None:
            return b""
        self._show_busy()
        (file := self._open[1]).seek(offset)
        if len(data := file.read(PIECE_BYTES)) < PIECE_BYTES:
            self.close()
        return data

    def close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None
