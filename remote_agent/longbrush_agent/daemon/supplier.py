"""Gets each waiting job its model: from where it lies, from the store, or from the hub."""

import asyncio
import logging
import threading
from collections.abc import Callable
from pathlib import Path

from longbrush_agent.contract.errors import LongbrushError, Problem, disk_problem, unexpected
from longbrush_agent.contract.plan import ModelFile
from longbrush_agent.contract.protocol import HostJobState
from longbrush_agent.daemon.download import download
from longbrush_agent.daemon.scheduler import Entry, Scheduler
from longbrush_agent.daemon.store import ModelStore

RETRY_S = 2
log = logging.getLogger(__name__)


class Supplier:
    def __init__(
        self, scheduler: Scheduler, store: ModelStore, on_change: Callable[[str, str], None]
    ) -> None:
        self._scheduler = scheduler
        self._store = store
        self._on_change = on_change
        self._download: tuple[Entry, threading.Event, asyncio.Task[None]] | None = None

    def review(self) -> None:
        for entry in self._scheduler.open_entries():
            if entry.model_folder is None:
                before = (entry.model_folder, entry.needs_upload, entry.fetched_bytes)
                try:
                    self._supply(entry)
                except (LongbrushError, OSError) as error:
                    self._report(entry, error)
                if before != (entry.model_folder, entry.needs_upload, entry.fetched_bytes):
                    self._on_change(entry.job.library, entry.job.id)
        if self._download and not self._scheduler.is_wanted(self._download[0]):
            self._download[1].set()

    def _supply(self, entry: Entry) -> None:
        model = entry.job.model
        if model.folder:
            _check_in_place(Path(model.folder), model.files)
            entry.model_folder = model.folder
            return
        missing = self._store.missing(model.files)
        entry.needs_upload = any(file.url is None for file in missing)
        owed = sum(file.size - self._store.received(file.sha256) for file in missing)
        if entry.fetched_bytes != (fetched := max(0, model.size - owed)):
            entry.fetched_bytes = fetched
            self._scheduler.hold(entry, "model", None)
        if not missing:
            entry.model_folder = str(self._store.folder_for(model))
            self._scheduler.hold(entry, "model", None)
        elif self._download is None and (files := [file for file in missing if file.url]):
            stop = threading.Event()
            self._download = (entry, stop, asyncio.create_task(self._fetch(entry, files, stop)))

    async def _fetch(self, entry: Entry, files: list[ModelFile], stop: threading.Event) -> None:
        try:
            self._store.check_room(files)
            for file in files:
                if not stop.is_set():
                    await asyncio.to_thread(download, self._store, file, stop)
        except Exception as error:  # noqa: BLE001 - the boundary of a task
            log.warning("download failed: %r", error)
            self._report(entry, error)
            await asyncio.sleep(RETRY_S)
        finally:
            stop.set()
            self._download = None
        self._on_change(entry.job.library, entry.job.id)

    def _report(self, entry: Entry, error: Exception) -> None:
        problem: Problem = unexpected(error)
        if isinstance(error, OSError):
            problem = disk_problem(error, self._store.root)
        if problem.transient:
            self._scheduler.hold(entry, "model", problem)
        else:
            self._scheduler.end(entry, HostJobState.FAILED, problem)


def _check_in_place(folder: Path, files: tuple[ModelFile, ...]) -> None:
    for file in files:
        path = folder / file.path
        if not path.is_file() or path.stat().st_size != file.size:
            message = f"The model file {path} is missing or has changed."
            raise LongbrushError(
                "missing_model", message, "Put it back, or choose the model again."
            )
