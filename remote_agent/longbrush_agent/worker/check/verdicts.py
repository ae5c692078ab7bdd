"""Reporting what the speed-ups' self-checks said."""

from longbrush_agent.contract.check import CheckResult, Outcome
from longbrush_agent.worker.check.reporter import CheckReporter
from longbrush_agent.worker.engine.tuner import MIN_RATIO
from longbrush_agent.worker.engine.verdicts import Verdict


def report_verdicts(reporter: CheckReporter, name: str, verdicts: list[Verdict]) -> None:
    """Report the verdicts. A wrong or failing speed-up is a fault; a merely slower one is not."""
    if not verdicts:
        return
    is_faulty = any(not it.is_on and (it.ratio or MIN_RATIO) >= MIN_RATIO for it in verdicts)
    detail = " ".join(
        f"{it.name} is on, at {it.ratio:.2f} times the speed." if it.is_on else it.note
        for it in verdicts
    )
    figures = {str(it.name): it.ratio for it in verdicts if it.ratio}
    outcome: Outcome = "missed" if is_faulty else "passed"
    reporter.send(CheckResult(f"{name}: speed-ups", outcome, detail, figures))
