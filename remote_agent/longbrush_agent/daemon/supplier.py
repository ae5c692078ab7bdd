"""Gets each waiting job its files: from where they lie, from the store, or from the hub."""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from longbrush_agent.contract.errors import LongbrushError, Problem, disk_problem, unexpected
from longbrush_agent.contract.plan import ModelFile
from longbrush_agent.contract.protocol import HostJobState
from longbrush_agent.daemon.download import RefusedError, download
from longbrush_agent.daemon.entry import Entry
from longbrush_agent.daemon.scheduler import Scheduler
from longbrush_agent.daemon.store import ModelStore

RETRY_S = 2
MAX_REFUSALS = 3  # of signed addresses, with no byte gained between them
log = logging.getLogger(__name__)


class Supplier:
    def __init__(
        self, scheduler: Scheduler, store: ModelStore, on_change: Callable[[str, str], None]
    ) -> None:
        self._scheduler = scheduler
        self._store = store
        self._on_change = on_change
        self._download: tuple[Entry, threading.Event, asyncio.Task[None]] | None = None
        self._refusals: Counter[tuple[str, int]] = Counter()

    def review(self) -> None:
        for entry in self._scheduler.open_entries():
            if entry.supplied is None:
                before = (entry.state, entry.needs_upload, entry.fetched_bytes)
                try:
                    self._supply(entry)
                except (LongbrushError, OSError) as error:
                    self._report(entry, error)
                if before != (entry.state, entry.needs_upload, entry.fetched_bytes):
                    self._on_change(entry.job.library, entry.job.id)
        if self._download and not self._scheduler.is_wanted(self._download[0]):
            self._download[1].set()

    def _supply(self, entry: Entry) -> None:
        job = entry.job
        _check_in_place(job.files)
        missing = self._store.missing(file for file in job.files if file.local is None)
        entry.needs_upload = any(self._store.url_of(file) is None for file in missing)
        owed = sum(file.size - self._store.received(file.sha256) for file in missing)
        if entry.fetched_bytes != (fetched := max(0, job.size - owed)):
            entry.fetched_bytes = fetched
            self._scheduler.hold(entry, "model", None)
        if not missing:
            entry.supplied = job.located(lambda f: f.local or str(self._store.path_of(f.sha256)))
            self._scheduler.hold(entry, "model", None)
        elif (
            self._download is None
            and not entry.awaits_check
            and time.monotonic() >= entry.download_at
            and (files := [file for file in missing if self._store.url_of(file)])
        ):
            stop = threading.Event()
            self._download = (entry, stop, asyncio.create_task(self._fetch(entry, files, stop)))

    async def _fetch(self, entry: Entry, files: list[ModelFile], stop: threading.Event) -> None:
        try:
            self._store.check_room(files)
            for file in files:
                if not stop.is_set():
                    await self._fetch_one(file, stop)
        except Exception as error:  # noqa: BLE001 - the boundary of a task
            log.warning("download failed: %r", error)
            self._report(entry, error)
            entry.download_at = time.monotonic() + RETRY_S
        finally:
            stop.set()
            self._download = None
        self._on_change(entry.job.library, entry.job.id)

    async def _fetch_one(self, file: ModelFile, stop: threading.Event) -> None:
        """A signed address that is refused has probably expired, so another is waited for."""
        url = self._store.url_of(file)
        try:
            await asyncio.to_thread(download, self._store, file, url, stop)
        except RefusedError:
            if url == file.url:
                raise
            self._store.signed_urls.pop(file.sha256, None)
            place = (file.sha256, self._store.received(file.sha256))
            self._refusals[place] += 1
            if self._refusals[place] >= MAX_REFUSALS:
                del self._refusals[place]
                raise

    def _report(self, entry: Entry, error: Exception) -> None:
        problem: Problem = unexpected(error)
        if isinstance(error, OSError):
            problem = disk_problem(error, self._store.root)
        if problem.transient:
            self._scheduler.hold(entry, "model", problem)
        else:
            self._scheduler.end(entry, HostJobState.FAILED, problem)


def _check_in_place(files: list[ModelFile]) -> None:
    for path, size in ((Path(file.local), file.size) for file in files if file.local):
        if not path.is_file() or path.stat().st_size != size:
            message = f"The file {path} is missing or has changed."
            raise LongbrushError("missing_model", message, "Put it back, or generate afresh.")
