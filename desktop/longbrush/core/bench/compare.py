"""Turns a benchmark's raw times into speed-ups, utilisation and pictures per dollar."""

import io
import statistics
from typing import NamedTuple

from msgspec.structs import replace
from PIL import Image, ImageChops, ImageStat

from longbrush.core.bench.results import EngineTiming, Measurement
from longbrush_agent.contract.bench import PeerTimed
from longbrush_agent.contract.errors import printable
from longbrush_agent.contract.plan import Plan
from longbrush_agent.contract.recipe import Speed
from longbrush_agent.contract.usage import DeviceUsage


class TimedRun(NamedTuple):
    seconds_per_picture: float
    usage: DeviceUsage
    picture: bytes


def compare(
    plan: Plan,
    ours: dict[Speed, TimedRun],
    stock: PeerTimed | None,
    comfyui: PeerTimed | None,
    names: tuple[str, ...],
    devices: int,
    dollars_per_hour: float | None,
) -> Measurement:
    def rated(timing: EngineTiming, used: int) -> EngineTiming:
        device_s = timing.seconds_per_picture * used
        if stock:
            timing = replace(timing, speedup=stock.seconds_per_picture / device_s)
            if stock.picture_flop and stock.matrix_flops and timing.engine != "fast":
                share = stock.picture_flop / device_s / stock.matrix_flops
                timing = replace(timing, matrix_peak_share=share)
        if dollars_per_hour:
            per_dollar = 3600 * devices / device_s / dollars_per_hour
            timing = replace(timing, pictures_per_dollar=per_dollar)
        return timing

    timings = []
    for speed, drawn in ours.items():
        timing = EngineTiming(
            speed,
            f"Longbrush, {speed}",
            drawn.seconds_per_picture,
            busy_share=drawn.usage.busy_share,
            peak_bytes=drawn.usage.peak_bytes,
            difference=_difference(drawn.picture, stock.picture) if stock else None,
        )
        timings.append(rated(timing, devices))
    peers = ("stock", "Stock diffusers", stock), ("comfyui", "ComfyUI", comfyui)
    for engine, name, peer in peers:
        if peer:
            label = f"{name} {printable(peer.version[:20])}"
            seconds = peer.seconds_per_picture
            timing = EngineTiming(engine, label, seconds, peak_bytes=peer.peak_bytes)
            timings.append(rated(timing, 1))
    recipe = plan.recipe
    return Measurement(
        recipe.model.name,
        recipe.model.family,
        recipe.width,
        recipe.height,
        recipe.steps,
        recipe.cfg,
        recipe.sampler,
        recipe.loras[0].weight if recipe.loras else None,
        plan.count,
        names,
        stock.matrix_flops if stock else None,
        tuple(timings),
    )


def _difference(ours: bytes, theirs: bytes) -> float | None:
    try:
        first, second = (Image.open(io.BytesIO(each), formats=["PNG"]) for each in (ours, theirs))
        if first.size != second.size:
            return None
        change = ImageChops.difference(first.convert("RGB"), second.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
    return statistics.fmean(ImageStat.Stat(change).mean)
