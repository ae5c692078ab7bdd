"""Estimates a training run's time and cost. The figures have not been checked on a GPU."""

from collections.abc import Sequence

from longbrush.core.clouds.workloads import WORKLOADS, GpuSpec, card_name, card_of, workload_key
from longbrush.core.jobs.costing import CostEstimate, host_estimate
from longbrush.core.renting.search import lowest_price
from longbrush.core.studio import Studio
from longbrush.core.training.config import RunConfig
from longbrush_agent.contract.protocol import Device
from longbrush_agent.contract.training_memory import choose_fit, reference_device, smallest_card

A_CPU = GpuSpec(tflops=0.15, bandwidth_gbs=40)
LEAST_STEP_S, LOADED_BYTES_S, START_S = 0.06, 500e6, 10
WORTH_RENTING_BYTES = 20e9


def device_of(studio: Studio, host: str, devices: Sequence[Device]) -> Device | None:
    """Return the host's smallest device, or the rented offer's GPU if none has been reported."""
    if not devices and (label := studio.hosts.get(host).rental):
        offer = studio.clouds.rental_store.get(label).offer
        return Device("cuda:0", offer.gpu, int(offer.vram_gb * 1.05e9))
    return min(devices, key=lambda device: device.memory_bytes, default=None)


def estimate_run(
    studio: Studio, outline: RunConfig, samples: int, host: str, device: Device | None
) -> list[CostEstimate]:
    """Estimate a run on the host, and on a rental if the host lacks a GPU that the model needs."""
    is_slow = (device is None or device.kind != "cuda") and outline.heft.network > 1e8
    rented = estimate_on_rental(studio, outline, samples) if is_slow else None
    return [_on_host(studio, outline, samples, host, device), *filter(None, [rented])]


def _on_host(
    studio: Studio, outline: RunConfig, samples: int, host: str, device: Device | None
) -> CostEstimate:
    seconds = _seconds(outline, samples, device) if device else None
    is_cpu = device and device.kind == "cpu"
    basis = "A rough guess for a CPU." if is_cpu else "From its GPU's figures."
    if not seconds:
        basis = "Its speed shows once it runs." if device else "It is not connected."
    return host_estimate(studio, host, seconds, basis)


def estimate_on_rental(studio: Studio, outline: RunConfig, samples: int) -> CostEstimate | None:
    """Estimate a run on the smallest commonly rented card, at the lowest price last seen."""
    name = smallest_card(outline.heft, outline.settings, WORTH_RENTING_BYTES)
    if name is None or not (seconds := _seconds(outline, samples, reference_device(name))):
        return None
    price = lowest_price(studio, card_name(name))
    basis = "At the lowest price last seen." if price else "Add GPU… shows today's prices."
    return CostEstimate(f"A rented {name}", seconds, price and price * seconds / 3600, basis)


def _seconds(outline: RunConfig, samples: int, device: Device) -> float | None:
    settings, heft, model = outline.settings, outline.heft, outline.model
    figures = A_CPU if device.kind == "cpu" else card_of(device.name)
    if figures is None or (fit := choose_fit(heft, settings, device)) is None:
        return None
    usual = WORKLOADS[workload_key(model.family.name)]
    billions = min(model.family.training.billions.values()) if model.family.training else 1
    scale = heft.network / 1e9 / billions * (settings.resolution / usual.side) ** 2
    passes = 2 + fit.checkpointing + (not settings.is_lora)  # the last for the weights' gradients
    shown = settings.batch * settings.accumulation * (1 + bool(outline.priors))
    picture_s = usual.training_step().seconds(figures, usual.ample_gb, fit.at_once) * passes / 3
    step_s = max(LEAST_STEP_S, picture_s * scale * shown * (1 + 0.2 * settings.text_encoder))
    drawn = outline.priors + samples * len(settings.checkpoint_steps)
    usual_s = usual.seconds(figures, usual.ample_gb)
    drawing_s = drawn * usual_s * scale * model.preset.steps / usual.steps
    loading_s = 2 * len(settings.checkpoint_steps) * 2 * (heft.network + heft.text) / LOADED_BYTES_S
    return START_S + settings.steps * step_s + drawing_s + loading_s
