"""The memory that a training run needs, and how to run it in what there is.

The figures are counted from the networks' sizes, and have not been measured on a GPU. A worker
that runs out all the same splits its batch further.
"""

from typing import NamedTuple

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.protocol import Device
from longbrush_agent.contract.training import METHODS, Heft, Settings

OVERHEAD_BYTES = 0.8e9
LORA_SHARE = 1e-3  # of a network's weights, for each unit of rank
LEARNING_BYTES = 16  # a weight, its gradient and two moments, in fp32
DENSE_SHARE = 0.8  # of a GPU's memory: a larger network is held in 8 bits
CARDS = {
    "RTX 3060": 12,
    "RTX A4000": 16,
    "RTX 4090": 24,
    "RTX 5090": 32,
    "RTX A6000": 48,
    "H100": 80,
    "H200": 141,
}


class Fit(NamedTuple):
    """`at_once` pictures go through the network together, and their gradients are added up."""

    at_once: int
    checkpointing: bool


def card(name: str) -> Device:
    return Device("cuda:0", name, int(CARDS[name] * 1.05e9))  # what a driver reports for it


def needed_bytes(heft: Heft, settings: Settings, fit: Fit, device: Device) -> float:
    billions, is_cpu = heft.network / 1e9, device.kind == "cpu"
    width = 4 if is_cpu else 2
    taught: float = heft.network + heft.text * settings.text_encoder
    if not settings.is_lora:
        weights = taught * (LEARNING_BYTES + (not is_cpu))
    else:
        is_squeezed = not is_cpu and heft.network * 2 > device.memory_bytes * DENSE_SHARE
        weights = taught * (
            (1 if is_squeezed else width) + LORA_SHARE * settings.rank * LEARNING_BYTES
        )
    each_pixel = 1000 + 250 * billions if fit.checkpointing else max(9000, 4500 * billions)
    working = each_pixel * width / 2 * settings.resolution**2 * fit.at_once
    loading = (heft.network + heft.text) * width if is_cpu else 0
    return OVERHEAD_BYTES + max(loading, weights + working)


def state_bytes(heft: Heft, settings: Settings) -> float:
    taught = heft.network + heft.text * settings.text_encoder
    return taught * (LORA_SHARE * settings.rank if settings.is_lora else 1) * (LEARNING_BYTES - 4)


def disk_bytes(heft: Heft, settings: Settings) -> float:
    """A state, the one that is replacing it, and a checkpoint."""
    state = state_bytes(heft, settings)
    return 2 * state + (state / 6 if settings.is_lora else 2 * (heft.network + heft.text))


def leaner(fit: Fit, settings: Settings) -> Fit | None:
    """Splitting a batch costs less time than checkpointing, which does a third more work."""
    if fit.at_once > 1:
        return fit._replace(at_once=(fit.at_once + 1) // 2)
    return (
        Fit(settings.batch, True)
        if not fit.checkpointing and settings.checkpointing is None
        else None
    )


def fit_in(heft: Heft, settings: Settings, device: Device) -> Fit | None:
    fit: Fit | None = Fit(settings.batch, bool(settings.checkpointing))
    while fit and needed_bytes(heft, settings, fit, device) > device.memory_bytes:
        fit = leaner(fit, settings)
    return fit


def smallest_card(heft: Heft, settings: Settings, above_bytes: float = 0) -> str | None:
    larger = (name for name in CARDS if card(name).memory_bytes > above_bytes * 1.1)
    return next((name for name in larger if fit_in(heft, settings, card(name))), None)


def too_large(heft: Heft, settings: Settings, device: Device) -> LongbrushError:
    message = (
        f"{METHODS[settings.method]} training at {settings.resolution} pixels does not fit the "
        f"{device.memory_bytes / 2**30:.0f} GB of {device.name}."
    )
    name = smallest_card(heft, settings, device.memory_bytes * (device.kind == "cuda"))
    smaller = "lower the resolution" if settings.is_lora else "train a LoRA"
    remedy = (
        f"It takes a card with {CARDS[name]} GB, such as the {name}; or {smaller}." if name else ""
    )
    return LongbrushError("does_not_fit", message, remedy or f"No single card would do: {smaller}.")
