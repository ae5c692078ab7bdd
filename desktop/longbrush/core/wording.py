"""Phrases that messages share."""

from collections.abc import Iterable
from typing import NamedTuple


class Finding(NamedTuple):
    """One line of a checklist, such as `longbrush doctor` prints."""

    question: str
    passed: bool
    detail: str = ""


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    """Join names as a sentence lists them: `a, b and c`."""
    *first, last = [*names] or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last
