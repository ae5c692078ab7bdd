"""An undoable change to pictures."""

from collections.abc import Callable
from typing import NamedTuple


class UndoableChange(NamedTuple):
    """`ids` are the pictures that really changed. `undo` returns the change that redoes this."""

    title: str
    ids: list[int]
    undo: Callable[[], "UndoableChange"]
