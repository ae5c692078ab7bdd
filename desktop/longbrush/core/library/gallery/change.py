"""Something done to pictures, with the way back."""

from collections.abc import Callable
from typing import NamedTuple


class Change(NamedTuple):
    """`ids` are the pictures that really changed. `undo` returns the change that redoes this."""

    title: str
    ids: list[int]
    undo: Callable[[], "Change"]


def pictures(count: int) -> str:
    return "1 picture" if count == 1 else f"{count:,} pictures"
