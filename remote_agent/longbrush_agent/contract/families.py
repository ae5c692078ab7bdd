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


class GenerationPreset(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model's default settings. `side` is the side of its native square picture, and `guidance`
    is the distilled guidance of models that take it as an input, separate from CFG."""

    side: int
    steps: int
    cfg: float
    sampler: str = "Euler"
    guidance: float | None = None


class Variant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A variant of a family, recognised when the regex `when` matches a model's traits.

    `hub_id` is the repository with the configs for a single file. `doubt` is the warning for a
    single file whose prediction type is only a guess."""

    label: str
    preset: GenerationPreset
    vram_gb: int
    hub_id: str
    when: str = ""
    prediction: Prediction | None = None
    doubt: str = ""


class TrainingFacts(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A trainable family's parameter counts in billions: the network's, by variant name prefix,
    and the text encoders'. `whole` allows text encoder training and full fine-tuning."""

    billions: dict[str, float]
    text_billions: float
    whole: bool = False


class Family(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model family: how to recognise it, and its components and variants.

    `signs` maps regexes over a model's traits to confidence scores. `components` gives each
    network's key prefixes in a single file. `refusals` maps regexes for unsupported relatives to
    a description. `layers` has regexes for the flattened name of every possible transformer layer.
    `depths` maps a regex for a block stack's name to the most blocks in a published model."""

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
    training: TrainingFacts | None = None
    layers: tuple[str, ...] = ()
    depths: dict[str, int] = {}

    @property
    def network(self) -> str:
        return "transformer" if "transformer" in self.components else "unet"

    def variant_of(self, traits: str) -> str:
        """Return the key of the first variant that matches. The last variant always matches."""
        return next(key for key, v in self.variants.items() if re.search(v.when, traits, re.M))


@functools.cache
def families() -> dict[str, Family]:
    found = {}
    for path in sorted((PACKAGE / "worker" / "families").glob("*.py")):
        if facts := re.search(r"^FACTS = (\{.*?^\})", path.read_text("utf-8"), re.M | re.S):
            fields = {"name": path.stem, **ast.literal_eval(facts[1])}
            found[path.stem] = msgspec.convert(fields, Family)
    return found


def family_named(name: str) -> Family:
    if name not in families():
        message = f"The model family {name!r} is not known."
        raise LongbrushError("unknown_family", message, "Update Longbrush.")
    return families()[name]


def likeliest_families(traits: str) -> tuple[str, ...]:
    """Return the families with the top score. A LoRA for a few layers may match several or none."""
    scores = {
        family.name: max(
            (sure for sign, sure in family.signs.items() if re.search(sign, traits, re.M)),
            default=0,
        )
        for family in families().values()
    }
    return tuple(name for name, score in scores.items() if 0 < score == max(scores.values()))


def family_labels(names: tuple[str, ...]) -> str:
    """Join labels with "or", shortest first. Omit any that extends another, like the refiner's."""
    labels = sorted((family_named(name).label for name in names), key=len)
    return " or ".join(a for a in labels if not any(a.startswith(f"{b} ") for b in labels))
