"""Reads the next job's files into the system's cache while this job is drawn.

A rented machine's persistent disk is often a network volume, and a GPU would idle for the half
minute that a checkpoint takes to come from it.
"""

import contextlib
import threading
from pathlib import Path

import psutil

from longbrush_agent.daemon.queued_job import QueuedJob

MEMORY_SHARE = 0.5  # of free RAM: with more, the files would evict one another from the cache
_PIECE_BYTES = 8 << 20


class ReadAhead:
    def __init__(self) -> None:
        self._prepared: QueuedJob | None = None
        self._thread: threading.Thread | None = None

    def prepare(self, queue: list[QueuedJob]) -> None:
        waiting = next((e for e in queue if e.supplied and e.runs_here and not e.tasks), None)
        if waiting is self._prepared or (self._thread and self._thread.is_alive()):
            return
        self._prepared = waiting
        if waiting and waiting.supplied:
            in_use = {file.sha256 for entry in queue if entry.tasks for file in entry.job.files}
            files = [file for file in waiting.supplied.files if file.sha256 not in in_use]
            if 0 < sum(f.size for f in files) < psutil.virtual_memory().available * MEMORY_SHARE:
                paths = [Path(str(file.local)) for file in files]
                self._thread = threading.Thread(target=read_through, args=(paths,), daemon=True)
                self._thread.start()


def read_through(paths: list[Path]) -> None:
    piece = bytearray(_PIECE_BYTES)
    for path in paths:
        with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
            while file.readinto(piece):
                pass
