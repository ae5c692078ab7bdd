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


# The stages that every host goes through. The others are a rented machine's, or optional.
SETUP_STAGES = (
    SetupStage.CONNECT,
    SetupStage.PROBE,
    SetupStage.PYTHON,
    SetupStage.PACKAGES,
    SetupStage.AGENT,
    SetupStage.TEST,
)

# How the last detail of SetupStage.MODEL begins, once the fetch has ended.
FETCHED, NOT_FETCHED = "The machine has", "Could not fetch"
# The last detail of SetupStage.GUARD, where the machine may not stop itself.
STOP_UNCONFIRMED, STOP_FAILING = "Auto-stop unconfirmed", "Auto-stop is not working"

# Called as a stage begins, and again with each line of detail. The last line sums the stage up.
SetupReporter = Callable[[SetupStage, str], None]


def report_nothing(stage: SetupStage, detail: str) -> None:
    pass
