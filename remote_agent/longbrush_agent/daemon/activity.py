"""Telling a rented machine's watchdog that work is going on. An open window is not work."""

import time

from longbrush_agent.daemon.places import Places
from longbrush_agent.daemon.scheduler import Scheduler

# Loading and compiling report nothing for minutes. A worker that is silent for longer has hung.
SILENT_WORK_S = 20 * 60


class Activity:
    def __init__(self, places: Places, scheduler: Scheduler) -> None:
        self._places, self._scheduler = places, scheduler
        self._seen: list[tuple[int, int, int]] = []
        self._advanced_at = self._told_at = 0.0

    def advance(self) -> None:
        self._advanced_at = time.monotonic()

    def review(self, engine_is_starting: bool) -> None:
        """Only progress counts: a job that waits for an upload, a site or room does not."""
        statuses = map(self._scheduler.status, self._scheduler.entries())
        seen = [(each.drawn, each.uncollected, each.fetched_bytes) for each in statuses]
        if seen != self._seen:
            self._seen = seen
            self.advance()
        in_hand = any(
            not entry.holdups and (entry.tasks or (engine_is_starting and entry.supplied))
            for entry in self._scheduler.open_entries()
            if entry.draws_here
        )
        now = time.monotonic()
        if self._advanced_at > self._told_at or (
            in_hand and now - self._advanced_at < SILENT_WORK_S
        ):
            self._told_at = now
            self._places.show_busy()
