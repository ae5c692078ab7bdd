"""Estimates of a training run's memory, and the batch split that fits a device.

The figures are calculated from parameter counts, and have not been measured on a GPU. A worker
that still runs out of memory splits its batch further.
"""

from typing import NamedTuple

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.protocol import Device
from longbrush_agent.contract.training import METHODS, ParameterCounts, TrainingSettings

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


class BatchFit(NamedTuple):
    """The micro-batch size (`at_once`), and whether to use gradient checkpointing."""

    at_once: int
    checkpointing: bool


def reference_device(name: str) -> Device:
    return Device("cuda:0", name, int(CARDS[name] * 1.05e9))  # what a driver reports for it


def needed_bytes(
    heft: ParameterCounts, settings: TrainingSettings, fit: BatchFit, device: Device
) -> float:
    billions, is_cpu = heft.network / 1e9, device.kind == "cpu"
    width = 4 if is_cpu else 2
    trained: float = _trained_parameters(heft, settings)
    if not settings.is_lora:
        weights = trained * (LEARNING_BYTES if is_cpu else LEARNING_BYTES + 1)
    else:
        is_8bit = not is_cpu and heft.network * 2 > device.memory_bytes * DENSE_SHARE
        lora_bytes = LORA_SHARE * settings.rank * LEARNING_BYTES
        weights = trained * ((1 if is_8bit else width) + lora_bytes)
    each_pixel = 1000 + 250 * billions if fit.checkpointing else max(9000, 4500 * billions)
    working = each_pixel * width / 2 * settings.resolution**2 * fit.at_once
    loading = (heft.network + heft.text) * width if is_cpu else 0
    return OVERHEAD_BYTES + max(loading, weights + working)


def _trained_parameters(heft: ParameterCounts, settings: TrainingSettings) -> int:
    return heft.network + heft.text if settings.text_encoder else heft.network


def state_bytes(heft: ParameterCounts, settings: TrainingSettings) -> float:
    share = LORA_SHARE * settings.rank if settings.is_lora else 1
    return _trained_parameters(heft, settings) * share * (LEARNING_BYTES - 4)


def disk_bytes(heft: ParameterCounts, settings: TrainingSettings) -> float:
    """Estimate the disk space for a saved state, its replacement, and one checkpoint."""
    state = state_bytes(heft, settings)
    return 2 * state + (state / 6 if settings.is_lora else 2 * (heft.network + heft.text))


def smaller_fit(fit: BatchFit, settings: TrainingSettings) -> BatchFit | None:
    """Return the next setting that uses less memory, or None. Splitting the batch comes first,
    because gradient checkpointing adds a third more work."""
    if fit.at_once > 1:
        return fit._replace(at_once=(fit.at_once + 1) // 2)
    may_checkpoint = not fit.checkpointing and settings.checkpointing is None
    return BatchFit(settings.batch, True) if may_checkpoint else None


def choose_fit(
    heft: ParameterCounts, settings: TrainingSettings, device: Device
) -> BatchFit | None:
    fit: BatchFit | None = BatchFit(settings.batch, bool(settings.checkpointing))
    while fit and needed_bytes(heft, settings, fit, device) > device.memory_bytes:
        fit = smaller_fit(fit, settings)
    return fit


def smallest_card(
    heft: ParameterCounts, settings: TrainingSettings, above_bytes: float = 0
) -> str | None:
    larger = (name for name in CARDS if reference_device(name).memory_bytes > above_bytes * 1.1)
    fitting = (name for name in larger if choose_fit(heft, settings, reference_device(name)))
    return next(fitting, None)


def does_not_fit_error(
    heft: ParameterCounts, settings: TrainingSettings, device: Device
) -> LongbrushError:
    message = (
        f"{METHODS[settings.method]} training at {settings.resolution} pixels does not fit the "
        f"{device.memory_bytes / 2**30:.0f} GB of {device.name}."
    )
    name = smallest_card(heft, settings, device.memory_bytes if device.kind == "cuda" else 0)
    smaller = "lower the resolution" if settings.is_lora else "train a LoRA"
    remedy = f"No single GPU would do: {smaller}."
    if name:
        remedy = f"It takes a GPU with {CARDS[name]} GB, such as the {name}; or {smaller}."
    return LongbrushError("does_not_fit", message, remedy)
