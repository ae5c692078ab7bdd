"""A training run's settings, examples, saved states and progress."""

import math
import re
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.recipe import MAX_SEED, Sha256, StrictStruct, check_range

Method = Literal["lora", "dreambooth", "full"]
METHODS: dict[Method, str] = {"lora": "LoRA", "dreambooth": "DreamBooth", "full": "Full fine-tune"}
MAX_EXAMPLES, MAX_REPEATS, MAX_PRIORS = 2000, 1000, 2000
MAX_CAPTION_CHARS = 2000
MAX_TRAINING_STEPS, MAX_CHECKPOINTS, MAX_SAMPLES = 1_000_000, 50, 8
MAX_RANK, MAX_BATCH = 256, 256
MIN_RESOLUTION, MAX_RESOLUTION = 32, 2048
CURVE_POINTS = 400
TRAINING = "Training"  # the stage
STATE_PATH = "state.safetensors"  # among a job's files
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class TrainingSettings(StrictStruct, frozen=True, omit_defaults=False):
    """A run's hyperparameters. A step accumulates `accumulation` batches.

    If `checkpointing` is None, the host decides on gradient checkpointing. A LoRA's alpha equals
    its rank, so that no reader of the file can get its scale wrong."""

    method: Method
    resolution: int
    steps: int
    lr: float
    rank: int = 16
    batch: int = 1
    accumulation: int = 1
    text_encoder: bool = False
    checkpointing: bool | None = None
    checkpoints: int = 4
    seed: int = 0
    prior_weight: float = 1

    @property
    def is_lora(self) -> bool:
        return self.method == "lora"

    @property
    def checkpoint_steps(self) -> list[int]:
        """The steps at which checkpoints are made. The last is the result."""
        count = self.checkpoints
        return sorted({math.ceil(self.steps * (each + 1) / count) for each in range(count)})

    def check(self) -> None:
        check_range("The resolution", self.resolution, MIN_RESOLUTION, MAX_RESOLUTION)
        check_range("The number of steps", self.steps, 1, MAX_TRAINING_STEPS)
        check_range("The rank", self.rank, 1, MAX_RANK)
        check_range("The batch", self.batch, 1, MAX_BATCH)
        check_range("The accumulation", self.accumulation, 1, MAX_BATCH)
        check_range("The number of checkpoints", self.checkpoints, 1, MAX_CHECKPOINTS)
        check_range("The seed", self.seed, 0, MAX_SEED - MAX_PRIORS - MAX_SAMPLES)
        check_range("The prior's weight", self.prior_weight, 0, 10)
        if not 0 < self.lr < math.inf:
            message = f"The learning rate cannot be {self.lr:g}."
            raise LongbrushError("bad_value", message, "Give a small number, such as 1e-4.")


class ParameterCounts(StrictStruct, frozen=True):
    """The parameter counts of a model's denoising network and its text encoders."""

    network: Whole
    text: Whole


class TrainingExample(StrictStruct, frozen=True):
    """A training picture, resized to its bucket, with a caption that has no prompt syntax."""

    picture: Sha256
    size: tuple[int, int]
    caption: str
    repeats: int = 1


class SavedState(StrictStruct, frozen=True):
    """A file with the full state from which a run can resume."""

    step: Whole
    sha256: Sha256
    size: Whole

    @property
    def name(self) -> str:
        return f"{self.step}.{self.size}.{self.sha256}.state"

    @classmethod
    def parse(cls, name: str) -> Self | None:
        match = re.fullmatch(r"(\d+)\.(\d+)\.([0-9a-f]{64})\.state", name)
        return cls(int(match[1]), match[3], int(match[2])) if match else None


class TrainingProgress(msgspec.Struct, frozen=True):
    """A run's progress. Each of `losses` is the mean over an equal span of the steps so far."""

    step: Whole = 0
    losses: Annotated[tuple[float, ...], msgspec.Meta(max_length=CURVE_POINTS)] = ()
    step_s: float = 0
    saved: SavedState | None = None


def as_prompt(caption: str) -> str:
    """Escape a caption, so that its brackets are not read as prompt syntax."""
    return re.sub(r"([()\[\]#\\])", r"\\\1", caption).replace("<", " ")


def loss_curve(losses: list[float]) -> tuple[float, ...]:
    stride = max(1, math.ceil(len(losses) / CURVE_POINTS))
    runs = (losses[start : start + stride] for start in range(0, len(losses), stride))
    return tuple(float(f"{sum(run) / len(run):.4g}") for run in runs)


def states_in(folder: Path) -> list[SavedState]:
    """List the saved states in a folder, oldest first."""
    found = (SavedState.parse(path.name) for path in folder.glob("*.state"))
    return sorted(filter(None, found), key=lambda saved: saved.step)
