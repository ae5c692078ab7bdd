"""The part that runs tests/gpu. It reports each failure as it comes, and counts the rest."""

import argparse
import importlib.util
import os
from collections import Counter
from pathlib import Path
from typing import Any

from longbrush_agent.contract.check import CheckResult, Outcome
from longbrush_agent.worker.check.reporter import CheckReporter

ROOT = Path(__file__).resolve().parents[2]
TEST_LIMIT_S, CORES_A_WORKER, MAX_WORKERS = 300, 4, 4


class Tally:
    """A pytest plugin."""

    def __init__(self, reporter: CheckReporter) -> None:
        self._reporter = reporter
        self.passed = 0
        self.skipped = Counter[str]()  # by reason

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._reporter.say(f"{nodeid}, with {self.passed} passed")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            cause = crash.message if crash else report.longreprtext
            self._reporter.send(CheckResult(report.nodeid, "failed", cause[:500]))
            print(report.nodeid, report.longreprtext, sep="\n", flush=True)
        elif report.skipped:
            reason = getattr(report, "wasxfail", None) or report.longrepr[-1]
            self.skipped[reason.removeprefix("Skipped: ")] += 1
        elif report.when == "call":
            self.passed += 1

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._reporter.send(CheckResult(report.nodeid, "failed", report.longreprtext[-500:]))


def _counted(outcome: Outcome, count: int, reason: str = "") -> CheckResult:
    return CheckResult("Tests", outcome, f"{count} {outcome}{reason}", {"tests": count})


def pytest_arguments(folder: Path) -> list[str]:
    arguments = ["tests/gpu", "-q", "--tb=short", "--no-fork-server"]
    arguments += [f"--basetemp={folder / 'pytest'}"]
    if importlib.util.find_spec("pytest_timeout"):
        arguments += ["-p", "timeout", f"--timeout={TEST_LIMIT_S}"]
    workers = min(MAX_WORKERS, (os.cpu_count() or 1) // CORES_A_WORKER)
    if workers > 1 and importlib.util.find_spec("xdist"):
        arguments += ["-p", "xdist", f"--numprocesses={workers}", "--dist=worksteal"]
    return arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True)
    folder = parser.parse_known_args()[0].folder
    reporter = CheckReporter(folder)
    with reporter.step("pytest"):
        import pytest

        os.chdir(ROOT)
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the machine's own may be anything
        status = pytest.main(pytest_arguments(folder), [tally := Tally(reporter)])
        for reason, count in tally.skipped.items():
            reporter.send(_counted("skipped", count, f": {reason}"))
        if tally.passed:
            reporter.send(_counted("passed", tally.passed))
        if status:
            detail = f"It ended with status {status:d}; log.txt has the details."
            reporter.send(CheckResult("pytest", "failed", detail))
    reporter.finish()


if __name__ == "__main__":
    main()
