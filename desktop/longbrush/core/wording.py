"""Phrases that messages share."""

from collections.abc import Iterable
from typing import NamedTuple


class Finding(NamedTuple):
    """One line of a checklist, such as `longbrush doctor` prints."""

    question: str
    passed: bool
    detail: str = ""

    @property
    def title(self) -> str:
        """What people read in place of `question`, which programs match in the JSON."""
        return self.question


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    """Join names as a sentence lists them: `a, b and c`."""
    *first, last = [*names] or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last
