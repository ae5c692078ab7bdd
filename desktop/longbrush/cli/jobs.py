"""The `jobs` commands."""

from typing import Annotated

import typer

from longbrush import api
from longbrush.cli.following import JobId, TerminalListener, describe, summary, wait_for
from longbrush.cli.shell import JsonFlag, SecretFlag, command, table
from longbrush.core.jobs.queueing import ask_hosts, pause_job
from longbrush.core.jobs.wording import job_fraction, job_stage, job_title
from longbrush.core.sync.retry import retry_job
from longbrush.core.sync.running import raise_failure
from longbrush.core.sync.waiter import JobWaiter

app = typer.Typer(help="List, wait for, pause, cancel and retry jobs.", no_args_is_help=True)


@app.command("list")
def list_jobs(as_json: JsonFlag = False) -> None:
    """Show every job, asking the hosts that can be reached how far they are."""
    with command(as_json) as shell:
        statuses, warnings = ask_hosts(shell.studio)
        shell.warn(*warnings)
        jobs, rows = [], [["JOB", "HOST", "DONE", "STATE", "PROMPT"]]
        for job in shell.studio.library.jobs.recent():
            status = statuses.get(job.id)
            done = min(job.total, max(job.collected, status.drawn if status else 0))
            if job.is_fleet and job.state.is_open:
                report = (status and status.report) or job.report
                done = min(job.total, max(done, report.drawn if report else 0))
            problem = job.problem or job.holdup or (status and status.problem)
            jobs.append(
                summary(job, done)
                | {"collected": job.collected, "prompt": job.job.plan.recipe.prompt}
                | {"problem": problem and str(problem)}
            )
            stage = job_stage(job, status, None).replace("Collecting", "Ready to collect")
            share = f"{done}/{job.total}"
            if job.job.training:
                share = f"{job_fraction(job, None, None):.0%}"
            rows.append([job.id, job.host, share, stage, job_title(job)[:50]])
        shell.answer, shell.lines = {"jobs": jobs}, table(rows) if jobs else ["No jobs yet."]


@app.command()
def wait(job_id: JobId, password_stdin: SecretFlag = False, as_json: JsonFlag = False) -> None:
    """Collect a job's pictures, reconnecting and restarting the agent as needed."""
    with command(as_json, password_stdin) as shell:
        wait_for(shell, shell.studio.library.jobs.find(job_id))


@app.command()
def retry(
    job_id: JobId,
    cap: Annotated[float | None, typer.Option(help="For lanes: a new cap, for all rounds.")] = None,
    password_stdin: SecretFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Draw the pictures that a failed or cancelled job still lacks."""
    with command(as_json, password_stdin) as shell:
        job = shell.studio.library.jobs.find(job_id)
        retry_job(shell.studio, job, cap)
        wait_for(shell, job)


@app.command()
def pause(job_id: JobId, password_stdin: SecretFlag = False, as_json: JsonFlag = False) -> None:
    """Hold a job after the batch that is being drawn."""
    _set_paused(job_id, True, password_stdin, as_json)


@app.command()
def resume(job_id: JobId, password_stdin: SecretFlag = False, as_json: JsonFlag = False) -> None:
    """Let a paused job go on."""
    _set_paused(job_id, False, password_stdin, as_json)


def _set_paused(job_id: str, paused: bool, password_stdin: bool, as_json: bool) -> None:
    with command(as_json, password_stdin) as shell:
        job = shell.studio.library.jobs.find(job_id)
        pause_job(shell.studio, job, paused)
        with JobWaiter(shell.studio, job.host, collect=False) as waiter:
            shell.run_with_prompts(waiter.connect)
            job = waiter.wait(job.id, held_is_enough=True)
        shell.answer = summary(job, job.collected) | {"paused": paused}
        raise_failure(job)
        shell.lines = ["Paused." if paused else "It goes on."]


@app.command()
def cancel(job_id: JobId, password_stdin: SecretFlag = False, as_json: JsonFlag = False) -> None:
    """Stop a job. The pictures that it has finished are collected and kept."""
    with command(as_json, password_stdin) as shell:
        describe(shell, api.cancel(job_id, listener=TerminalListener(shell)).job)
