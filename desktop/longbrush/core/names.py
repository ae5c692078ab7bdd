"""Choosing a name that is not taken."""

import itertools
from collections.abc import Iterator


def numbered(name: str, pattern: str = "{}-{}") -> Iterator[str]:
    """Yield the names to try, without end: `cat`, `cat-2`, `cat-3`."""
    yield name
    yield from (pattern.format(name, number) for number in itertools.count(2))
