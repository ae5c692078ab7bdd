"""The folders in which training runs keep their state.

Each is inside the outbox, so that checkpoints can be renamed out of it, and so that a watchdog does
not see an empty outbox. A stopped or failed run's folder is hidden and kept for two weeks.
"""

import contextlib
import os
import shutil
import time
from pathlib import Path

from longbrush_agent.contract.errors import ErrorCode
from longbrush_agent.contract.plan import Job
from longbrush_agent.contract.protocol import HostJobState
from longbrush_agent.contract.training import STATE_PATH, states_in
from longbrush_agent.daemon.outbox import Outbox
from longbrush_agent.daemon.queued_job import QueuedJob

KEPT_S = 14 * 86_400


def run_folder(outbox: Outbox, library: str, job: str) -> Path:
    return outbox.folder(library) / f"{job}.run"


def _visible_and_hidden(outbox: Outbox, job: Job) -> tuple[Path, Path]:
    folder = run_folder(outbox, job.library, job.id)
    return folder, folder.with_name(f".{folder.name}")


def restore_run_folder(outbox: Outbox, entry: QueuedJob) -> None:
    """Unhide a run's folder. If it has a usable state, do not wait for the desktop's copy."""
    (folder, hidden), plan = _visible_and_hidden(outbox, entry.job), entry.job.training
    with contextlib.suppress(OSError):
        hidden.rename(folder)
    if plan and plan.resume and (lacking := next(entry.free_indices(), None)) is not None:
        useful = range(plan.resume.step, plan.step_of(lacking) + 1)
        if any(each.step in useful for each in states_in(folder)):
            entry.job = entry.job.with_resume_state(None)


def retire_run_folder(outbox: Outbox, entry: QueuedJob) -> None:
    """Delete the folder of a run that finished or diverged, and hide that of any other."""
    folder, hidden = _visible_and_hidden(outbox, entry.job)
    if entry.state == HostJobState.DONE or (entry.problem and entry.problem.code == ErrorCode.NAN):
        shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.utime(folder.rename(hidden))
    for file in entry.supplied.files if entry.supplied else ():
        if file.path == STATE_PATH:  # the copy that it was sent
            with contextlib.suppress(OSError):
                Path(str(file.local)).unlink()


def clear_old_runs(outbox_root: Path) -> None:
    for hidden in outbox_root.glob("*/.*.run"):
        with contextlib.suppress(OSError):
            if time.time() - hidden.stat().st_mtime > KEPT_S:
                shutil.rmtree(hidden)
