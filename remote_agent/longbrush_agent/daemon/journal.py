"""The queue on disk: for each job one file that never changes, and a small one that does.

Plain files, because reading them back needs no free space and no locks.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from longbrush_agent.contract.errors import LongbrushError, Problem
from longbrush_agent.contract.files import write_durably
from longbrush_agent.contract.fleet import BulkReport, SkippedItems
from longbrush_agent.contract.indices import Span
from longbrush_agent.contract.plan import Job, decode_job
from longbrush_agent.contract.protocol import HostJobState
from longbrush_agent.contract.training import TrainingProgress

JOURNAL_FORMAT = 1
log = logging.getLogger(__name__)


class JobProgress(msgspec.Struct):
    """A job's mutable state. `attempting` is saved before a worker is given any of the job."""

    order: int
    round: int = 0
    done: list[Span] = []
    attempting: bool = False
    crashes: int = 0
    outcome: HostJobState | None = None
    problem: Problem | None = None
    warnings: list[str] = []
    paused: bool = False
    aside: SkippedItems = msgspec.field(default_factory=SkippedItems)  # these count as done
    report: BulkReport | None = None
    course: TrainingProgress | None = None
    format: int = JOURNAL_FORMAT
    left_by: list[str] = []  # copies of its library that cancelled it while another waited for it
    priority: int | None = None  # in place of the job's own, once its desktop has ranked it


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _paths(self, job: Job) -> tuple[Path, Path]:
        stem = f"{job.library}-{job.id}"
        return self.folder / f"{stem}.job.json", self.folder / f"{stem}.standing.json"

    def load(self) -> Iterator[tuple[Job, JobProgress]]:
        for path in self.folder.glob("*.job.json"):
            try:
                job = decode_job(path.read_bytes())
                standing = msgspec.json.decode(self._paths(job)[1].read_bytes(), type=JobProgress)
            except (OSError, LongbrushError, msgspec.DecodeError) as error:
                log.warning("passing over %s, which its desktop will send again: %s", path, error)
                continue
            if standing.format <= JOURNAL_FORMAT:
                yield job, standing

    def save_job(self, job: Job) -> None:
        write_durably(self._paths(job)[0], msgspec.json.encode(job))

    def save_progress(self, job: Job, standing: JobProgress) -> None:
        write_durably(self._paths(job)[1], msgspec.json.encode(standing))

    def remove(self, job: Job) -> None:
        for path in self._paths(job):
            path.unlink(missing_ok=True)
