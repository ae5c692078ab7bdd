"""The stages of setting a host up, as the user sees them."""

from collections.abc import Callable
from enum import StrEnum


class Stage(StrEnum):
    CONNECT = "Connect"
    PROBE = "Look at the machine"
    PYTHON = "Prepare Python"
    PACKAGES = "Install what is missing"
    AGENT = "Upload the agent"
    TEST = "Draw a test picture"


# Called as a stage begins, and again with each line of detail. The last line sums the stage up.
Report = Callable[[Stage, str], None]


def report_nothing(stage: Stage, detail: str) -> None:
    pass
