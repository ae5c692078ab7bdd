"""A benchmark running in the background."""

import functools

from PySide6.QtCore import QObject, Signal

from longbrush.core.bench.results import Measurement
from longbrush.core.bench.run import BenchListener, run_bench
from longbrush.core.bench.standard import BenchRequest
from longbrush.core.studio import Studio
from longbrush.state.background import Background
from longbrush.state.task import BackgroundTask


class BenchState(QObject):
    stage = Signal(str)
    warned = Signal(str)
    measured = Signal(Measurement)
    ended = Signal(object)  # with its error, or None

    def __init__(self, studio: Studio, background: Background) -> None:
        super().__init__()
        self._studio, self._background = studio, background
        self._task = BackgroundTask()

    @property
    def is_running(self) -> bool:
        return self._task.running

    def start(self, wish: BenchRequest) -> None:
        self._task = BackgroundTask()
        signals = self.stage, self.warned, self.measured
        on_stage, on_warning, on_result = (self._background.relay(it.emit) for it in signals)
        listener = BenchListener(on_stage, on_warning, on_result, self._task.stop)
        work = functools.partial(run_bench, self._studio, wish, listener)
        self._task.start(self._background, work, self._end, self._end)

    def stop(self) -> None:
        self._task.stop.set()

    def _end(self, error: object) -> None:
        self.ended.emit(None if self._task.stop.is_set() else error)
