"""Samplers and noise schedules by their A1111 names. `worker/engine` has the mathematics."""

import re
from typing import NamedTuple

from longbrush_agent.contract.errors import LongbrushError

SCHEDULES = {
    "Uniform": ("normal",),
    "Karras": ("ka", "k"),
    "Exponential": ("exp", "polyexponential"),
    "SGM Uniform": ("sgmuniform",),
    "Simple": (),
    "DDIM": ("ddim_uniform",),
    "Beta": (),
    "KL Optimal": (),
    "Align Your Steps": ("ays",),
}


class Sampler(NamedTuple):
    usual_schedule: str
    aliases: tuple[str, ...] = ()
    calls: int = 1  # network evaluations per step, as prompt schedules count them


SAMPLERS = {
    "Euler": Sampler("Uniform"),
    "Euler a": Sampler("Uniform", ("euler_ancestral",)),
    "Heun": Sampler("Uniform", calls=2),
    "LMS": Sampler("Uniform"),
    "DPM2": Sampler("Karras", ("dpm_2", "kdpm_2"), calls=2),
    "DPM2 a": Sampler("Karras", ("dpm_2_a", "dpm_2_ancestral", "kdpm_2_a"), calls=2),
    "DPM++ 2M": Sampler("Karras"),
    "DPM++ 2M SDE": Sampler("Exponential"),
    "DPM++ 2M SDE Heun": Sampler("Exponential"),
    "DPM++ 3M SDE": Sampler("Exponential"),
    "DPM++ SDE": Sampler("Karras", calls=2),
    "DPM++ 2S a": Sampler("Karras", ("dpmpp_2s_ancestral",), calls=2),
    "DDIM": Sampler("DDIM"),
    "PLMS": Sampler("DDIM", ("pndm",)),
    "UniPC": Sampler("Uniform", ("uni_pc", "uni_pc_bh2")),
    "LCM": Sampler("Uniform"),
}
# Samplers that Longbrush lacks, and the nearest that it has.
SUBSTITUTES = {
    "DPM fast": "DPM++ 2M",
    "DPM adaptive": "DPM++ 2M",
    "DPM ad": "DPM++ 2M",
    "Restart": "DPM++ 2M SDE",
    "DDIM CFG++": "DDIM",
}


class SamplerChoice(NamedTuple):
    sampler: str
    schedule: str
    warnings: tuple[str, ...] = ()


def _normalise(name: str) -> str:
    words = re.sub(r"[\s_-]+", " ", name.lower().replace("++", "pp")).strip()
    return words.removeprefix("k ").removesuffix(" gpu")


_SAMPLERS = {_normalise(a): name for name, each in SAMPLERS.items() for a in (name, *each.aliases)}
_SUBSTITUTES = {_normalise(name): nearest for name, nearest in SUBSTITUTES.items()}
_SCHEDULES = {_normalise(a): name for name, aliases in SCHEDULES.items() for a in (name, *aliases)}


def resolve_sampler(text: str, schedule: str | None = None, flow: bool = False) -> SamplerChoice:
    """Resolve a name such as `k_euler_a` or `Euler a Karras` to a sampler and a schedule.

    A flow model defaults to its own schedule, which is called Uniform."""
    words, warnings = _normalise(text).split(" "), []
    for cut in range(len(words), 0, -1):
        head, tail = _normalise(" ".join(words[:cut])), " ".join(words[cut:])
        if (head in _SAMPLERS or head in _SUBSTITUTES) and (not tail or tail in _SCHEDULES):
            break
    else:
        remedy = f"Choose one of {', '.join(SAMPLERS)}."
        raise LongbrushError("unknown_sampler", f"There is no sampler called {text!r}.", remedy)
    sampler = _SAMPLERS.get(head) or _SUBSTITUTES[head]
    if head in _SUBSTITUTES:
        warnings.append(f"Longbrush has no {text} sampler, so {sampler} takes its place.")
    chosen = _SCHEDULES.get(tail) or ("Uniform" if flow else SAMPLERS[sampler].usual_schedule)
    if schedule and _normalise(schedule) != "automatic":
        if not (given := _SCHEDULES.get(_normalise(schedule))):
            message = f"There is no schedule called {schedule!r}."
            remedy = f"Choose one of {', '.join(SCHEDULES)}."
            raise LongbrushError("unknown_sampler", message, remedy)
        if tail and chosen != given:
            warnings.append(f"The schedule {schedule} is used, and not the one in the name {text}.")
        chosen = given
    if flow and chosen == "Align Your Steps":
        message = "Align Your Steps has no table for this family, so Uniform takes its place."
        warnings.append(message)
        chosen = "Uniform"
    return SamplerChoice(sampler, chosen, tuple(warnings))
