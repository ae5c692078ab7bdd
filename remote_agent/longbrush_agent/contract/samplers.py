"""Samplers and noise schedules by their A1111 names. `worker/engine` has the mathematics."""

import re

import msgspec

from longbrush_agent.contract.errors import LongbrushError

SCHEDULES = ("Uniform", "Karras", "Exponential")


class Sampler(msgspec.Struct, frozen=True):
    name: str
    usual_schedule: str
    aliases: tuple[str, ...]


SAMPLERS = {
    sampler.name: sampler
    for sampler in (
        Sampler("Euler", "Uniform", ("k_euler",)),
        Sampler("Euler a", "Uniform", ("k_euler_a", "k_euler_ancestral", "euler_ancestral")),
        Sampler("Heun", "Uniform", ("k_heun",)),
        Sampler("DPM++ 2M", "Karras", ("k_dpmpp_2m", "dpmpp_2m")),
        Sampler("DPM++ 2M SDE", "Exponential", ("k_dpmpp_2m_sde", "dpmpp_2m_sde")),
    )
}


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.lower()).strip()


_BY_KEY = {_key(name): s for s in SAMPLERS.values() for name in (s.name, *s.aliases)}


def resolve_sampler(text: str) -> tuple[str, str]:
    """The sampler and schedule that a name such as `k_euler_a` or `Euler a Karras` means."""
    key, schedule = _key(text), None
    for label in SCHEDULES:
        if key.endswith(" " + label.lower()):
            key, schedule = key[: -len(label) - 1], label
    if key not in _BY_KEY:
        raise LongbrushError(
            "unknown_sampler",
            f"There is no sampler called {text!r}.",
            f"Choose one of {', '.join(SAMPLERS)}, and add {' or '.join(SCHEDULES)} if you like.",
        )
    return _BY_KEY[key].name, schedule or _BY_KEY[key].usual_schedule
