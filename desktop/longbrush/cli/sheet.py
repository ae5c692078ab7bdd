"""Adds a grid's contact sheet to a command's answer."""

from longbrush.cli.shell import Shell
from longbrush.core.library.jobs import StoredJob
from longbrush_agent.contract.plan import GridPlan


def add_sheet(shell: Shell, job: StoredJob, must: bool = False) -> None:
    """Make and report the sheet. Unless `must`, skip all but an ended grid job with pictures."""
    if must or (isinstance(job.job.plan, GridPlan) and job.collected and not job.state.is_open):
        from longbrush.core.recipes.contact_sheet import make_sheet  # it imports Pillow

        sheet = make_sheet(shell.studio.library, job)
        shell.warn(*sheet.warnings)
        shell.answer["sheet"] = str(sheet.path)
        shell.lines.append(str(sheet.path))
