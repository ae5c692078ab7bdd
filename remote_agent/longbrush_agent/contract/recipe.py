"""Everything about one picture, and the limits that it must keep."""

import re
from typing import Annotated

import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.samplers import SAMPLERS, SCHEDULES

Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]

MIN_SIDE, MAX_SIDE, MAX_PIXELS = 32, 8192, 4096 * 4096
MAX_STEPS = 1000
MIN_CFG, MAX_CFG = 1.0, 30.0
MAX_SEED = 2**63 - 1
MAX_PROMPT_CHARS = 20_000


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A value that decides a picture: a field that is not understood is an error, not dropped."""


class ModelRef(Strict, frozen=True):
    name: str
    family: str
    sha256: Sha256
    hub_id: str | None = None


class Recipe(Strict, frozen=True):
    model: ModelRef
    prompt: str
    negative: str
    width: int
    height: int
    steps: int
    cfg: float
    sampler: str
    schedule: str
    seed: int

    def check(self) -> None:
        """Raise unless the engine can draw this as it is written."""
        self._check_size()
        check_range("The number of steps", self.steps, 1, MAX_STEPS)
        check_range("CFG", self.cfg, MIN_CFG, MAX_CFG, "; 1 turns guidance off")
        check_range("The seed", self.seed, 0, MAX_SEED, ", or -1 for a random one")
        if self.sampler not in SAMPLERS or self.schedule not in SCHEDULES:
            message = f"The sampler {self.sampler} {self.schedule} is not known."
            raise LongbrushError("unknown_sampler", message, "Update Longbrush.")
        for label, text in (("prompt", self.prompt), ("negative prompt", self.negative)):
            if len(text) > MAX_PROMPT_CHARS:
                message = f"The {label} has {len(text):,} characters."
                raise LongbrushError("bad_prompt", message, f"Keep it to {MAX_PROMPT_CHARS:,}.")
            if re.search("[\0\ud800-\udfff]", text):
                message = f"The {label} holds bytes that are not text."
                raise LongbrushError("bad_prompt", message, "Type it again, or paste it as UTF-8.")

    def _check_size(self) -> None:
        step = family_named(self.model.family).size_step
        sides = (self.width, self.height)
        refusal = f"{self.model.name} cannot draw the size {self.width}x{self.height}"
        if min(sides) < MIN_SIDE or max(sides) > MAX_SIDE or self.pixels > MAX_PIXELS:
            limits = f"Keep each side from {MIN_SIDE} to {MAX_SIDE}, and the area to 4096x4096."
            raise LongbrushError("bad_size", f"{refusal}.", limits)
        if any(side % step for side in sides):
            nearest = "x".join(str(round(side / step) * step) for side in sides)
            message = f"{refusal}: width and height must be multiples of {step}."
            raise LongbrushError("bad_size", message, f"Try {nearest}.")

    @property
    def pixels(self) -> int:
        return self.width * self.height


def check_range(what: str, value: float, low: float, high: float, hint: str = "") -> None:
    if not low <= value <= high:
        remedy = f"Give a value from {low:,.0f} to {int(high):,}{hint}."
        raise LongbrushError("bad_value", f"{what} cannot be {value}.", remedy)
