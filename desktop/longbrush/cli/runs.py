"""The `runs` commands. A run is also a job, so `jobs` waits for, pauses and cancels one."""

from typing import Annotated

import typer

from longbrush.cli import following
from longbrush.cli.following import DetachFlag, HostOption, JobId, run_draft
from longbrush.cli.jobs import move_and_follow
from longbrush.cli.progress import ProgressLine
from longbrush.cli.sheet import add_sheet
from longbrush.cli.shell import JsonFlag, SecretFlag, YesFlag, command, table
from longbrush.core.hosts.store import LOCAL
from longbrush.core.library.training.checkpoints import plan_of
from longbrush.core.recipes.draft import draft_job
from longbrush.core.training.runs import earlier_checkpoints, grid_request

app = typer.Typer(
    help="Look at training runs, move them, and compare their checkpoints.", no_args_is_help=True
)


@app.command("list")
def list_runs(as_json: JsonFlag = False) -> None:
    """Show every run, as it was last heard of."""
    with command(as_json) as shell:
        runs = [
            {
                "job": job.id,
                "name": plan_of(job).name,
                "host": job.host,
                "state": job.state,
                "step": job.course.step if job.course else 0,
                "steps": plan_of(job).settings.steps,
            }
            for job in shell.studio.library.jobs.training_runs()
        ]
        rows = [[*map(str, run.values())] for run in runs]
        shell.answer["runs"] = runs
        shell.lines = table([[key.upper() for key in runs[0]], *rows]) if runs else ["None yet."]


@app.command()
def show(job_id: JobId, as_json: JsonFlag = False) -> None:
    """Show a run's checkpoints, samples and loss."""
    with command(as_json) as shell:
        job = shell.studio.library.jobs.find(job_id)
        shell.answer |= {"job": job.id, "host": job.host, "state": job.state}
        following.show_training_run(shell, job)
        told, steps = shell.answer, plan_of(job).settings.steps
        loss = f", loss {told['losses'][-1]:.3g}" if told["losses"] else ""
        head = f"{told['name']}: {job.state}, step {told['step']:,} of {steps:,}{loss}"
        shell.lines = [head, *(each["path"] for each in told["checkpoints"])]


@app.command()
def move(
    job_id: JobId,
    host: Annotated[str, typer.Argument(help="The machine's name.")],
    detach: DetachFlag = False,
    password_stdin: SecretFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Continue a run on another machine, from the last state that has come here."""
    with command(as_json, password_stdin) as shell:
        job = shell.studio.library.jobs.find(job_id)
        plan_of(job)  # raises unless it is a training run
        move_and_follow(shell, job, host, detach)


@app.command()
def grid(
    job_id: JobId,
    prompt: Annotated[str | None, typer.Option(help="In place of the first sample's.")] = None,
    host: HostOption = LOCAL,
    password_stdin: SecretFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Draw a grid of a run's checkpoints at several strengths."""
    with command(as_json, password_stdin) as shell:
        library, line = shell.studio.library, ProgressLine(shell)
        request = grid_request(library, library.jobs.find(job_id), prompt)
        draft = draft_job(library, request, line.on_hashing)
        run_draft(shell, line, draft, shell.studio.hosts.get(host).name, detach=False)
        add_sheet(shell, library.jobs.find(draft.job.id))


@app.command()
def tidy(job_id: JobId, yes: YesFlag = False, as_json: JsonFlag = False) -> None:
    """Delete a run's earlier checkpoints. The latest, and favourites, stay."""
    with command(as_json) as shell:
        library = shell.studio.library
        if earlier := earlier_checkpoints(library, library.jobs.find(job_id)):
            names = ", ".join(each.path.stem for each in earlier)
            shell.require_confirmation(f"Delete {names} for good?", yes)
        for checkpoint in earlier:
            library.trained.delete(checkpoint)
        shell.answer["deleted"] = [str(each.path) for each in earlier]
        shell.lines = [f"Deleted: {len(earlier)}."]
