"""The stages of setting a host up, as the user sees them."""

from collections.abc import Callable
from enum import StrEnum


class SetupStage(StrEnum):
    CREATE = "Ask for the machine"
    BOOT = "Wait for it to start"
    CONNECT = "Connect"
    GUARD = "Check its auto-stop"
    KERNEL = "Try its GPU"
    HUB = "Reach Hugging Face"
    PROBE = "Look at the machine"
    PYTHON = "Prepare Python"
    PACKAGES = "Install what is missing"
    AGENT = "Upload the agent"
    TEST = "Draw a test picture"
    MODEL = "Fetch the model"  # only if there is one, and alongside the stages from PACKAGES on


_RENTED_ONLY = (
    SetupStage.CREATE,
    SetupStage.BOOT,
    SetupStage.GUARD,
    SetupStage.KERNEL,
    SetupStage.HUB,
)
SETUP_STAGES = tuple(
    stage for stage in SetupStage if stage not in (*_RENTED_ONLY, SetupStage.MODEL)
)

# How the last detail of Stage.MODEL begins, once the fetch has ended.
FETCHED, NOT_FETCHED = "The host has", "Could not fetch"
# The last detail of Stage.GUARD, where the machine may not stop itself.
STOP_UNCONFIRMED, STOP_FAILING = "Auto-stop unconfirmed", "Auto-stop is not working"

# Called as a stage begins, and again with each line of detail. The last line sums the stage up.
SetupReporter = Callable[[SetupStage, str], None]


def report_nothing(stage: SetupStage, detail: str) -> None:
    pass
