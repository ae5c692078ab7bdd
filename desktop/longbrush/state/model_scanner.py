"""Long work on the model library: scanning folders, hashing, and asking Civitai."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from PySide6.QtCore import QObject, Signal

from longbrush.core.library.models.folders import ScanResult
from longbrush.core.library.models.known import KnownModel
from longbrush.core.library.models.models import Models
from longbrush.state.background import Background
from longbrush.state.hosts import OnError
from longbrush.state.models import ModelsState
from longbrush.state.task import BackgroundTask
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.progress import COUNTING, ProgressReporter

T = TypeVar("T")
RESCAN_INTERVAL_S = 10
LARGE_FILE_BYTES = 500_000_000
SCANNING, HASHING, LOOKING_UP = "Reading folders", "Hashing files", "Asking Civitai"


@dataclass(eq=False)
class ScanTask(BackgroundTask):
    """A task on the model library. One that ends before it has a `stage` is never shown."""

    title: str
    stage: str = ""
    share: float = 0
    stop: threading.Event = field(default_factory=threading.Event)

    def progress_callbacks(self) -> ProgressReporter:
        return ProgressReporter(stop=self.stop, show=self._show)

    def _show(self, stage: str, done: int, total: int) -> None:
        if stage == COUNTING:
            self.report(f"{done:,} of {total:,}", done, total)
        elif total > LARGE_FILE_BYTES:
            self.stage = f"{format_size(done)} of a file of {format_size(total)}"


class ModelScanner(QObject):
    changed = Signal()
    status_message = Signal(str)

    def __init__(self, background: Background, models: ModelsState) -> None:
        super().__init__()
        self._background, self._models = background, models
        self._scanned_at: float | None = None
        self._hash_again = self._hashing_stopped = self._closed = False
        self.tasks: list[ScanTask] = []
        self.problems: list[str] = []  # with the files of the last scan

    def add(
        self, text: str, on_done: Callable[[ScanResult], object], on_error: OnError | None
    ) -> None:
        """Add a path or hub id. Large files are hashed afterwards, so that cards appear first."""

        def done(scan: ScanResult) -> None:
            self._scanned(list(dict.fromkeys(self.problems + scan.warnings)), asked=True)
            on_done(scan)

        self._start(SCANNING, lambda index, watch: index.scan(text, watch, True), done, on_error)

    def rescan(self, asked: bool = False) -> None:
        """Rescan the folders; at most every `RESCAN_INTERVAL_S` unless the user `asked`."""

        def done(scan: ScanResult) -> None:
            self._scanned(scan.warnings, asked)
            if asked or scan.fresh:
                count = len(scan.fresh) or "nothing"
                self.status_message.emit(f"Found {count} new in your folders.")

        is_due = not self._scanned_at or time.monotonic() - self._scanned_at > RESCAN_INTERVAL_S
        if (asked or is_due) and not self._is_busy(SCANNING):
            self._start(SCANNING, lambda index, watch: index.folders.rescan(watch, True), done)

    def look_up(self, chosen: list[KnownModel] | None = None) -> None:
        """Look these models up on Civitai, or by default all that have not been looked up."""

        def work(index: Models, watch: ProgressReporter) -> str:
            from longbrush.core.library.models import lookup  # httpx is slow to import

            if not (wanted := chosen or lookup.not_looked_up(index)):
                return "Civitai has been asked about every file already."
            findings = lookup.look_up(index, wanted, watch)
            return " ".join([str(findings), *findings.warnings[:1]])

        if chosen or not self._is_busy(LOOKING_UP):
            self._start(LOOKING_UP, work, self.status_message.emit)

    def close(self) -> None:
        self._closed = True
        for task in self.tasks:
            task.stop.set()

    def _scanned(self, problems: list[str], asked: bool) -> None:
        self._scanned_at, self.problems = time.monotonic(), problems
        if asked:
            self._hashing_stopped = False
        self.changed.emit()
        self._hash_rest()

    def _hash_rest(self) -> None:
        def work(index: Models, watch: ProgressReporter) -> bool:
            index.folders.hash_remaining(watch)
            return watch.stop.is_set()

        def done(stopped: bool) -> None:
            self._hashing_stopped = stopped
            if self._hash_again:
                self._hash_rest()

        self._hash_again = self._is_busy(HASHING)
        is_wanted = not self._hashing_stopped and not self._hash_again
        if is_wanted and not all(model.hashed or model.missing for model in self._models.models):
            self._start(HASHING, work, done)

    def _is_busy(self, title: str) -> bool:
        return any(task.title == title for task in self.tasks)

    def _start(
        self,
        title: str,
        work: Callable[[Models, ProgressReporter], T],
        on_done: Callable[[T], object],
        on_error: OnError | None = None,
    ) -> None:
        def end(then: Callable[..., object], outcome: object) -> None:
            self.tasks.remove(task)
            self.changed.emit()
            then(outcome)

        if (index := self._models.index) and not self._closed:
            self.tasks.append(task := ScanTask(title))
            task.start(
                self._background,
                lambda: work(index, task.progress_callbacks()),
                partial(end, on_done),
                partial(end, on_error or self._background.failed.emit),
                self.changed.emit,
                self._models.refresh,
            )
