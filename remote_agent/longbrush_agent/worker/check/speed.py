"""Times the engine beside stock diffusers, on the same weights, uncompiled and compiled."""

import io
import os
import time
from typing import NamedTuple

import torch
from msgspec.structs import replace
from PIL import Image

from longbrush_agent.contract.bench import PeerTimed
from longbrush_agent.contract.check import PART_LIMIT_S, CheckResult
from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.plan import Job
from longbrush_agent.contract.recipe import Speed
from longbrush_agent.worker.bench.bench_files import BenchFiles
from longbrush_agent.worker.bench.stock import time_stock
from longbrush_agent.worker.check.context import CheckContext, difference, draw
from longbrush_agent.worker.check.reporter import SkippedError
from longbrush_agent.worker.check.verdicts import report_verdicts
from longbrush_agent.worker.device import Hardware
from longbrush_agent.worker.engine.engine import Engine

TARGETS: dict[str, dict[Speed, float]] = {
    "sd15": {"exact": 2.5, "fast": 2.5},
    "sdxl": {"exact": 1.4, "fast": 2.5},
    "flux1": {"exact": 1.4, "fast": 2.5},
}
COUNTS, TINY_COUNT = {"sd15": 16, "sdxl": 4, "flux1": 2}, 2
LATEST_COMPILE_S = PART_LIMIT_S * 0.6  # into the part; a later start might not end in time


class _SpeedCase(NamedTuple):
    """One configuration to time. Those drawn `singly` have no target."""

    speed: Speed
    compiles: bool = False
    singly: bool = False

    @property
    def name(self) -> str:
        how = ", compiled" if self.compiles else ", one at a time" if self.singly else ""
        return f"Longbrush, {self.speed}{how}"


def check_speed(context: CheckContext, family: str) -> None:
    started_at, reporter, stock = time.monotonic(), context.reporter, None
    job = context.standard_job(family, TINY_COUNT if context.is_tiny else COUNTS[family])
    # Stock goes first, before the engine has set any of PyTorch's global switches.
    with reporter.step("Stock diffusers"):
        stock = _time_stock(context, job)
    uncompiled = [_SpeedCase("exact"), _SpeedCase("fast")]
    if not family_named(family).flow:  # a UNet's single pictures are replayed as CUDA graphs
        uncompiled.append(_SpeedCase("exact", singly=True))
    compiled = [_SpeedCase("exact", compiles=True), _SpeedCase("fast", compiles=True)]
    for cases in (uncompiled, compiled):
        os.environ["LONGBRUSH_COMPILE"] = "1" if cases[0].compiles else "0"
        engine = Engine(Hardware.open(str(context.hardware.device)))
        for case in cases:
            with reporter.step(case.name):
                if case.compiles and not context.hardware.can_compile:
                    raise SkippedError("Compiling needs an NVIDIA GPU, Triton and a C compiler.")
                if case.compiles and time.monotonic() - started_at > LATEST_COMPILE_S:
                    raise SkippedError("Too little of the part's time was left.")
                earlier = len(engine.tuner.verdicts())
                reporter.send(_time_ours(context, engine, job, case, stock))
                report_verdicts(reporter, case.name, engine.tuner.verdicts()[earlier:])
        engine.unload()


def _time_stock(context: CheckContext, job: Job) -> PeerTimed:
    folder, recipe = context.folder / "models" / "stock", job.plan.recipe
    files = BenchFiles(folder, folder.joinpath).lay_out(job, folder)
    timed = time_stock(job, files, context.reporter.say)
    figures = {"seconds_per_picture": timed.seconds_per_picture, "peak_bytes": timed.peak_bytes}
    detail = (
        f"{timed.seconds_per_picture:.3g} s a picture, over {job.plan.count} of "
        f"{recipe.width}×{recipe.height} with {recipe.steps} steps and a LoRA; "
        f"{format_size(timed.peak_bytes)} at the peak."
    )
    context.reporter.send(CheckResult("Stock diffusers", "passed", detail, figures))
    return timed


def _time_ours(
    context: CheckContext, engine: Engine, job: Job, case: _SpeedCase, stock: PeerTimed | None
) -> CheckResult:
    """Time the second of two runs, since the first loads, checks speed-ups and compiles."""
    hardware, count = context.hardware, 1 if case.singly else job.plan.count
    recipes = [replace(job.recipe_at(index), speed=case.speed) for index in range(count)]
    hardware.release_memory()
    if hardware.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(hardware.device)
    first = draw(engine, recipes, job.manifests)
    drawn = draw(engine, recipes, job.manifests)
    seconds, start_up_s = drawn.seconds / count, max(0, first.seconds - drawn.seconds)
    figures = {
        "seconds_per_picture": seconds,
        "start_up_seconds": start_up_s,
        "peak_bytes": hardware.peak_bytes(),
    }
    facts, is_short = [f"{seconds:.3g} s a picture"], False
    if stock:
        figures["speedup"] = speedup = stock.seconds_per_picture / seconds
        figures["difference"] = difference(drawn.first, Image.open(io.BytesIO(stock.picture)))
        facts.append(f"{speedup:.2f} times stock's speed")
        if not context.is_tiny and not case.singly:
            figures["target"] = target = TARGETS[job.plan.recipe.model.family][case.speed]
            facts[-1] += f", against a target of {target}"
            is_short = speedup < target
        facts.append(f"{figures['difference']:.2f} of 255 from its picture")
    facts += [f"{start_up_s:.0f} s to start", f"{format_size(figures['peak_bytes'])} at the peak."]
    detail = " ".join(["; ".join(facts), *drawn.warnings])
    return CheckResult(case.name, "missed" if is_short else "passed", detail, figures)
