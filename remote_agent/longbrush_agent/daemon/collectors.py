"""Decides which connection is sent each result, and when the result may be deleted.

Several copies of one library may be connected. A result goes to the copies that are waiting for its
job, and is deleted once they all have it. If none is waiting, any copy may take it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from longbrush_agent.contract.media import MEDIA_TYPES
from longbrush_agent.contract.picture import OutboxName
from longbrush_agent.contract.protocol import Hello
from longbrush_agent.daemon.outbox import Outbox
from longbrush_agent.daemon.scheduler import Scheduler

ResultKey = tuple[str, int]  # a job and an index


@dataclass(eq=False)
class Collector:
    """A connection's collection state. It has acknowledged `taken`, which another copy lacks."""

    hello: Hello
    wake: Callable[[], None]
    wanted_jobs: set[str]
    declined_jobs: set[str] = field(default_factory=set)
    declined: set[ResultKey] = field(default_factory=set)
    taken: set[ResultKey] = field(default_factory=set)

    def want(self, job: str) -> None:
        self.wanted_jobs.add(job)
        self.declined_jobs.discard(job)
        self.declined = {key for key in self.declined if key[0] != job}

    def replaces(self, older: "Collector") -> bool:
        """Return whether both are the same copy. An old client names none, and matches any."""
        copies = {self.hello.copy, older.hello.copy} - {""}
        return self.hello.library == older.hello.library and len(copies) <= 1


class Collectors:
    def __init__(self, scheduler: Scheduler, outbox: Outbox) -> None:
        self._scheduler, self._outbox = scheduler, outbox
        self._connected: list[Collector] = []
        self._active: list[Collector] = []

    def add(self, collector: Collector) -> None:
        if collector.hello.collect:
            self._connected.append(collector)
            self._choose_active()

    def remove(self, collector: Collector) -> None:
        if collector in self._connected:
            self._connected.remove(collector)
            self._choose_active()

    def is_wanted_elsewhere(self, collector: Collector, job: str) -> bool:
        return bool(self._others_waiting(collector, job))

    def offers(self, collector: Collector) -> Iterator[OutboxName]:
        """Yield the results that this connection may be sent, oldest first."""
        if collector not in self._active:
            return
        for job, results in self._outbox.by_job(collector.hello.library).items():
            if job in collector.declined_jobs:
                continue
            if job in collector.wanted_jobs or not self.is_wanted_elsewhere(collector, job):
                for index, name in results.items():
                    if not ((job, index) in collector.declined or (job, index) in collector.taken):
                        yield name

    def acknowledge(self, collector: Collector, job: str, index: int) -> None:
        key, others = (job, index), self._others_waiting(collector, job)
        is_held = index in self._outbox.of_job(collector.hello.library, job)
        if is_held and any(key not in other.taken for other in others):
            collector.taken.add(key)
            return
        for each in (collector, *others):
            each.taken.discard(key)
        self._scheduler.acknowledge(collector.hello.library, job, index)

    def decline(self, collector: Collector, name: OutboxName) -> None:
        """Stop offering a result. Declining one with a record declines the rest of its job too."""
        if MEDIA_TYPES[name.media_type].has_record:
            collector.declined_jobs.add(name.job)
        collector.declined.add((name.job, name.index))
        self.give_up(collector, name.job)

    def give_up(self, collector: Collector, job: str) -> None:
        if job in collector.wanted_jobs:
            collector.wanted_jobs.remove(job)
            self._release_taken()

    def _others_waiting(self, collector: Collector, job: str) -> list[Collector]:
        return [
            other
            for other in self._active
            if other.hello.library == collector.hello.library
            and not other.replaces(collector)
            and job in other.wanted_jobs
        ]

    def _choose_active(self) -> None:
        """Activate each copy's newest connection, so that a silently dead one blocks nothing."""
        self._active = [
            each
            for place, each in enumerate(self._connected, 1)
            if not any(newer.replaces(each) for newer in self._connected[place:])
        ]
        self._release_taken()

    def _release_taken(self) -> None:
        for collector in self._connected:
            for job, index in list(collector.taken):
                collector.taken.discard((job, index))
                self.acknowledge(collector, job, index)
            collector.wake()
