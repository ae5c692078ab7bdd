"""What can be done with a run: moving it, comparing its checkpoints, and clearing up."""

import contextlib

from longbrush.core.hosts.connector import make_hello
from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.core.library.library import Library
from longbrush.core.library.training.checkpoints import Checkpoint, plan_of
from longbrush.core.recipes.assets import AssetFinder
from longbrush.core.recipes.options.components import ComponentsOption
from longbrush.core.recipes.request import Axis, Request
from longbrush.core.studio import Studio
from longbrush.core.sync.downloader import state_to_download
from longbrush.core.sync.waiter import JobWaiter
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.protocol import Cancel, HostJobState, JobStatus
from longbrush_agent.contract.training import as_prompt

STRENGTHS = ("0", "0.4", "0.6", "0.8", "1", "1.2")
SEEDS = 4


def move_run(studio: Studio, job: StoredJob, host: str) -> list[str]:
    """Move a run to another host, and return messages for the user.

    A reachable host hands over its current step. Otherwise the last downloaded state is used."""
    jobs, host, warnings = studio.library.jobs, studio.hosts.get(host).name, []
    plan_of(job)
    if job.has_diverged and job.problem:
        raise LongbrushError.of(job.problem)
    if host == job.host:
        raise LongbrushError("bad_value", f"The run is on {host} already.", "Choose another host.")
    with contextlib.ExitStack() as stack:
        link = None
        try:
            if job.state == JobState.ACTIVE and job.sent:
                link = studio.connector.attach_if_running(job.host, make_hello(studio.library.id))
            if link:
                stack.enter_context(link)
                warnings += _pause_and_download(studio, job)
        except LongbrushError:
            warnings.append(f"{job.host} could not be told to stop. If it is still on, stop it.")
        if (job := jobs.find(job.id)).state == JobState.DONE:
            raise LongbrushError("bad_value", "The run is finished.", "Start another.")
        jobs.move(job, host)
        if link:
            link.send(Cancel(job.id, job.round))
            link.flush()
    saved = plan_of(jobs.find(job.id)).resume
    return [f"It goes on from step {saved.step if saved else 0:,}.", *warnings]


def _pause_and_download(studio: Studio, job: StoredJob) -> list[str]:
    def is_settled(status: JobStatus) -> bool:
        if status.state != HostJobState.PAUSED:
            return status.state in (HostJobState.FETCHING, HostJobState.BLOCKED)
        return not (
            status.uncollected or state_to_download(library, library.jobs.find(job.id), status)
        )

    (library := studio.library).jobs.set_paused(job.id, True)
    with JobWaiter(studio, job.host) as waiter:
        waiter.connect()
        status = waiter.status_when(job.id, is_settled)
    return [status.problem.message] if status and status.problem else []


def grid_request(library: Library, job: StoredJob, prompt: str | None = None) -> Request:
    """Request a grid of checkpoints by LoRA strengths, or by seeds for whole models."""
    plan, recipe = plan_of(job), plan_of(job).recipe
    names = tuple(each.model.name for each in library.trained.of_job(job) if each.model)
    if not names:
        raise LongbrushError("missing_model", "The run has no checkpoint.", "Wait for its first.")
    prompt = prompt or next(iter(plan.prompts), as_prompt(plan.examples[0].caption))
    size = recipe.width, recipe.height
    if not plan.settings.is_lora:
        seeds = Axis("seed", tuple(str(recipe.seed + each) for each in range(SEEDS)))
        return Request(prompt, "", names[-1], size, axes=(seeds, Axis("model", names)))
    if (base := library.models.with_hash(recipe.model.sha256)) is None:
        message = f"{recipe.model.name}, which it was trained on, is no longer in the library."
        raise LongbrushError("missing_model", message, "Add it again.")
    axes = Axis("weight", STRENGTHS), Axis("lora", names)
    components = ComponentsOption().restore(recipe, AssetFinder(library))
    return Request(prompt, "", base.source, size, seed=recipe.seed, axes=axes, **components)


def earlier_checkpoints(library: Library, job: StoredJob) -> list[Checkpoint]:
    """List the checkpoints other than the latest and the user's favourites."""
    kept = [each for each in library.trained.of_job(job) if each.model][:-1]
    return [each for each in kept if not (each.model and each.model.edits.favourite)]


def seconds_left(job: StoredJob) -> float | None:
    """Estimate a run's remaining time from its last measured step time."""
    course = job.course
    if not (course and 0 < course.step_s < 1e6 and job.state == JobState.ACTIVE and not job.paused):
        return None
    return max(0, plan_of(job).settings.steps - course.step) * course.step_s
