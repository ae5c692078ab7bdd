"""The optimiser loop of a training run, with saving and restoring its state."""

import functools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import safetensors
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import TrainPlan
from longbrush_agent.contract.probe.lora_names import NETWORK
from longbrush_agent.contract.training import TrainingExample
from longbrush_agent.contract.training_memory import BatchFit
from longbrush_agent.worker.device import upload
from longbrush_agent.worker.engine.compiler import run_directly
from longbrush_agent.worker.engine.model import Conditioning, DenoiseInputs, TrainingBatch
from longbrush_agent.worker.training.batch_sampler import BatchSampler, step_generator
from longbrush_agent.worker.training.cache import TrainingCache, caption_input
from longbrush_agent.worker.training.trainable_params import TrainableParams
from longbrush_agent.worker.training.writer import WrittenFile, write_tensors

STATE_FORMAT = 1
WARM_UP, WIND_DOWN, LAST_RATE = 0.03, 0.3, 0.1  # shares of the steps, and of the rate
TEXT_RATE = 0.5  # of the network's, in a LoRA
MAX_NORM, WEIGHT_DECAY = 1.0, 0.01
TRAINING_GUIDANCE = 1.0  # for a network that takes its guidance as an input
_checkpointed = functools.partial(checkpoint, use_reentrant=False, preserve_rng_state=False)


def lr_multiplier(step: int, steps: int) -> float:
    """Return the learning-rate multiplier: warm-up, constant, then linear decay."""
    rising, left = (step + 1) / max(1, steps * WARM_UP), 1 - step / steps
    return min(1, rising, LAST_RATE + (1 - LAST_RATE) * left / WIND_DOWN)


def diverged(step: int, what: str = "The loss") -> LongbrushError:
    message = f"{what} became not-a-number (NaN) at step {step:,}, so the run was stopped."
    remedy = "Its earlier checkpoints are kept. Train again with a lower learning rate."
    return LongbrushError("nan", message, remedy)


class Trainer:
    def __init__(
        self,
        pupil: TrainableParams,
        plan: TrainPlan,
        priors: Sequence[TrainingExample],
        cache: TrainingCache,
    ) -> None:
        self.params, self._cache, self._model = pupil, cache, pupil.model
        self._settings = settings = plan.settings
        self._recipe = replace(plan.recipe, guidance=TRAINING_GUIDANCE)
        sources = ((plan.examples, 1.0), (priors, settings.prior_weight))
        batch, seed = settings.batch, settings.seed
        self._samplers = [(BatchSampler(of, batch, seed), weight) for of, weight in sources if of]
        by_rate = defaultdict(list)
        for name, parameter in pupil.parameters.items():
            is_slower = settings.is_lora and not name.startswith(NETWORK)
            by_rate[settings.lr * (TEXT_RATE if is_slower else 1)].append(parameter)
        groups = [{"params": members, "top": rate} for rate, members in by_rate.items()]
        self._optimiser = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        for parameter in pupil.parameters.values():  # up front, so no step runs out of memory here
            moments = {role: torch.zeros_like(parameter) for role in ("exp_avg", "exp_avg_sq")}
            self._optimiser.state[parameter] = {"step": parameter.new_zeros(()), **moments}
        kind = self._model.device.type
        self._scaler = torch.GradScaler(kind, enabled=pupil.dtype == torch.float16)
        mixed = None if pupil.dtype == torch.float32 else pupil.dtype
        self._autocast = functools.partial(torch.autocast, kind, mixed, mixed is not None)
        self.losses: list[float] = []
        self.set_fit(BatchFit(settings.batch, False))

    @property
    def step(self) -> int:
        return len(self.losses)

    def set_fit(self, fit: BatchFit) -> None:
        self.fit, network = fit, self._model.network
        if fit.checkpointing:  # for a network that runs its own blocks
            network.enable_gradient_checkpointing(_checkpointed)

    def take_step(self) -> None:
        """Take one optimiser step. If it raises, the state is unchanged."""
        settings, loss = self._settings, torch.zeros((), device=self._model.device)
        self._optimiser.zero_grad()
        for examples, micro_batch, weight in self._micro_batches():
            run = _checkpointed if self.fit.checkpointing else run_directly
            inputs = DenoiseInputs(self._recipe, examples[0].size, run=run)
            with self._autocast():
                prediction, target = self._model.training_step(micro_batch, inputs)
            share = torch.nn.functional.mse_loss(prediction.float(), target) * weight
            torch.autograd.backward(self._scaler.scale(share))
            loss += share.detach()
        self._scaler.unscale_(self._optimiser)
        parameters, foreach = self.params.parameters.values(), self._model.device.type != "mps"
        norm = torch.nn.utils.clip_grad_norm_(parameters, MAX_NORM, foreach=foreach)
        total, length = torch.stack([loss, norm]).tolist()
        # In fp16 a gradient overflows now and then, and the scaler passes over that step.
        if not math.isfinite(total) or not (math.isfinite(length) or self._scaler.is_enabled()):
            raise diverged(self.step + 1)
        for group in self._optimiser.param_groups:
            group["lr"] = group["top"] * lr_multiplier(self.step, settings.steps)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self.losses.append(total)

    def _micro_batches(self) -> Iterator[tuple[list[TrainingExample], TrainingBatch, float]]:
        """Yield this step's micro-batches with loss weights whose sum ignores how it is split."""
        count, device = self._settings.accumulation, self._model.device
        generator = step_generator(self._settings.seed, self.step)
        for number in range(self.step * count, (self.step + 1) * count):
            for sampler, weight in self._samplers:
                batch = sampler.batch(number)
                clean = torch.stack([self._cache.latents(each.picture) for each in batch])
                noise = torch.randn(clean.shape, generator=generator)
                chance = torch.rand(len(batch), generator=generator)
                for rows, texts in self._split(batch):
                    both = upload(clean[rows], device), upload(noise[rows], device)
                    share = weight * len(rows) / len(batch) / count
                    yield batch, TrainingBatch(*both, chance[rows], texts), share

    def _split(
        self, batch: list[TrainingExample]
    ) -> Iterator[tuple[list[int], list[Conditioning]]]:
        """Split a batch by `fit.at_once` and by text length, which runs apart as in drawing."""
        for start in range(0, len(batch), self.fit.at_once):
            some = range(start, min(start + self.fit.at_once, len(batch)))
            texts, by_length = {}, defaultdict(list)
            for row in some:
                if (caption := batch[row].caption) not in texts:
                    texts[caption] = self._text(caption)
                by_length[len(texts[caption].states)].append(row)
            for rows in by_length.values():
                yield rows, [texts[batch[row].caption] for row in rows]

    def _text(self, caption: str) -> Conditioning:
        if not self._settings.text_encoder:
            return self._cache.text(caption)
        with self._autocast():
            return self._model.encode_text(caption_input(caption))

    def _state(self) -> dict[str, Tensor]:
        return {
            f"{role}/{name}": tensor
            for name, parameter in self.params.parameters.items()
            for role, tensor in {"weight": parameter, **self._optimiser.state[parameter]}.items()
        }

    def save(self, path: Path) -> WrittenFile:
        tensors: dict[str, Tensor] = {"losses": torch.tensor(self.losses, dtype=torch.float64)}
        tensors |= self._state()
        metadata = {"format": str(STATE_FORMAT), "scaler": json.dumps(self._scaler.state_dict())}
        return write_tensors(path, tensors, metadata)

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        file: Any
        with safetensors.safe_open(path, "pt") as file:
            if int(file.metadata()["format"]) > STATE_FORMAT:
                message = "This run's state was saved by a newer Longbrush."
                raise LongbrushError("bad_job", message, "Update Longbrush.")
            for name, tensor in self._state().items():
                tensor.copy_(file.get_tensor(name))
            self.losses = file.get_tensor("losses").tolist()
            if scaler := json.loads(file.metadata()["scaler"]):
                self._scaler.load_state_dict(scaler)
