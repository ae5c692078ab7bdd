"""Restarts a failed or cancelled job, on its host or on lanes, or a paused one on lanes."""

import msgspec

from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError


def retry_job(studio: Studio, job: StoredJob, cap: float | None = None) -> None:
    """Restart a job that has stopped. Lanes run under the rest of their cap, or of `cap`."""
    if cap is not None and not job.is_fleet:
        message = "Only a bulk render on spot machines has a cap."
        raise LongbrushError("bad_value", message, "Leave it out.")
    if job.has_diverged and job.problem:
        raise LongbrushError.of(job.problem)
    if job.state in (JobState.FAILED, JobState.CANCELLED, JobState.PAUSED):
        studio.hosts.get(job.host)
        changed = None
        if job.is_fleet:
            from longbrush.core.bulk.launch import next_round

            changed = msgspec.structs.replace(job.job, fleet=next_round(studio, job, cap))
        studio.library.jobs.start_new_round(job, changed)
