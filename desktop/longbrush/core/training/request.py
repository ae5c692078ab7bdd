"""The user's options for a training run, and the presets that fill in the rest."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from longbrush_agent.contract.training import Method

PresetName = Literal["character", "style", "object"]


class TrainPreset(NamedTuple):
    """Default settings. Each picture is shown `showings` times, within `limits` on the total."""

    title: str
    rank: int
    showings: int
    limits: tuple[int, int]
    text_encoder: bool


# What users of other trainers commonly choose. None has been tried on real weights here.
PRESETS: dict[PresetName, TrainPreset] = {
    "character": TrainPreset("Character", 16, 80, (1000, 3000), True),
    "style": TrainPreset("Style", 32, 60, (1500, 4000), False),
    "object": TrainPreset("Object", 8, 60, (800, 2000), False),
}
RATES: dict[Method, float] = {"lora": 1e-4, "dreambooth": 3e-6, "full": 1e-5}
# The practice model is a thousand times smaller, and learns at other rates.
PRACTICE_RATES: dict[Method, float] = {"lora": 1.5e-3, "dreambooth": 5e-4, "full": 2e-4}
PRACTICE_STEPS, PRACTICE_BATCH = 400, 4


@dataclass(frozen=True)
class TrainRequest:
    """Training options. Fields left as None come from the preset, the model and the GPU."""

    name: str = ""
    model: str | None = None
    preset: PresetName = "character"
    method: Method = "lora"
    resolution: int | None = None
    steps: int | None = None
    rank: int | None = None
    lr: float | None = None
    batch: int | None = None
    accumulation: int = 1
    text_encoder: bool | None = None
    checkpointing: bool | None = None
    checkpoints: int | None = None
    seed: int = 0
    samples: tuple[str, ...] | None = None
    class_prompt: str | None = None
    class_count: int | None = None
    prior_weight: float | None = None
    encoders: tuple[str, ...] = ()
    vae: str | None = None
    from_library: bool = True
