"""Finding the pictures of a bulk render that always fail, so that the rest can go on."""

from longbrush_agent.contract.errors import Problem
from longbrush_agent.contract.indices import Span
from longbrush_agent.contract.plan import Job

PART_FAILURES = 3  # in a row, after which the rest of that part is not tried
HOPELESS_PARTS = 100  # in a row, after which the host or the model must be at fault


class FailureTriage:
    def __init__(self) -> None:
        self.suspects: set[int] = set()  # they failed together, and are drawn singly
        self._part, self._failures, self._parts = -1, 0, 0

    @property
    def is_hopeless(self) -> bool:
        return self._parts >= HOPELESS_PARTS

    def drawn(self, index: int) -> None:
        self.suspects.discard(index)
        self._part, self._failures, self._parts = -1, 0, 0

    def failed(self, job: Job, index: int, problem: Problem) -> tuple[Span, str]:
        """Record a picture that failed when drawn alone. Return the span to skip, and why."""
        part, _ = job.part_at(index)
        if part.start != self._part:
            self._part, self._failures, self._parts = part.start, 0, self._parts + 1
        self._failures += 1
        stop = part.stop if self._failures >= PART_FAILURES else index + 1
        self.suspects = {each for each in self.suspects if not index <= each < stop}
        return (index, stop), f"{part.origin}: {problem}"
