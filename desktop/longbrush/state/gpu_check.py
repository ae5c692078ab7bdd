"""A GPU check running in the background."""

import copy

from PySide6.QtCore import QObject, Signal

from longbrush.core.bench.gpu_check import run_gpu_check
from longbrush.core.studio import Studio
from longbrush.state.background import Background
from longbrush.state.task import BackgroundTask
from longbrush_agent.contract.check import CheckEvent, CheckPart
from longbrush_agent.contract.check_report import CheckReport


class GpuCheckState(QObject):
    stage = Signal(str)
    changed = Signal()
    failed = Signal(str)

    def __init__(self, studio: Studio, background: Background) -> None:
        super().__init__()
        self._studio, self._background = studio, background
        self._task = BackgroundTask()
        self.report = CheckReport()

    @property
    def is_running(self) -> bool:
        return self._task.running

    def start(self, host: str, parts: list[CheckPart]) -> None:
        def on_event(event: CheckEvent) -> None:
            growing.add(event, parts)
            relay(self._show)(copy.deepcopy(growing))

        def work() -> None:
            run_gpu_check(self._studio, host, parts, relay(self.stage.emit), on_event, stop)

        self._task = BackgroundTask()
        relay, growing, stop = self._background.relay, CheckReport(), self._task.stop
        self._task.start(self._background, work, self._end, self._end)
        self._show(CheckReport())

    def stop(self) -> None:
        self._task.stop.set()

    def _show(self, report: CheckReport) -> None:
        self.report = report
        self.changed.emit()

    def _end(self, error: object) -> None:
        self.changed.emit()
        if error and not self._task.stop.is_set():
            self.failed.emit(str(error))
