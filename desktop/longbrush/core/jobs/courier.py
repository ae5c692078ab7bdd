"""Uploads the models that a host's jobs are waiting for, on a connection of its own."""

import logging
import threading
import time
from collections import Counter

import filelock

from longbrush.core.hosts.connector import greeting
from longbrush.core.hosts.upload import upload_files
from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import Problem, unexpected
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.protocol import JobStatus

MAX_RETRY_S = 30
log = logging.getLogger(__name__)


class Courier:
    def __init__(self, studio: Studio, host: str, closing: threading.Event) -> None:
        self._studio = studio
        self._host = host
        self._closing = closing
        self._thread: threading.Thread | None = None
        self._next_at: dict[str, float] = {}
        self._holdups: dict[str, Problem] = {}
        self._failures: Counter[str] = Counter()
        self._furthest: dict[str, int] = {}

    def deliver(self, status: JobStatus) -> Problem | None:
        """Start on this job's files, unless others are on their way or it is too soon to retry.
        Return what last held them up, until they have come further than they were then."""
        job_id = status.job
        if status.fetched_bytes > self._furthest.get(job_id, 0):
            self._furthest[job_id] = status.fetched_bytes
            self._holdups.pop(job_id, None)
            self._failures[job_id] = 0
        busy = self._thread is not None and self._thread.is_alive()
        if not busy and time.monotonic() >= self._next_at.get(job_id, 0):
            self._thread = threading.Thread(
                target=self._run, args=(job_id,), name=f"upload {self._host}", daemon=True
            )
            self._thread.start()
        return self._holdups.get(job_id)

    def _run(self, job_id: str) -> None:
        jobs = self._studio.library.jobs
        job = jobs.get(job_id)
        try:
            if job:
                self._upload(job)
            self._holdups.pop(job_id, None)
        except Exception as error:
            log.warning("upload to %s failed", self._host, exc_info=True)
            problem = unexpected(error)
            if job and problem.code in ("missing_model", "bad_hash"):
                jobs.close(job, JobState.FAILED, problem)
            else:
                self._holdups[job_id] = problem
                self._failures[job_id] += 1
        finally:
            self._next_at[job_id] = time.monotonic() + min(
                1 + self._failures[job_id] ** 2, MAX_RETRY_S
            )

    def _upload(self, job: StoredJob) -> None:
        library = self._studio.library

        def keep_going() -> bool:
            current = library.jobs.get(job.id)
            active = current is not None and current.state == JobState.ACTIVE
            return active and not self._closing.is_set()

        # The window and a command may both be connected, and one upload is enough.
        lock = self._studio.home.locks / f"upload-{hash_bytes(self._host.encode())[:12]}.lock"
        with filelock.FileLock(lock):
            link = self._studio.connector.attach_if_running(self._host, greeting(library.id))
            if link:
                with link:
                    upload_files(link, job.job.files, keep_going)
