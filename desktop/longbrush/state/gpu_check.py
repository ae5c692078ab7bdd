"""A GPU check running in the background."""

import copy
import threading

from PySide6.QtCore import QObject, Signal

from longbrush.core.bench.gpu_check import run_gpu_check
from longbrush.core.studio import Studio
from longbrush.state.background import Background, TaskQueue
from longbrush_agent.contract.check import CheckEvent, CheckPart
from longbrush_agent.contract.check_report import CheckReport


class GpuCheckState(QObject):
    stage = Signal(str)
    changed = Signal()
    failed = Signal(str)

    def __init__(self, studio: Studio, background: Background) -> None:
        super().__init__()
        self._studio, self._background = studio, background
        self._stop = threading.Event()
        self.report = CheckReport()
        self.is_running = False

    def start(self, host: str, parts: list[CheckPart]) -> None:
        post, growing, stop = self._background.post, CheckReport(), threading.Event()

        def on_stage(text: str) -> None:
            post(lambda: self.stage.emit(text))

        def on_event(event: CheckEvent) -> None:
            growing.add(event, parts)
            snapshot = copy.deepcopy(growing)
            post(lambda: self._show(snapshot))

        def work() -> None:
            run_gpu_check(self._studio, host, parts, on_stage, on_event, stop)

        self._stop, self.is_running = stop, True
        self._show(CheckReport())
        self._background.run(TaskQueue.OWN_THREAD, work, self._end, self._end)

    def stop(self) -> None:
        self._stop.set()

    def _show(self, report: CheckReport) -> None:
        self.report = report
        self.changed.emit()

    def _end(self, error: object) -> None:
        self.is_running = False
        self.changed.emit()
        if error and not self._stop.is_set():
            self.failed.emit(str(error))
