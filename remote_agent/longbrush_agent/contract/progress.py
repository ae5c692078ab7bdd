"""Reporting the progress of long work, and telling it to stop."""

import functools
import threading
from collections.abc import Callable

OnProgress = Callable[[int, int], object]  # how much is done, and the total
COUNTING, HASHING = "Counting", "Hashing"  # stages, in items and in bytes of one model


class ProgressReporter:
    """Passes each report to `show(stage, done, total)`. Work ends early once `stop` is set.

    `on_count` and `on_hashing` report their stage. If given, they take it in place of `show`."""

    def __init__(
        self,
        on_count: OnProgress | None = None,
        on_hashing: OnProgress | None = None,
        stop: threading.Event | None = None,
        show: Callable[[str, int, int], object] = lambda stage, done, total: None,
    ) -> None:
        self.show, self.stop = show, stop or threading.Event()
        self.on_count = on_count or functools.partial(show, COUNTING)
        self.on_hashing = on_hashing or functools.partial(show, HASHING)


def running_total(on_progress: OnProgress | None, total: int) -> Callable[[int], None]:
    """Return a function that takes each block's size, and reports the sum so far."""
    done = 0

    def add(size: int) -> None:
        nonlocal done
        done += size
        if on_progress:
            on_progress(done, total)

    return add
