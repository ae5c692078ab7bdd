"""A benchmark running in the background."""

import functools
import threading

from PySide6.QtCore import QObject, Signal

from longbrush.core.bench.results import Measurement
from longbrush.core.bench.run import BenchListener, run_bench
from longbrush.core.bench.standard import BenchRequest
from longbrush.core.studio import Studio
from longbrush.state.background import Background, TaskQueue


class BenchState(QObject):
    stage = Signal(str)
    warned = Signal(str)
    measured = Signal(Measurement)
    ended = Signal(object)  # with its error, or None

    def __init__(self, studio: Studio, background: Background) -> None:
        super().__init__()
        self._studio, self._background = studio, background
        self._stop = threading.Event()
        self.is_running = False

    def start(self, wish: BenchRequest) -> None:
        post = self._background.post
        self._stop, self.is_running = threading.Event(), True
        listener = BenchListener(
            lambda text: post(lambda: self.stage.emit(text)),
            lambda text: post(lambda: self.warned.emit(text)),
            lambda found: post(lambda: self.measured.emit(found)),
            self._stop,
        )
        work = functools.partial(run_bench, self._studio, wish, listener)
        self._background.run(TaskQueue.OWN_THREAD, work, self._end, self._end)

    def stop(self) -> None:
        self._stop.set()

    def _end(self, error: object) -> None:
        self.is_running = False
        self.ended.emit(None if self._stop.is_set() else error)
