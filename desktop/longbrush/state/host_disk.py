"""A host's disk usage, read and cleared in the background."""

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal

from longbrush.core.setup.host_disk import HostDisk, clear_disk, read_disk
from longbrush.core.studio import Studio
from longbrush.state.background import Background, TaskQueue
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import format_size


class HostDiskState(QObject):
    changed = Signal()

    def __init__(self, studio: Studio, background: Background, host: str) -> None:
        super().__init__()
        self._studio, self._background, self.host = studio, background, host
        self.disk: HostDisk | None = None
        self.is_working = False
        self.note = self.failure = ""

    def read(self) -> None:
        self._start("Measuring the disk…", lambda: (read_disk(self._studio, self.host), ""))

    def clear(self, names: list[str], compiled: bool) -> None:
        def work() -> tuple[HostDisk, str]:
            done = clear_disk(self._studio, self.host, names, compiled)
            return done.disk, " ".join([f"Freed {format_size(done.freed_bytes)}.", *done.warnings])

        self._start("Deleting…", work)

    def _start(self, note: str, work: Callable[[], tuple[HostDisk, str]]) -> None:
        self.is_working, self.note, self.failure = True, note, ""
        self.changed.emit()
        self._background.run(TaskQueue.OWN_THREAD, work, self._finish, self._fail)

    def _finish(self, outcome: tuple[HostDisk, str]) -> None:
        self.is_working, (self.disk, self.note) = False, outcome
        self.changed.emit()

    def _fail(self, error: LongbrushError) -> None:
        self.is_working, self.note, self.failure = False, "", str(error)
        self.changed.emit()
