"""The `doctor` and `backup` commands."""

from typing import Annotated

import typer

from longbrush.cli.progress import stage_reporter
from longbrush.cli.shell import JsonFlag, Shell, YesFlag, command, table
from longbrush.core.clouds.accounts import company_named
from longbrush.core.clouds.offers import dollars
from longbrush.core.jobs.checkup import Finding, check_up
from longbrush_agent.contract.errors import LongbrushError

app = typer.Typer()


@app.command()
def doctor(
    trial: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER", help="Rent briefly, at your cost, to try its auto-stop."),
    ] = None,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Check this computer, the library and your providers. The report holds no secret."""
    with command(as_json) as shell:
        findings: list[Finding] = []
        try:
            if trial:
                _try(shell, company_named(trial).key, yes, findings)
            else:
                findings += check_up(shell.studio)
        finally:
            shell.answer["checks"] = [each._asdict() for each in findings]
            rows = [["ok" if f.passed else "NO", f.question, f.detail] for f in findings]
            shell.lines = table(rows)
        if trial and not all(each.passed for each in findings):
            remedy = "Do not rely on what failed, and please report it."
            raise LongbrushError("trial_failed", "The trial found a fault.", remedy)


def _try(shell: Shell, provider: str, yes: bool, findings: list[Finding]) -> None:
    from longbrush.core.jobs.renting.trial import CAP, run_trial, trial_offers

    offers, spent = trial_offers(shell.studio, provider), 0.0
    for offer in offers:
        shell.say(f"{offer.gpu}, {offer.tier.lower()}: {dollars(offer.price)} an hour")
    most = dollars(CAP * len(offers))
    shell.agree(f"Rent each of these for about ten minutes, with caps of {most} in all?", yes)
    for offer in offers:
        found: list[Finding] = []
        try:
            spent += run_trial(shell.studio, offer, stage_reporter(shell), found.append).spent()
        finally:
            findings += [f._replace(question=f"{offer.tier}: {f.question}") for f in found]
    shell.answer["dollars"] = spent
    shell.say(f"The trial cost {dollars(spent)}, and its machines are destroyed.")


@app.command()
def backup(as_json: JsonFlag = False) -> None:
    """Back the library's database up now. It is also done daily."""
    with command(as_json) as shell:
        path = shell.studio.library.database.backups.daily(again=True)
        shell.answer, shell.lines = {"path": str(path)}, [str(path)]
