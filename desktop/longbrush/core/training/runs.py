"""What can be done with a run: moving it, comparing its checkpoints, and clearing up."""

from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.core.library.library import Library
from longbrush.core.library.training.checkpoints import Checkpoint, plan_of
from longbrush.core.recipes.assets import AssetFinder
from longbrush.core.recipes.options.components import ComponentsOption
from longbrush.core.recipes.request import Axis, Request
from longbrush.core.studio import Studio
from longbrush.core.sync.moving import move_job
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.training import as_prompt

STRENGTHS = ("0", "0.4", "0.6", "0.8", "1", "1.2")
SEEDS = 4


def move_run(studio: Studio, job: StoredJob, host: str) -> list[str]:
    """Move a run to another host, as `move_job` does, and return messages for the user."""
    plan_of(job)
    return move_job(studio, job, host)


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
