"""A long background task that shows its progress and can be stopped."""

import threading
from collections.abc import Callable
from typing import TypeVar

from PySide6.QtCore import QTimer

from longbrush.state.background import Background, TaskQueue
from longbrush_agent.contract.errors import LongbrushError

T = TypeVar("T")
TICK_MS = 200


class BackgroundTask:
    """One piece of work on its own thread. The work calls `report`, and ends early on `stop`.

    The window reads the progress at each tick, so frequent reports cannot flood the event loop.
    """

    stage, share, running = "", 0.0, False

    def __init__(self) -> None:
        self.stop = threading.Event()

    def report(self, stage: str, done: int = 0, total: int = 0) -> None:
        self.stage, self.share = stage, done / total if total else 0

    def start(
        self,
        background: Background,
        work: Callable[[], T],
        on_done: Callable[[T], object],
        on_error: Callable[[LongbrushError], object],
        on_tick: Callable[[], object] = lambda: None,
        refresh: Callable[[Callable[[], object]], object] = lambda then: then(),
    ) -> None:
        """Start `work`. If it succeeds, the task runs on until `refresh` has called back."""

        def end(then: Callable[..., object], outcome: object) -> None:
            self.running = False
            timer.stop()
            timer.deleteLater()
            then(outcome)

        self.running, timer = True, QTimer(background, interval=TICK_MS)
        timer.timeout.connect(lambda: on_tick())
        timer.start()
        background.run(
            TaskQueue.OWN_THREAD,
            work,
            lambda result: refresh(lambda: end(on_done, result)),
            lambda error: end(on_error, error),
        )
