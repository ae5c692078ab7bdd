"""Reporting activity to a rented machine's watchdog. A connected client is not activity."""

import contextlib
import time

from longbrush_agent.daemon.paths import AgentPaths
from longbrush_agent.daemon.scheduler import Scheduler

# Loading and compiling report nothing for minutes. A worker that is silent for longer has hung.
SILENT_WORK_S = 20 * 60


class ActivityMonitor:
    def __init__(self, places: AgentPaths, scheduler: Scheduler) -> None:
        self._places, self._scheduler = places, scheduler
        self._seen: list[tuple[int, int, int]] = []
        self._advanced_at = self._reported_at = 0.0

    def note_progress(self) -> None:
        self._advanced_at = time.monotonic()

    def review(self, engine_is_starting: bool) -> None:
        """Mark the host busy if jobs progress. Waiting for an upload, a site or space does not."""
        statuses = map(self._scheduler.status, self._scheduler.entries())
        seen = [(each.drawn, each.uncollected, each.fetched_bytes) for each in statuses]
        if seen != self._seen:
            self._seen = seen
            self.note_progress()
        is_working = any(
            not entry.holdups and (entry.tasks or (engine_is_starting and entry.supplied))
            for entry in self._scheduler.open_entries()
            if entry.runs_here
        )
        now = time.monotonic()
        quiet_s = now - self._advanced_at
        has_advanced = self._advanced_at > self._reported_at
        is_active = has_advanced or (is_working and quiet_s < SILENT_WORK_S)
        if is_active or self._queue_may_wait(quiet_s):
            self._reported_at = now
            self._places.mark_busy()

    def _queue_may_wait(self, quiet_s: float) -> bool:
        """Return whether a blocked job is still within the usual idle time, which the desktop
        writes to a file. A machine set to stop after its queue otherwise allows only seconds."""
        unpaused = (entry for entry in self._scheduler.open_entries() if not entry.standing.paused)
        with contextlib.suppress(OSError, ValueError):
            if next(unpaused, None):
                return quiet_s < float((self._places.watchdog / "waiting_s").read_text())
        return False
