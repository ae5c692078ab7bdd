"""Phrases that messages share."""

from collections.abc import Iterable


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    """The names as a sentence lists them, such as `a, b and c`."""
    *first, last = [*names] or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last
