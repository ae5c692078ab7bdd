"""One task of a training run: from the last saved state to the next checkpoint, and its samples.

The trainer and the engine never hold a model at the same time. Every task therefore resumes, just
as one does after a crash, and every sample comes from the very file that the user gets.
"""

import contextlib
import dataclasses
import functools
import io
import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from msgspec.structs import replace

from longbrush_agent.contract import tasks, training, training_memory
from longbrush_agent.contract.backoff import Backoff
from longbrush_agent.contract.errors import ErrorCode, LongbrushError, disk_problem
from longbrush_agent.contract.files import (
    PARTIAL_SUFFIX,
    format_size,
    rename_durably,
    write_durably,
)
from longbrush_agent.contract.media import WEIGHTS
from longbrush_agent.contract.picture import OutboxName
from longbrush_agent.contract.plan import MAIN, Manifest, ModelFile
from longbrush_agent.contract.probe.folder import weights_form
from longbrush_agent.contract.protocol import Progress
from longbrush_agent.contract.training import SavedState, TrainingExample, TrainingProgress
from longbrush_agent.worker.device import Hardware, is_out_of_memory
from longbrush_agent.worker.engine.engine import Engine
from longbrush_agent.worker.engine.events import StepEvent
from longbrush_agent.worker.engine.pipeline import encoders_of, load_model
from longbrush_agent.worker.loading.component_loader import ResidentModels, path_of
from longbrush_agent.worker.runtime.output_writer import RETRY_S, OutputWriter
from longbrush_agent.worker.runtime.pipe import AbortedError, DaemonPipe
from longbrush_agent.worker.runtime.progress import ProgressSender
from longbrush_agent.worker.training.cache import TrainingCache
from longbrush_agent.worker.training.export import export
from longbrush_agent.worker.training.trainable_params import TrainableParams
from longbrush_agent.worker.training.trainer import Trainer, diverged
from longbrush_agent.worker.training.writer import WrittenFile

T = TypeVar("T")
REPORT_S = 1
SAVE_S, SAVING_SHARE = 120, 0.05  # between saves, and the most of the time that they may take
PRIORS_AT_ONCE = 16
log = logging.getLogger(__name__)


class TrainingTask:
    def __init__(
        self,
        task: tasks.Task,
        hardware: Hardware,
        engine: Engine,
        pipe: DaemonPipe,
        darkroom: OutputWriter,
        progress: ProgressSender,
    ) -> None:
        assert task.job.training
        self._task, self._plan, self._settings = task, task.job.training, task.job.training.settings
        self._hardware, self._engine = hardware, engine
        self._pipe, self._writer, self._progress = pipe, darkroom, progress
        self._folder, self._stop_step = Path(task.folder), self._plan.step_of(task.indices[0])
        self._files = {each.sha256: each for each in task.job.manifests}
        self._cache = TrainingCache(self._folder / "cache", hardware.device)
        self._warnings: list[str] = []
        self._saved: SavedState | None = None
        self._step_s, self._save_at = 0.0, time.monotonic() + SAVE_S

    def run(self) -> None:
        try:
            file = self._train()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise self._does_not_fit() from None
        self._hardware.release_memory()
        try:
            self._draw_samples(file)
        except LongbrushError as error:
            if error.code == ErrorCode.NAN:
                raise diverged(self._stop_step, "Its samples") from None
            self._deliver_checkpoint(file)  # the checkpoint is still valid
            raise
        self._deliver_checkpoint(file)

    def _does_not_fit(self) -> LongbrushError:
        device = self._hardware.describe()
        return training_memory.does_not_fit_error(self._plan.heft, self._settings, device)

    def _deliver_checkpoint(self, file: WrittenFile) -> None:
        if self._plan.is_weights(index := self._task.indices[-1]):
            name = OutboxName(self._task.job.id, index, file.sha256, WEIGHTS)
            self._writer.add_file(self._task, file.path, name, tuple(self._warnings))

    def _check_disk_space(self) -> None:
        held = sum(path.stat().st_size for path in self._folder.glob("*.state"))
        needed = training_memory.disk_bytes(self._plan.heft, self._settings) - held
        if needed > (free := shutil.disk_usage(self._folder).free):
            sizes = (
                f"{format_size(needed)} more of the machine's disk, which has {format_size(free)}"
            )
            remedy = "Free some space and continue, or continue on a machine with a larger disk."
            raise LongbrushError("no_room", f"The run needs {sizes} free.", remedy)

    def _train(self) -> WrittenFile:
        plan, device = self._plan, self._hardware.describe()
        if (fit := training_memory.choose_fit(plan.heft, self._settings, device)) is None:
            raise self._does_not_fit()
        self._retry_write(lambda: self._folder.mkdir(parents=True, exist_ok=True))
        self._check_disk_space()
        trainer = self._prepare()
        trainer.set_fit(fit)
        self._resume(trainer)
        with contextlib.suppress(AbortedError):
            self._train_to_checkpoint(trainer)
        self._save(trainer)
        self._announce("Saving a checkpoint")
        # Named by step, since the output writer may not have moved the previous checkpoint yet.
        path = self._folder / f"{self._stop_step}.safetensors"
        try:
            return self._retry_write(lambda: export(trainer.params, plan, self._stop_step, path))
        except OverflowError as error:
            raise diverged(self._stop_step, "Its weights") from error

    def _prepare(self) -> Trainer:
        plan, recipe, cache = self._plan, self._plan.recipe, self._cache
        priors, pictures = self._class_pictures()
        pictures |= {it.picture: path_of(self._files[it.picture].files[0]) for it in plan.examples}
        self._announce("Loading the model")
        self._engine.unload()
        own, encoders = self._files[recipe.model.sha256], encoders_of(recipe, self._files)
        hardware = dataclasses.replace(self._hardware, product_kinds=())  # they have no gradients
        dense = not self._settings.is_lora
        model = load_model(recipe.model, own, hardware, encoders, ResidentModels(), dense)
        if model.is_inpainting:
            message = f"{recipe.model.name} is an inpainting model, which cannot be trained."
            remedy = "Train on the model that it was made from."
            raise LongbrushError("unsupported", message, remedy)
        # A whole model's file takes its VAE from this copy, and bf16 would round that.
        vae, dtype = recipe.vae, None if self._settings.is_lora else torch.float32
        model.load_vae((f"The VAE {vae.name}", self._files[vae.sha256]) if vae else None, dtype)
        self._warnings += [*model.warnings, *model.parts.warnings]
        on_each = functools.partial(self._announce, "Encoding pictures")
        self._retry_write(lambda: cache.add_pictures(model, pictures, on_each))
        if not self._settings.text_encoder:
            captions = [each.caption for each in (*plan.examples, *priors)]
            on_each = functools.partial(self._announce, "Encoding captions")
            self._warnings += self._retry_write(lambda: cache.add_texts(model, captions, on_each))
        if self._settings.is_lora and not self._settings.text_encoder:  # no longer needed
            for encoder in model.text_encoders.values():
                encoder.to("meta")
        self._hardware.release_memory()
        return Trainer(TrainableParams(model, self._settings), plan, priors, cache)

    def _class_pictures(self) -> tuple[list[TrainingExample], dict[str, Path]]:
        """Draw DreamBooth's prior-preservation pictures with the untrained model, if missing."""
        plan, side = self._plan, self._settings.resolution
        size = side, side
        priors = [TrainingExample(f"class-{n}", size, it) for n, it in enumerate(plan.priors)]
        paths = {each.picture: self._folder / f"{each.picture}.png" for each in priors}
        lacking = [number for number, it in enumerate(priors) if not paths[it.picture].exists()]
        done = len(priors) - len(lacking)

        def watch(event: StepEvent) -> None:
            self._announce("Drawing class pictures", done, len(priors))

        for start in range(0, len(lacking), PRIORS_AT_ONCE):
            numbers = lacking[start : start + PRIORS_AT_ONCE]
            base = replace(plan.recipe, width=side, height=side)
            prompts = {number: training.as_prompt(plan.priors[number]) for number in numbers}
            recipes = [replace(base, prompt=it, seed=base.seed + n) for n, it in prompts.items()]
            for drawing in self._engine.draw(recipes, self._files.values(), watch):
                done += 1
                drawing.picture.save(file := io.BytesIO(), "PNG", compress_level=1)
                path = paths[priors[numbers[drawing.position]].picture]
                self._retry_write(functools.partial(write_durably, path, file.getvalue()))
        return priors, paths

    def _resume(self, trainer: Trainer) -> None:
        """Restore the latest state at or before this checkpoint. With none, start from step 0."""
        states = {each: self._folder / each.name for each in training.states_in(self._folder)}
        if brought := self._plan.resume:
            file = next(it for it in self._task.job.files if it.path == training.STATE_PATH)
            states.setdefault(brought, path_of(file))
        if usable := [each for each in states if each.step <= self._stop_step]:
            self._saved = max(usable, key=lambda each: each.step)
            log.info("%s: resuming at step %d", self._plan.name, self._saved.step)
            trainer.restore(states[self._saved])

    def _train_to_checkpoint(self, trainer: Trainer) -> None:
        reported_at, reported_step = time.monotonic(), trainer.step
        self._report(trainer)
        while trainer.step < self._stop_step:
            self._announce(training.TRAINING, trainer.step, self._settings.steps)
            self._take_step(trainer)
            if (now := time.monotonic()) - reported_at >= REPORT_S:
                self._step_s = (now - reported_at) / (trainer.step - reported_step)
                (self._save if now >= self._save_at else self._report)(trainer)
                reported_at, reported_step = time.monotonic(), trainer.step

    def _take_step(self, trainer: Trainer) -> None:
        while True:
            try:
                return trainer.take_step()
            except LongbrushError:
                self._report(trainer)
                raise
            except (RuntimeError, MemoryError) as error:
                fit = training_memory.smaller_fit(trainer.fit, self._settings)
                if not (is_out_of_memory(error) and fit):
                    raise
            trainer.set_fit(fit)
            self._hardware.release_memory()

    def _save(self, trainer: Trainer) -> None:
        if trainer.step != (self._saved.step if self._saved else 0):
            began_at = time.monotonic()
            file = self._retry_write(lambda: trainer.save(self._folder / f"state{PARTIAL_SUFFIX}"))
            self._saved = SavedState(trainer.step, file.sha256, file.size)
            rename_durably(file.path, self._folder / self._saved.name)
            for old in set(training.states_in(self._folder)) - {self._saved}:
                with contextlib.suppress(OSError):  # on Windows, one that is being fetched
                    (self._folder / old.name).unlink()
            now = time.monotonic()
            self._save_at = now + max(SAVE_S, (now - began_at) / SAVING_SHARE)
        self._report(trainer)

    def _report(self, trainer: Trainer) -> None:
        curve = training.loss_curve(trainer.losses)
        progress = TrainingProgress(trainer.step, curve, self._step_s, self._saved)
        self._pipe.send(tasks.TrainingUpdate(self._task.number, progress))

    def _draw_samples(self, file: WrittenFile) -> None:
        plan, task = self._plan, self._task
        indices = [index for index in task.indices if not plan.is_weights(index)]
        recipes = [plan.sample(index, file.sha256, file.short_hash) for index in indices]
        files = [ModelFile(f"{MAIN}.safetensors", file.size, file.sha256, local=str(file.path))]
        if not self._settings.is_lora:
            base = self._files[plan.recipe.model.sha256]
            files += [it for it in base.files if it != base.main and not weights_form(it.path)]

        def watch(event: StepEvent) -> None:
            self._announce("Drawing samples", event.step, event.steps, gives_way=False)

        manifests = [*task.job.manifests, Manifest(tuple(files))]
        try:
            for drawing in self._engine.draw(recipes, manifests, watch):
                self._writer.add(task, drawing, recipes[drawing.position])
        finally:
            self._engine.unload()  # Windows cannot move a file that is mapped

    def _announce(self, stage: str, step: int = 0, steps: int = 0, gives_way: bool = True) -> None:
        """Report progress; raise AbortedError if the task should end here."""
        if gives_way:
            self._pipe.give_way()
        if self._pipe.is_aborted(self._task.number):
            raise AbortedError
        progress = Progress(self._task.job.id, self._task.indices[0], 0, stage, step, steps)
        self._progress.show(progress, None)

    def _retry_write(self, write: Callable[[], T]) -> T:
        """Retry `write` for as long as the disk is full, so that the run loses nothing."""

        def is_full(error: OSError) -> bool:
            if (problem := disk_problem(error, self._folder)).code != ErrorCode.DISK_FULL:
                return False
            if self._pipe.is_aborted(self._task.number):
                raise AbortedError from error
            self._pipe.send(tasks.WriteStalled(self._task.number, problem))
            return True

        return Backoff([10 * RETRY_S]).retry(write, OSError, is_full)
