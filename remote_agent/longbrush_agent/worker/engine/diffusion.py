"""The denoising loop for one batch of patches, from noise or a start picture to latents."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.cache_schedule import CacheSchedule
from longbrush_agent.worker.engine.canvas import Patch
from longbrush_agent.worker.engine.compiler import BlockRunner
from longbrush_agent.worker.engine.graphs import Replayer, call_directly
from longbrush_agent.worker.engine.guidance import CFGDenoiser, counting_calls
from longbrush_agent.worker.engine.model import DenoiseInputs, Model, Size
from longbrush_agent.worker.engine.noise import BatchNoise
from longbrush_agent.worker.engine.pipeline import LoadedPipeline
from longbrush_agent.worker.engine.sampling import SKIP_LOWEST, SOLVERS, UNIT_START

Encode = Callable[[Tensor], Tensor]  # [3, H, W] pixels to [C, h, w] latents
MAX_REFERENCE_PIXELS = 1024 * 1024
UNUSUAL_LAYOUT = "This model has an unusual layout, so Fast only drops its guidance late."


def to_tensor(picture: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(picture)).movedim(-1, 0) / 127.5 - 1


def sigmas_for(model: Model, recipe: Recipe, size: Size) -> list[float]:
    """Return the sigmas to run. A strength below 1 drops the first ones, counted as A1111 does."""
    steps, run, source = recipe.steps, recipe.steps, recipe.source
    if source and source.mode == "hires":
        steps = max(steps, min(int(steps / max(source.strength, 1e-3)), 10_000))
    elif source:
        run = int(min(source.strength, 0.999) * steps) + 1
    if recipe.sampler in SKIP_LOWEST and not model.parts.family.flow:
        return [*model.sigmas(recipe, steps + 1, size)[:-2], 0.0][-run - 1 :]
    return model.sigmas(recipe, steps, size)[-run - 1 :]


class Diffusion:
    def __init__(
        self,
        kit: LoadedPipeline,
        batch: list[tuple[Recipe, Patch]],
        references: list[Image.Image],
        encode: Encode,
        run: BlockRunner,
        replay: Replayer = call_directly,
    ) -> None:
        self._pipeline, self._batch, self._encode = kit, batch, encode
        self._recipe, self._size = batch[0][0], batch[0][1].size
        model, patches = kit.model, [patch for _, patch in batch]
        kit.placement.ensure_ready(*(each.network for each in kit.models))
        self._shape = model.latent_shape(self._size)
        self._start = self._stack([encode(to_tensor(it.start)) for it in patches if it.start])
        self._mask = self._stack([self._latent_mask(it) for it in patches if it.mask])
        holes = (
            self._stack([*map(self._inpaint_channels, patches)]) if model.is_inpainting else None
        )
        reference_latents = tuple(encode(to_tensor(self._fit_reference(it))) for it in references)
        inputs = DenoiseInputs(self._recipe, self._size, holes, reference_latents, run, replay)
        recipes = [recipe for recipe, _ in batch]
        self._denoisers = [
            CFGDenoiser(each, recipes, inputs, functools.partial(kit.encode, each))
            for each in kit.models
        ]
        self.sigmas = sigmas_for(model, self._recipe, self._size)
        self._cache_schedule = CacheSchedule(self._recipe, self.sigmas)
        self.warnings = [each for denoiser in self._denoisers for each in denoiser.warnings]
        self.warnings += self._cache_schedule.warnings
        if self._cache_schedule.is_fast and not model.reuses_features:
            self.warnings.append(UNUSUAL_LAYOUT)

    def steps(self) -> Iterator[Tensor]:
        """Yield the denoised latents after each step. The last is the result."""
        recipe, top = self._recipe, self.sigmas[0]
        seeds = [patch.seed for _, patch in self._batch]
        noise = BatchNoise(seeds, self._shape, self._pipeline.model.device)
        x = noise.with_variations([each.variations for each, _ in self._batch])
        if self._start is not None:
            x = self._start + x * top
        else:
            x = x * (math.hypot(top, 1) if recipe.sampler in UNIT_START else top)
        return SOLVERS[recipe.sampler](counting_calls(self._denoise), x, self.sigmas, noise)

    def probe(self, seed: int) -> Tensor:
        """Run one pass on random latents, so that two ways of running it can be compared."""
        seeds = [seed * len(self._batch) + number for number in range(len(self._batch))]
        x = BatchNoise(seeds, self._shape, self._pipeline.model.device)() * math.sqrt(2)
        return torch.cat([denoiser.probe(x) for denoiser in self._denoisers])

    def _denoise(self, x: Tensor, sigma: float, call: int) -> Tensor:
        model, refiner, denoiser = self._pipeline.model, self._recipe.refiner, self._denoisers[0]
        if refiner is not None and model.progress_at(self._recipe, sigma) > refiner.switch_at:
            denoiser = self._denoisers[1]
        clean = denoiser.denoise(x, sigma, call, self._cache_schedule.next_pass(sigma, call))
        if self._start is None or self._mask is None:
            return clean
        return self._start.lerp(clean, self._mask)

    def _stack(self, tensors: list[Tensor]) -> Tensor | None:
        return torch.stack(tensors).to(self._pipeline.model.device) if tensors else None

    def _latent_mask(self, patch: Patch) -> Tensor:
        """Mark every latent that the mask touches. Feathering is applied later, to the pixels."""
        touched = torch.from_numpy(np.array(patch.mask) > 0).float()[None]
        return torch.nn.functional.max_pool2d(touched, self._pipeline.model.pixels_per_latent)

    def _inpaint_channels(self, patch: Patch) -> Tensor:
        """Return an inpainting UNet's extra channels: the mask and the masked picture's latents."""
        width, height = patch.size
        mask, around = torch.ones(1, *self._shape[1:]), torch.zeros(3, height, width)
        if patch.start and patch.mask:
            mask = self._latent_mask(patch)
            around = to_tensor(patch.start) * torch.from_numpy(np.array(patch.mask) == 0)
        return torch.cat([mask.to(self._pipeline.model.device), self._encode(around)])

    def _fit_reference(self, picture: Image.Image) -> Image.Image:
        shrink = min(1, math.sqrt(MAX_REFERENCE_PIXELS / (picture.width * picture.height)))
        step = self._pipeline.model.parts.family.size_step
        width, height = (max(step, int(side * shrink) // step * step) for side in picture.size)
        return ImageOps.fit(picture, (width, height), Image.Resampling.LANCZOS)
