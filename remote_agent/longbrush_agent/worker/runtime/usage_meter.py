"""Measures how much of a worker's time goes into drawing."""

import time

from longbrush_agent.contract.usage import DeviceUsage


class UsageMeter:
    def __init__(self) -> None:
        self._busy_s = 0.0
        self._busy_since: float | None = None
        self._marks: dict[str, tuple[float, float]] = {}  # by job: the time, and the busy time

    def set_busy(self, busy: bool) -> None:
        now = time.monotonic()
        if self._busy_since is not None:
            self._busy_s += now - self._busy_since
        self._busy_since = now if busy else None

    def begin(self, jobs: list[str]) -> None:
        """Start an order. A job that was also in the last order is charged for the wait between."""
        now = time.monotonic(), self._busy_s
        self._marks = {job: self._marks.get(job, now) for job in jobs}

    def take_usage(self, job: str, peak_bytes: int) -> DeviceUsage:
        """Return the job's usage since the previous call."""
        self.set_busy(False)
        (since, busy_s), now = self._marks[job], time.monotonic()
        self._marks[job] = now, self._busy_s
        return DeviceUsage(self._busy_s - busy_s, now - since, peak_bytes)
