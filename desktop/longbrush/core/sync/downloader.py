"""Downloads a training run's checkpoints and resume state, on a separate connection."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock

from longbrush.core.disk import check_free_space
from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.download import download_file
from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.core.library.library import Library
from longbrush.core.library.training.checkpoints import plan_of
from longbrush.core.studio import Studio
from longbrush.core.sync.results import received_indices
from longbrush_agent.contract.backoff import Backoff
from longbrush_agent.contract.errors import LongbrushError, Problem, disk_problem, unexpected
from longbrush_agent.contract.files import PARTIAL_SUFFIX, hash_file, rename_durably
from longbrush_agent.contract.protocol import HostJobState, JobStatus, LargeResult
from longbrush_agent.contract.training import SavedState

RETRY_S = 2
MAX_BYTES = 128 << 30
log = logging.getLogger(__name__)


def state_to_download(library: Library, job: StoredJob, status: JobStatus) -> SavedState | None:
    """Return the host's saved state if it is worth downloading: after a checkpoint or a pause.

    A state past a result that has not arrived is useless: no other host could make that result."""
    plan, saved = job.job.training, status.course and status.course.saved
    if not (plan and saved and job.state == JobState.ACTIVE and status.round == job.round):
        return None
    own = plan.resume.step if plan.resume else 0
    is_news = any(own < stop <= saved.step for stop in plan.settings.checkpoint_steps)
    is_news |= status.state == HostJobState.PAUSED and own < saved.step
    lacking = next(received_indices(library, job.id).missing(plan.count), None) if is_news else None
    is_useful = lacking is not None and saved.step <= plan.step_of(lacking)
    return saved if is_useful and saved.step < plan.settings.steps else None


class ResultDownloader:
    """Downloads one file at a time in the background. `faulty` queues results that came damaged."""

    def __init__(
        self, studio: Studio, host: str, closing: threading.Event, on_change: Callable[[], None]
    ) -> None:
        self._studio, self._library, self._host = studio, studio.library, host
        self._closing, self._on_change = closing, on_change
        self._thread: threading.Thread | None = None
        self._backoff, self._is_checkpoint_waiting = Backoff([RETRY_S]), False
        self._given_up: set[SavedState] = set()
        self.faulty: deque[LargeResult] = deque()
        self.blockers: dict[str, Problem] = {}

    def poll(self, parcels: Iterable[LargeResult], statuses: Iterable[JobStatus]) -> None:
        """Start the next download if none is running. A checkpoint preempts a state."""
        self._is_checkpoint_waiting = bool(parcels := list(parcels))
        is_busy = self._thread and self._thread.is_alive()
        if is_busy or not self._backoff.is_due or self.faulty:
            return
        wanted: list[tuple[str, LargeResult | SavedState]] = [
            (parcel.job, parcel) for parcel in parcels
        ]
        for status in statuses:
            job = self._library.jobs.get(status.job) if status.course else None
            saved = state_to_download(self._library, job, status) if job else None
            if saved and saved not in self._given_up:
                wanted.append((status.job, saved))
        if wanted:
            self._thread = threading.Thread(
                target=self._run, args=wanted[0], name=f"fetch {self._host}", daemon=True
            )
            self._thread.start()

    def _run(self, job_id: str, file: LargeResult | SavedState) -> None:
        folder = self._library.trained.work_folder(job_id)
        try:
            # The window and a command may both be connected.
            with filelock.FileLock(self._studio.home.locks / f"fetch-{job_id}.lock"):
                self._fetch(self._library.jobs.find(job_id), file, folder)
            self.blockers.pop(job_id, None)
        except Exception as error:
            log.warning("fetching from %s failed", self._host, exc_info=True)
            if isinstance(error, OSError):
                problem = disk_problem(error, folder, "This computer's")
            else:
                problem = unexpected(error)
            if problem.code in ("bad_result", "bad_model", "unsupported_model"):
                self._give_up(job_id, file)
            else:
                self.blockers[job_id] = problem
                self._backoff.failed()
        self._on_change()

    def _give_up(self, job_id: str, file: LargeResult | SavedState) -> None:
        if isinstance(file, LargeResult):
            self.faulty.append(file)
        else:
            self._given_up.add(file)
            self.blockers[job_id] = Problem("bad_result", "The run's latest state came damaged.")

    def _fetch(self, job: StoredJob, file: LargeResult | SavedState, folder: Path) -> None:
        library, kind = self._library, "weights" if isinstance(file, LargeResult) else "state"
        is_here = (
            file.index in library.trained.indices(job.id)
            if isinstance(file, LargeResult)
            else file == plan_of(job).resume
        )
        if is_here or (job.host != self._host and isinstance(file, SavedState)):
            return
        partial = folder / f"{file.sha256}.{kind}{PARTIAL_SUFFIX}"
        for stale in set(folder.glob(f"*.{kind}{PARTIAL_SUFFIX}")) - {partial}:
            stale.unlink()
        if not self._download(job, file, partial):
            return
        if isinstance(file, LargeResult):
            library.trained.add(job, file.index, partial, file.sha256)
            library.database.backups.renew()
        else:
            rename_durably(partial, folder / file.name)
            if library.jobs.resume_from(job, file, str(folder / file.name)):
                for old in set(folder.glob("*.state")) - {folder / file.name}:
                    old.unlink()

    def _download(self, job: StoredJob, file: LargeResult | SavedState, partial: Path) -> bool:
        if file.size > MAX_BYTES:
            raise LongbrushError("bad_result", "It is larger than any model.")
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        begun = partial.stat().st_size
        check_free_space(
            partial.parent, file.size - begun, "A checkpoint", "Free some space; nothing is lost."
        )
        link = self._studio.connector.attach_if_running(self._host, make_hello(self._library.id))
        if link is None:
            raise LongbrushError("link_lost", "The agent is not running.", transient=True)

        def keep_going() -> bool:
            gives_way = self._is_checkpoint_waiting and isinstance(file, SavedState)
            return not (self._closing.is_set() or gives_way)

        with link:
            is_whole = download_file(link, job.id, file.sha256, file.size, partial, keep_going)
        if not (is_whole or keep_going()):
            return False
        if not is_whole or hash_file(partial) != file.sha256:
            partial.unlink()
            if begun:  # the fault may lie in the part that was here, as after a power cut
                return False
            raise LongbrushError("bad_result", "It has gone, or has the wrong checksum.")
        return True
