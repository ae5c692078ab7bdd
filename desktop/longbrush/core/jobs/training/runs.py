"""What can be done with a run: moving it, comparing its checkpoints, and clearing up."""

from longbrush.core.hosts.connector import greeting
from longbrush.core.jobs.request import Axis, Request
from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.core.library.library import Library
from longbrush.core.library.trained import Checkpoint, plan_of
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.protocol import Cancel
from longbrush_agent.contract.training import as_prompt

STRENGTHS = ("0", "0.4", "0.6", "0.8", "1", "1.2")
SEEDS = 4


def move_run(studio: Studio, job: StoredJob, host: str) -> list[str]:
    """It goes on from the last state that has come here. Return what the user should know."""
    plan, host = plan_of(job), studio.hosts.get(host).name
    if job.state == JobState.DONE:
        raise LongbrushError("bad_value", "The run is finished.", "Start another.")
    if host == job.host:
        raise LongbrushError("bad_value", f"The run is on {host} already.", "Choose another host.")
    studio.library.jobs.move(job, host)
    notes = [f"It goes on from step {plan.resume.step if plan.resume else 0:,}."]
    if job.state.is_open and job.sent:
        try:
            if link := studio.connector.attach_if_running(job.host, greeting(studio.library.id)):
                with link:
                    link.send(Cancel(job.id, job.round))
                    link.flush()
        except LongbrushError:
            notes.append(f"{job.host} could not be told to stop. If it is still on, stop it.")
    return notes


def grid_request(library: Library, job: StoredJob, prompt: str | None = None) -> Request:
    """Checkpoints down, and strengths across; or seeds, for whole models, which have none."""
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
    return Request(prompt, "", base.source, size, seed=recipe.seed, axes=axes)


def earlier_checkpoints(library: Library, job: StoredJob) -> list[Checkpoint]:
    """All but the latest, and but those that the user has made favourites."""
    kept = [each for each in library.trained.of_job(job) if each.path.exists()][:-1]
    return [each for each in kept if not (each.model and each.model.edits.favourite)]


def seconds_left(job: StoredJob) -> float | None:
    """At the pace last measured."""
    course = job.course
    if not (course and 0 < course.step_s < 1e6 and job.state == JobState.ACTIVE and not job.paused):
        return None
    return max(0, plan_of(job).settings.steps - course.step) * course.step_s
