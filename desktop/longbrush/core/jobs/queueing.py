"""Stores and pauses jobs, for both the window and the command line."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.store import LOCAL
from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.core.library.library import Library
from longbrush.core.library.prompts.history import PromptHistory
from longbrush.core.recipes.draft import JobDraft
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.protocol import JobStatus
from longbrush_agent.contract.training import STATE_PATH


def store_job(library: Library, draft: JobDraft, host: str) -> StoredJob:
    request = draft.request
    if draft.job.plan.count and not draft.job.plan.recipe.parent:
        library.models.remember_use(draft.model)
    if request and (request.like is None or request.like.prompt != request.prompt):
        PromptHistory(library.database).add(request.prompt, request.negative, request.styles)
    job = library.jobs.add(draft.job, host, draft.warnings)
    if draft.job.is_long:
        library.database.backups.renew()
    return job


def pause_job(studio: Studio, job: StoredJob, paused: bool) -> None:
    if job.is_fleet:
        message = "Lanes cannot be paused, since they would go on billing."
        raise LongbrushError("bad_value", message, "Cancel it, and draw the rest later.")
    if job.state != JobState.ACTIVE:
        raise LongbrushError("bad_value", f"The job is {job.state}.")
    if not paused:
        _check_files(job)
    studio.library.jobs.set_paused(job.id, paused)


def _check_files(job: StoredJob) -> None:
    """Raise if a needed file is missing: any for the local agent, or a bulk plan's archive."""
    if job.host == LOCAL:
        files = [file for file in job.job.files if file.path != STATE_PATH]
    else:
        files = job.job.files[:1] if job.job.is_bulk else []
    for file in files:
        if file.local and not Path(file.local).is_file():
            message = f"The job stays paused, since its file {file.local} is missing."
            raise LongbrushError("missing_model", message, "Put it back, or cancel the job.")


def ask_hosts(studio: Studio) -> tuple[dict[str, JobStatus], list[str]]:
    """Fetch unfinished jobs' statuses from their hosts, with warnings about silent hosts."""
    statuses: dict[str, JobStatus] = {}

    def ask(name: str) -> str | None:
        try:
            link = studio.connector.attach_if_running(name, make_hello(studio.library.id))
        except LongbrushError as error:
            return f"{name} could not be asked. {error}"
        if link is None:
            return f"The agent on {name} is not running; waiting for one of its jobs starts it."
        with link:
            statuses.update((status.job, status) for status in link.welcome.jobs)
        return None

    with ThreadPoolExecutor(8) as pool:
        warnings = pool.map(ask, sorted({job.host for job in studio.library.jobs.open()}))
        return statuses, list(filter(None, warnings))
