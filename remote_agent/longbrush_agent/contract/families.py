"""The model families, as far as they can be known without torch.

A family is one module in `worker/families`. Its `FACTS` literal is read from the source here, and
never imported, so that the desktop and the daemon know the family without loading torch.
"""

import ast
import functools
import re
from typing import Literal

import msgspec

from longbrush_agent.contract.build import PACKAGE
from longbrush_agent.contract.errors import LongbrushError

Prediction = Literal["epsilon", "v", "v-ztsnr"]
Ability = Literal["weights", "break", "embeddings", "clip_skip", "references", "refiner"]


class Preset(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings that suit a model. `side` is that of its native square picture, and `guidance`
    is for models that take it as an input, apart from CFG."""

    side: int
    steps: int
    cfg: float
    sampler: str = "Euler"
    guidance: float | None = None


class Variant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`when` is a pattern over a model's traits. `hub_id` has the configs for a single file.
    `doubt` is said of a single file whose kind of prediction is only a guess."""

    label: str
    preset: Preset
    vram_gb: int
    hub_id: str
    when: str = ""
    prediction: Prediction | None = None
    doubt: str = ""


class Training(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Billions of weights: the network's, by how a variant's name starts, and the text encoders'.
    A `whole` family can also have its text encoders and all of its weights trained."""

    billions: dict[str, float]
    text_billions: float
    whole: bool = False


class Family(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`signs` are patterns over a file's or a folder's traits, each with how sure it makes us.
    `components` gives the prefixes under which a single file holds each network.
    `refusals` are patterns for relatives that cannot be run, each with what the file then is.
    `layers` are patterns for the flattened name of every layer that its transformer can have, and
    `depths` has the most blocks in its published models, by a pattern for the name of a stack."""

    name: str
    label: str
    signs: dict[str, int]
    components: dict[str, tuple[str, ...]]
    variants: dict[str, Variant]
    abilities: frozenset[Ability] = frozenset()
    refusals: dict[str, str] = {}
    optional: tuple[str, ...] = ()
    size_step: int = 8
    flow: bool = False
    training: Training | None = None
    layers: tuple[str, ...] = ()
    depths: dict[str, int] = {}

    @property
    def network(self) -> str:
        return "transformer" if "transformer" in self.components else "unet"

    def variant_of(self, traits: str) -> str:
        """The first that matches. The last has no condition."""
        return next(key for key, v in self.variants.items() if re.search(v.when, traits, re.M))


@functools.cache
def families() -> dict[str, Family]:
    found = {}
    for path in sorted((PACKAGE / "worker" / "families").glob("*.py")):
        if facts := re.search(r"^FACTS = (\{.*?^\})", path.read_text("utf-8"), re.M | re.S):
            found[path.stem] = msgspec.convert(
                {"name": path.stem, **ast.literal_eval(facts[1])}, Family
            )
    return found


def family_named(name: str) -> Family:
    if name not in families():
        message = f"The model family {name!r} is not known."
        raise LongbrushError("unknown_family", message, "Update Longbrush.")
    return families()[name]


def likeliest_families(traits: str) -> tuple[str, ...]:
    """Those with the surest sign. A LoRA for a few layers can suit several, or show no sign."""
    scores = {
        family.name: max(
            (sure for sign, sure in family.signs.items() if re.search(sign, traits, re.M)),
            default=0,
        )
        for family in families().values()
    }
    return tuple(name for name, score in scores.items() if 0 < score == max(scores.values()))


def family_labels(names: tuple[str, ...]) -> str:
    """Shortest first, and without those that only add a word to another, as the refiner does."""
    labels = sorted((family_named(name).label for name in names), key=len)
    return " or ".join(a for a in labels if not any(a.startswith(f"{b} ") for b in labels))
