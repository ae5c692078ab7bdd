"""What a model asks of a GPU, and how long a card should take over it."""

import functools
import math
import re
from enum import StrEnum
from typing import NamedTuple

import msgspec

from longbrush.core.home import RESOURCES
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import FAMILY_NAMES, Family, families, family_named
from longbrush_agent.contract.families.facts import CostFacts, TrainingFacts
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
        if len(parts := recipe.passes()) > 1:
            return sum(map(self.relative_cost, parts))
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


def _priced_as(family: str) -> tuple[Family, CostFacts]:
    """Return the family that holds this one's figures, which is usually itself, and the figures."""
    found = family_named(family)
    return _priced_as(found.cost) if isinstance(found.cost, str) else (found, found.cost)


def _scaled(family: Family, name: str) -> Workload:
    """Scale a family's figures to a variant's preset and network size."""
    (owner, cost), variant = _priced_as(family.name), family.variants[name]
    usual, preset = owner.variants[cost.variant].preset, variant.preset
    counts = owner.training or TrainingFacts({"": 0}, 0)
    size, usual_size = (
        next(start for start in counts.billions if each.startswith(start))
        for each in (name, cost.variant)
    )
    billions = counts.billions[size], variant.text_billions or counts.text_billions
    usual_text = owner.variants[cost.variant].text_billions or counts.text_billions
    added_billions = sum(billions) - (counts.billions[usual_size] + usual_text)
    heavier = 1.0 if size == usual_size else billions[0] / counts.billions[usual_size]
    area = (preset.side / usual.side) ** 2
    passes, usual_passes = (1 if each.cfg == 1 else 2 for each in (preset, usual))
    is_ambiguous = variant.label == owner.label and name != cost.variant
    return Workload(
        title=f"{variant.label} {name}" if is_ambiguous else variant.label,
        side=preset.side,
        steps=preset.steps,
        passes=passes,
        step_tflop=cost.step_tflop * heavier * area * (passes / usual_passes),
        decode_tflop=cost.decode_tflop * area,
        step_gb=cost.step_gb * heavier * area,
        step_s=cost.step_s,
        floor_gb=max(cost.floor_gb, math.ceil(variant.vram_gb * FLOOR_SHARE)),
        ample_gb=max(cost.ample_gb, variant.vram_gb),
        download_gb=cost.download_gb + 2 * added_billions,
        network=owner.name if size == usual_size else f"{owner.name}/{size}",
        billions=billions,
    )


def _tabulate() -> tuple[dict[str, Workload], dict[tuple[str, str], str]]:
    """Build the workloads by key, and the key of each (family, variant). Variants with the same
    figures share a key, and the usual variant's key is its family's name."""
    workloads: dict[str, Workload] = {}
    keys = {}
    for family in map(family_named, FAMILY_NAMES):
        owner, cost = _priced_as(family.name)
        workloads.setdefault(owner.name, _scaled(owner, cost.variant))
        for name in reversed(family.variants):  # the plainest is the last
            scaled = _scaled(family, name)
            same = (k for k, it in workloads.items() if it._replace(title=scaled.title) == scaled)
            keys[family.name, name] = found = next(same, f"{family.name}/{name}")
            workloads.setdefault(found, scaled)
    return workloads, keys


WORKLOADS, _VARIANT_KEYS = _tabulate()


def workload_key(family: str, variant: str = "") -> str:
    """Return a variant's key in `WORKLOADS`; by default, that of the family's usual variant."""
    owner, _ = _priced_as(family)
    if variant and (family, variant) not in _VARIANT_KEYS:
        message = f"{family_named(family).label} has no variant {variant!r}."
        raise LongbrushError("unknown_family", message, "Update Longbrush.")
    return _VARIANT_KEYS.get((family, variant), owner.name)


def workload_named(text: str) -> str | None:
    """Return the key for a family's or a variant's name, as a user might type it."""
    names = {name: key for key, workload in WORKLOADS.items() for name in (key, workload.title)}
    names |= {f"{family}/{variant}": key for (family, variant), key in _VARIANT_KEYS.items()}
    for family in (each for each in families().values() if each.name in WORKLOADS):
        names |= dict.fromkeys((family.label, *family.aliases), family.name)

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
