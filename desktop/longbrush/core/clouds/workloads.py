"""What a model asks of a GPU, and how long a card should take over it."""

import functools
import re
from enum import StrEnum
from typing import NamedTuple

import msgspec

from longbrush.core.home import RESOURCES
from longbrush_agent.contract.recipe import Recipe

TENSOR_SHARE = 0.7  # of a card's peak that large matrix products reach
TIGHT_SLOWDOWN = 1.3  # with less than ample memory, parts of a model take turns
BULK_BATCH = 8
TRAINING_VRAM_GB = 24


class Work(StrEnum):
    INTERACTIVE = "interactive"
    BULK = "bulk"
    TRAINING = "training"


class Card(msgspec.Struct, frozen=True):
    """`tflops` is dense FP16 on tensor cores, with FP32 accumulation."""

    tflops: float
    bandwidth_gbs: float


class Workload(NamedTuple):
    """A family's usual picture. A step has `passes` through the network, and costs `step_tflop`
    for each picture, and `step_gb` of memory traffic and `step_s` of launching for each batch."""

    title: str
    side: int
    steps: int
    passes: int
    step_tflop: float
    decode_tflop: float
    step_gb: float
    step_s: float
    floor_gb: int
    ample_gb: int
    download_gb: float

    def floor_for(self, work: Work) -> int:
        return max(self.floor_gb, TRAINING_VRAM_GB * (work == Work.TRAINING))

    def seconds(self, card: Card, vram_gb: float, batch: int = 1) -> float:
        """For a picture."""
        tflop = self.steps * self.step_tflop + self.decode_tflop
        shared_s = self.steps * (self.step_gb / card.bandwidth_gbs + self.step_s) / batch
        slowdown = TIGHT_SLOWDOWN if vram_gb < self.ample_gb else 1
        return (tflop / (card.tflops * TENSOR_SHARE) + shared_s) * slowdown

    def share(self, recipe: Recipe) -> float:
        """The work of this picture, as a multiple of the usual one's."""
        source = recipe.source
        steps = recipe.steps * (source.strength if source and source.mode != "hires" else 1)
        passes = steps * (1 if recipe.cfg == 1 else 2)
        decode = self.decode_tflop * self.passes / self.step_tflop  # as so many passes
        area = recipe.pixels / self.side**2
        return area * (passes + decode) / (self.steps * self.passes + decode)

    def training_step(self) -> "Workload":
        """Forward, forward again for checkpointing, and backward past frozen weights."""
        tflop = 3 * self.step_tflop / self.passes
        return self._replace(
            steps=1,
            step_tflop=tflop,
            decode_tflop=0,
            step_gb=3 * self.step_gb,
            step_s=4 * self.step_s,
        )


# The first two's arithmetic is counted, and their overheads are fitted to published A100 timings.
# The others' figures come from their sizes.
WORKLOADS = {
    "sd15": Workload("SD 1.5", 512, 25, 2, 1.607, 2.515, 16, 0.016, 6, 8, 2.1),
    "sdxl": Workload("SDXL", 1024, 25, 2, 13.52, 10.47, 50, 0.025, 12, 16, 6.9),
    "sd3": Workload("SD 3", 1024, 28, 2, 22, 10.47, 50, 0.02, 16, 24, 16),
    "flux1": Workload("FLUX.1", 1024, 24, 1, 74, 10.47, 150, 0.05, 16, 24, 33),
    "flux2_klein": Workload("FLUX.2 klein", 1024, 4, 1, 35, 10.47, 65, 0.02, 16, 24, 16),
    "z_image": Workload("Z-Image", 1024, 8, 1, 60, 10.47, 100, 0.03, 16, 24, 33),
}
_RELATIVES = {"sd2": "sd15", "sdxl_refiner": "sdxl"}


def workload_key(family: str) -> str:
    """A family that has no figures of its own is taken to be as heavy as the heaviest."""
    return family if family in WORKLOADS else _RELATIVES.get(family, "flux1")


@functools.cache
def _cards() -> dict[str, Card]:
    return msgspec.json.decode((RESOURCES / "gpus.json").read_bytes(), type=dict[str, Card])


def card_name(gpu: str) -> str:
    """One name for a card that providers and drivers each call by their own."""
    spaced = re.sub(r"(?<=\d)(ti|ada|s)\b", r" \1", gpu.lower().replace("_", " "))
    words = set(re.split(r"[\s-]+", spaced.replace("l40 s", "l40s")))
    known = (name for name in _cards() if words >= set(name.lower().split()) - {"rtx"})
    is_small = words & {"laptop", "mobile", "mig"}
    return gpu if is_small else max(known, key=len, default=gpu)


def card_of(gpu: str) -> Card | None:
    return _cards().get(card_name(gpu))
