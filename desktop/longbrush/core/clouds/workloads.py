"""What a model asks of a GPU, and how long a card should take over it."""

import functools
import math
import re
from enum import StrEnum
from typing import NamedTuple

import msgspec

from longbrush.core.home import RESOURCES
from longbrush_agent.contract.families import Family, families, family_named
from longbrush_agent.contract.recipe import Recipe

TENSOR_SHARE = 0.7  # of a card's peak that large matrix products reach
TIGHT_SLOWDOWN = 1.3  # with less than ample VRAM, parts of a model are offloaded
FLOOR_SHARE = 2 / 3  # of the memory that a variant asks for: a smaller card is not offered
BULK_BATCH = 8
TRAINING_VRAM_GB = 24


class WorkKind(StrEnum):
    INTERACTIVE = "interactive"
    BULK = "bulk"
    TRAINING = "training"


class GpuSpec(msgspec.Struct, frozen=True):
    """A GPU's figures. `tflops` is dense FP16 on tensor cores, with FP32 accumulation."""

    tflops: float
    bandwidth_gbs: float
    memory_gb: float = 0


class Workload(NamedTuple):
    """The cost of a variant's reference picture. A step has `passes` through the network. It costs
    `step_tflop` per picture, and `step_gb` of memory traffic and `step_s` of overhead per batch.

    Variants that differ only in their settings have the same `network`, which is the key of one of
    them. `billions` are the parameter counts of that network and of its text encoders."""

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
    network: str = ""
    billions: tuple[float, float] = (0, 0)

    def min_vram_for(self, work: WorkKind) -> int:
        return max(self.floor_gb, TRAINING_VRAM_GB) if work == WorkKind.TRAINING else self.floor_gb

    def seconds(self, card: GpuSpec, vram_gb: float, batch: int = 1) -> float:
        """Estimate the seconds per picture on a GPU."""
        shared_s = self.steps * (self.step_gb / card.bandwidth_gbs + self.step_s) / batch
        slowdown = TIGHT_SLOWDOWN if vram_gb < self.ample_gb else 1
        return (self.tflop / (card.tflops * TENSOR_SHARE) + shared_s) * slowdown

    @property
    def tflop(self) -> float:
        return self.steps * self.step_tflop + self.decode_tflop

    def relative_cost(self, recipe: Recipe) -> float:
        """Return a recipe's work as a multiple of the reference picture's."""
        source = recipe.source
        steps = recipe.steps * (source.strength if source and source.mode != "hires" else 1)
        passes = steps * (1 if recipe.cfg == 1 else 2)
        decode = self.decode_tflop * self.passes / self.step_tflop  # as so many passes
        area = recipe.pixels / self.side**2
        return area * (passes + decode) / (self.steps * self.passes + decode)

    def training_step(self) -> "Workload":
        """Return a training step's cost: two forward passes (checkpointing) and a backward one."""
        tflop = 3 * self.step_tflop / self.passes
        step_gb, step_s = 3 * self.step_gb, 4 * self.step_s
        return self._replace(
            steps=1, step_tflop=tflop, decode_tflop=0, step_gb=step_gb, step_s=step_s
        )


# Each family's usual variant. The first two's arithmetic is counted, and their overheads are fitted
# to published A100 timings. The others' figures come from their sizes.
_USUAL = {
    "sd15": Workload("SD 1.5", 512, 25, 2, 1.607, 2.515, 16, 0.016, 6, 8, 2.1),
    "sdxl": Workload("SDXL", 1024, 25, 2, 13.52, 10.47, 50, 0.025, 12, 16, 6.9),
    "sd3": Workload("SD 3 Medium", 1024, 28, 2, 22, 10.47, 50, 0.02, 16, 24, 16),
    "flux1": Workload("FLUX.1 dev", 1024, 24, 1, 74, 10.47, 150, 0.05, 16, 24, 33),
    "flux2_klein": Workload("FLUX.2 klein 4B", 1024, 4, 1, 35, 10.47, 65, 0.02, 16, 24, 16),
    "z_image": Workload("Z-Image Turbo", 1024, 8, 1, 60, 10.47, 100, 0.03, 16, 24, 33),
}
_RELATIVES = {"sd2": "sd15", "sdxl_refiner": "sdxl"}
_TITLES = {"z_image/base": "Z-Image base"}  # its label is the family's, which means Turbo here
_TEXT_BILLIONS = {"flux2_klein/9b": 8.2}  # where a size has a larger text encoder than its family


def _usual_key(family: str) -> str:
    """Return the family whose figures to use. An unknown one gets the heaviest's, FLUX.1's."""
    return family if family in _USUAL else _RELATIVES.get(family, "flux1")


def _scaled(family: Family, name: str) -> Workload:
    """Scale a family's figures to a variant's preset and network size."""
    key, variant = _usual_key(family.name), family.variants[name]
    usual, preset, facts = _USUAL[key], variant.preset, family_named(key).training
    assert facts
    size = next(start for start in facts.billions if name.startswith(start))
    network = f"{key}/{size}" if size else key
    billions = facts.billions[size], _TEXT_BILLIONS.get(network, facts.text_billions)
    heavier, area = billions[0] / facts.billions[""], (preset.side / usual.side) ** 2
    passes = 1 if preset.cfg == 1 else 2
    added_billions = sum(billions) - (facts.billions[""] + facts.text_billions)
    return usual._replace(
        title=_TITLES.get(f"{family.name}/{name}", variant.label),
        side=preset.side,
        steps=preset.steps,
        passes=passes,
        step_tflop=usual.step_tflop * heavier * area * (passes / usual.passes),
        decode_tflop=usual.decode_tflop * area,
        step_gb=usual.step_gb * heavier * area,
        floor_gb=max(usual.floor_gb, math.ceil(variant.vram_gb * FLOOR_SHARE)),
        ample_gb=max(usual.ample_gb, variant.vram_gb),
        download_gb=usual.download_gb + 2 * added_billions,
        network=network,
        billions=billions,
    )


def _tabulate() -> tuple[dict[str, Workload], dict[tuple[str, str], str]]:
    """Build the workloads by key, and the key of each (family, variant). Variants with the same
    figures share a key, and the usual variant's key is its family's name."""
    workloads, keys = {}, {}
    for key, usual in _USUAL.items():
        variants = families()[key].variants
        own = next(name for name, variant in variants.items() if variant.label == usual.title)
        workloads[key] = _scaled(families()[key], own)
        for family in (it for it in families().values() if _usual_key(it.name) == key):
            for name in reversed(family.variants):  # the plainest is the last
                scaled = _scaled(family, name)
                title = scaled.title
                same = (k for k, it in workloads.items() if it._replace(title=title) == scaled)
                keys[family.name, name] = found = next(same, f"{family.name}/{name}")
                workloads.setdefault(found, scaled)
    return workloads, keys


WORKLOADS, _VARIANT_KEYS = _tabulate()


def workload_key(family: str, variant: str = "") -> str:
    """Return a variant's key in `WORKLOADS`; for an unknown variant, the family's usual key."""
    return _VARIANT_KEYS.get((family, variant)) or _usual_key(family)


def workload_named(text: str) -> str | None:
    """Return the key for a family's or a variant's name, as a user might type it."""
    names = {key: key for key in WORKLOADS} | {"flux": "flux1"}
    names |= {workload.title: key for key, workload in WORKLOADS.items()}
    for (family, variant), key in _VARIANT_KEYS.items():
        names[f"{family}/{variant}"] = key
    names |= {family_named(key).label: key for key in _USUAL}

    def plain(name: str) -> str:
        return re.sub(r"[\s.]", "", name.lower())

    return next((key for name, key in names.items() if plain(name) == plain(text)), None)


@functools.cache
def _cards() -> dict[str, GpuSpec]:
    return msgspec.json.decode((RESOURCES / "gpus.json").read_bytes(), type=dict[str, GpuSpec])


def card_name(gpu: str) -> str:
    """Normalise a GPU's name, which providers and drivers each spell differently."""
    spaced = re.sub(r"(?<=\d)(ti|ada|s)\b", r" \1", gpu.lower().replace("_", " "))
    spaced = spaced.replace("rtx", "rtx ")  # SkyPilot writes RTX4090
    words = set(re.split(r"[\s-]+", spaced.replace("l40 s", "l40s")))
    known = (name for name in _cards() if words >= set(name.lower().split()) - {"rtx"})
    is_small = words & {"laptop", "mobile", "mig"}
    return gpu if is_small else max(known, key=len, default=gpu)


def card_of(gpu: str) -> GpuSpec | None:
    return _cards().get(card_name(gpu))


def card_memory_gb(gpu: str) -> float | None:
    """Return the VRAM in a name such as `A100-80GB`, or else the least that the GPU comes with."""
    if said := re.search(r"(\d+) ?GB\b", gpu, re.I):
        return int(said[1])
    card = card_of(gpu)
    return card.memory_gb if card else None
