"""Waits for a job and reports on it, for the commands that submit or follow one."""

import dataclasses
from typing import Annotated

import msgspec
import typer

from longbrush.cli.progress import ProgressLine
from longbrush.cli.shell import Shell, table
from longbrush.core.jobs.queueing import store_job
from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.core.library.pictures.images import Picture
from longbrush.core.library.training.checkpoints import plan_of
from longbrush.core.recipes.draft import JobDraft
from longbrush.core.sync.waiter import JobWaiter
from longbrush_agent.contract.errors import LongbrushError, Problem

MAX_LISTED = 100_000
JobId = Annotated[str, typer.Argument(metavar="ID", help="A job's id, or its first characters.")]
HostOption = Annotated[str, typer.Option(help="The host's name.")]
DetachFlag = Annotated[
    bool, typer.Option("--detach", help="Return once the host holds the job and its model.")
]


def show_draft(shell: Shell, draft: JobDraft) -> None:
    for note in draft.notes:
        shell.say(note)
    shell.warn(*draft.warnings)


def run_draft(
    shell: Shell, line: ProgressLine, draft: JobDraft, host: str, detach: bool, timed: bool = False
) -> None:
    line.clear()
    show_draft(shell, draft)
    with JobWaiter(shell.studio, host, line.on_event, collect=not detach) as follower:
        # Connect first: a job stored for a host that cannot be used would surprise the user later.
        shell.run_with_prompts(follower.connect)
        follow(shell, line, follower, store_job(shell.studio.library, draft, host), detach)
        if timed:
            follower.drain_events()


def follow(
    shell: Shell, line: ProgressLine, follower: JobWaiter, job: StoredJob, detach: bool = False
) -> None:
    line.job_id = job.id
    remedy = f"`longbrush jobs wait {job.id}` collects it, and `jobs cancel` stops it."
    shell.interrupted = Problem("interrupted", f"The job goes on on {job.host}:", remedy)
    try:
        shell.run_with_prompts(lambda: follower.wait(job.id, held_is_enough=detach))
    finally:
        line.clear()
        job = describe(shell, job.id)
    if detach and job.state != JobState.FAILED:
        shell.lines = [job.id]
    raise_failure(job)


def describe(shell: Shell, job_id: str) -> StoredJob:
    library = shell.studio.library
    job, pictures = library.jobs.find(job_id), library.images.of_job(job_id, MAX_LISTED)
    images = [_picture_summary(shell, each) for each in pictures]
    shell.answer |= {**summary(job, job.collected), "images": images}
    shell.lines = [str(picture.path) for picture in pictures]
    shell.warn(*job.warnings)
    if len(pictures) == MAX_LISTED:
        shell.warn(
            f"Only the first {MAX_LISTED:,} are listed: search the gallery for job:{job.id}."
        )
    if job.job.is_bulk and not job.state.is_open:
        for line in bulk_figures(shell, job):
            shell.say(line)
    if job.job.training:
        show_training_run(shell, job)
    elif job.state == JobState.CANCELLED:
        shell.warn(f"The job was cancelled, with {job.collected} of {job.total} pictures drawn.")
    return job


def bulk_figures(shell: Shell, job: StoredJob) -> list[str]:
    """Add a bulk render's figures to the answer, and return them as lines."""
    from longbrush.core.bulk.stats import bulk_stats
    from longbrush.core.jobs.costing import host_rate

    tally = bulk_stats(job, host_rate(shell.studio, job.host))
    shell.answer["receipt" if tally.is_over else "progress"] = dataclasses.asdict(tally)
    return table([list(figure) for figure in tally.figures])


def show_training_run(shell: Shell, job: StoredJob) -> None:
    """Add a training run to the answer, and print the path of its latest checkpoint."""
    plan, made = plan_of(job), shell.studio.library.trained.of_job(job)
    kept = [each for each in made if each.path.exists()]
    shell.answer |= {
        "path": str(kept[-1].path) if kept else None,
        "name": plan.name,
        "trigger": plan.trigger,
        "settings": msgspec.to_builtins(plan.settings),
        "step": job.course.step if job.course else 0,
        "losses": list(job.course.losses) if job.course else [],
        "checkpoints": [
            {"step": it.step, "path": str(it.path), "samples": [str(s.path) for s in it.samples]}
            for it in kept
        ],
    }
    shell.lines = [str(each.path) for each in kept[-1:]]
    if job.state == JobState.DONE and kept and (model := kept[-1].model):
        use = (
            f'"{model.prompt_text}"'
            if model.prompt_text
            else f'"{plan.trigger}" --model {model.name}'
        )
        shell.say(f"Try it: longbrush generate {use}")


def _picture_summary(shell: Shell, picture: Picture) -> dict[str, object]:
    recipe = picture.recipe
    parent = shell.studio.library.images.get(picture.parent) if picture.parent else None
    return {
        "path": str(picture.path),
        "seed": recipe.seed,
        "prompt": recipe.prompt,
        "variation_seed": recipe.variations[-1].seed if recipe.variations else None,
        "loras": msgspec.to_builtins(picture.loras),
        "encoders": msgspec.to_builtins(picture.recipe.encoders),
        "vae": msgspec.to_builtins(picture.recipe.vae),
        "parent": str(parent.path) if parent else None,
    }


def summary(job: StoredJob, done: int) -> dict[str, object]:
    return {"job": job.id, "host": job.host, "state": job.state, "done": done, "total": job.total}


def raise_failure(job: StoredJob) -> None:
    if job.state == JobState.FAILED:
        raise LongbrushError.of(job.problem or Problem("failed", "The job failed."))


def wait_for(shell: Shell, job: StoredJob) -> None:
    shell.studio.library.jobs.close_complete(job.host)
    if not shell.studio.library.jobs.find(job.id).state.is_open:
        raise_failure(describe(shell, job.id))
        return
    line = ProgressLine(shell)
    with JobWaiter(shell.studio, job.host, line.on_event) as follower:
        follow(shell, line, follower, job)
