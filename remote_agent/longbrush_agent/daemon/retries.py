"""When to try a failed download again, and when to give it up."""

import math

from longbrush_agent.contract.backoff import Backoff
from longbrush_agent.contract.errors import ErrorCode, Problem

BACKOFF_S = (2, 4, 8, 15, 30)  # the last is repeated
PATIENCE_S = 6 * 60  # with no byte gained. Hugging Face counts requests over five minutes
MIN_TRIES = 3  # in case the computer was asleep for all of PATIENCE_S
_REMEDY = (
    "Retry the job later, and it continues from where it stopped. If the machine cannot reach "
    "the site at all, use another machine, or download the model to your computer, which then "
    "sends it."
)


class DownloadRetries:
    """Backoff state by file, so that jobs waiting for one model do not each ask its site."""

    def __init__(self) -> None:
        self._by_hash: dict[str, tuple[Backoff, Problem]] = {}

    def blocking_problem(self, sha256: str) -> Problem | None:
        """Return the last problem if it is too soon to retry this file, else None."""
        backoff, problem = self._by_hash.get(sha256, (None, None))
        return problem if backoff and not backoff.is_due else None

    def keep_only(self, wanted: set[str]) -> None:
        """Forget the files that have arrived, or that no job waits for."""
        self._by_hash = {key: retry for key, retry in self._by_hash.items() if key in wanted}

    def failed(self, sha256: str, received: int, problem: Problem, asked_s: float) -> Problem:
        """Record a failure, with the site's Retry-After in `asked_s`. Return the problem to
        report, which is not transient if the download is given up."""
        backoff, _ = self._by_hash.get(sha256, (Backoff(BACKOFF_S, patience_s=PATIENCE_S), None))
        self._by_hash[sha256] = backoff, problem
        backoff.advance(received)
        backoff.failed(asked_s)
        if asked_s > PATIENCE_S:
            ending = f"The site asks it to wait {math.ceil(asked_s / 60):,} minutes."
        elif backoff.failures >= MIN_TRIES and backoff.is_spent:
            ending = f"It gave up after {backoff.failures} tries."
        else:
            return problem
        del self._by_hash[sha256]
        is_download = problem.code == ErrorCode.DOWNLOAD
        remedy = _REMEDY if is_download else f"{problem.remedy} Then retry the job."
        return Problem(problem.code, f"{problem.message} {ending}", remedy)
