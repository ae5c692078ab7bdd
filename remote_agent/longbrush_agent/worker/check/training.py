"""Trains a LoRA on SD 1.5 for a few steps, as a worker does, up to its file and its sample."""

import queue
import time
from pathlib import Path
from typing import cast

from msgspec.structs import replace
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from longbrush_agent.contract import tasks, training
from longbrush_agent.contract.check import CheckResult
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.plan import MAIN, Job, TrainPlan
from longbrush_agent.contract.protocol import Progress
from longbrush_agent.contract.usage import DeviceUsage
from longbrush_agent.worker.check.context import CheckContext, manifest_of
from longbrush_agent.worker.engine.engine import Engine
from longbrush_agent.worker.runtime.output_writer import OutputWriter
from longbrush_agent.worker.runtime.pipe import DaemonPipe
from longbrush_agent.worker.runtime.progress import ProgressSender
from longbrush_agent.worker.runtime.training_task import TrainingTask

STEPS, TINY_STEPS, LEARNING_RATE = 40, 4, 1e-4
COLOURS = ("red", "green", "blue", "yellow")


class _DaemonStandIn(ProgressSender):
    """A stand-in for the daemon, which keeps the messages and notes when each step begins."""

    def __init__(self) -> None:
        self.messages: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.step_times: list[float] = []
        self.send = self.messages.put

    def show(self, progress: Progress, preview: Tensor | None) -> None:
        if progress.stage == training.TRAINING:
            self.step_times.append(time.perf_counter())

    def give_way(self) -> None:
        pass

    def is_aborted(self, number: int) -> bool:
        return False


def check_training(context: CheckContext) -> None:
    folder, hardware, listener = context.folder / "training", context.hardware, _DaemonStandIn()
    job = _training_job(context, folder)
    task = tasks.Task(0, job, tuple(range(job.plan.count)), str(folder), str(folder / "run"))
    writer = OutputWriter(hardware.describe().name, listener.send, listener.is_aborted)
    context.reporter.say("Training")
    pipe = cast(DaemonPipe, listener)
    TrainingTask(task, hardware, Engine(hardware), pipe, writer, listener).run()
    writer.end(task, None, DeviceUsage())
    while not isinstance(message := listener.messages.get(), tasks.TaskEnded):
        if isinstance(message, tasks.WriteStalled):
            raise LongbrushError.of(message.problem)
    if message.problem:
        raise LongbrushError.of(message.problem)
    (lora,) = folder.glob("*.safetensors")
    ups = [tensor for name, tensor in load_file(lora).items() if "lora_up" in name]
    learnt = sum(bool(tensor.any()) for tensor in ups)  # they all start at zero
    _, *times = listener.step_times  # the first step also chooses its kernels
    step_s = (times[-1] - times[0]) / (len(times) - 1)
    detail = (
        f"{step_s:.3g} s a step at {job.plan.recipe.width} pixels; {learnt} of {len(ups)} layers "
        f"learnt, and the file drew its sample; {format_size(hardware.peak_bytes())} at the peak."
    )
    figures = {"seconds_per_step": step_s, "peak_bytes": hardware.peak_bytes(), "layers": learnt}
    context.reporter.send(CheckResult("LoRA", "passed" if learnt else "failed", detail, figures))


def _training_job(context: CheckContext, folder: Path) -> Job:
    job, networks = context.standard_job("sd15", 1), context.networks("sd15")
    recipe = replace(job.plan.recipe, loras=())
    size, manifests, examples = (recipe.width, recipe.height), [job.manifests[0]], []
    for colour in COLOURS:
        (folder / colour).mkdir(parents=True)
        Image.new("RGB", size, colour).save(folder / colour / f"{MAIN}.png")
        manifests.append(manifest_of(folder / colour))
        examples.append(training.TrainingExample(manifests[-1].sha256, size, colour))
    steps = TINY_STEPS if context.is_tiny else STEPS
    settings = training.TrainingSettings("lora", recipe.width, steps, LEARNING_RATE, checkpoints=1)
    unet, encoder = networks["unet"], networks["text_encoder"]
    heft = training.ParameterCounts(unet.num_parameters(), encoder.num_parameters())
    plan = TrainPlan(recipe, "check", "", settings, heft, tuple(examples), COLOURS[:1])
    return replace(job, plan=plan, manifests=tuple(manifests))
