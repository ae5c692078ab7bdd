"""Draws recipes in the largest batches that fit, keeping one model loaded."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.device import Hardware, is_out_of_memory
from longbrush_agent.worker.engine.model import Model
from longbrush_agent.worker.engine.placement import Offload, Placement
from longbrush_agent.worker.engine.preview import Previewer, to_bytes
from longbrush_agent.worker.engine.sampling import SOLVERS

T = TypeVar("T")

# Past these areas a batch is no faster per picture, and only keeps the first one waiting.
BATCH_PIXELS = {"cuda": 16 * 512 * 512}
DEFAULT_BATCH_PIXELS = 4 * 512 * 512
USABLE_MEMORY_SHARE = 0.8
TILED = "Memory was short, so pictures were decoded in tiles, which can change them slightly."
OFFLOADED = "The model does not fit the GPU's memory, so parts are moved in and out: it is slower."


@dataclass(frozen=True)
class Moment:
    """How far the batch of `count` recipes from `first` has come."""

    first: int
    count: int
    stage: str
    step: int = 0
    preview: Callable[[], Tensor] | None = None


@dataclass(frozen=True)
class Drawing:
    position: int
    pixels: Tensor  # [H, W, 3] bytes on the CPU
    warnings: tuple[str, ...]


Watcher = Callable[[Moment], None]  # it may raise to stop the drawing


class Engine:
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._loaded: tuple[str, Easel] | None = None

    @torch.no_grad()
    def draw(self, recipes: list[Recipe], files: Manifest, watch: Watcher) -> Iterator[Drawing]:
        """The recipes differ in nothing but prompts and seeds."""
        if self._loaded is None or self._loaded[0] != files.sha256:
            watch(Moment(0, len(recipes), "Loading the model"))
            self._loaded = None
            self._hardware.release_memory()
            family = family_named(recipes[0].model.family)
            module = importlib.import_module(f"longbrush_agent.worker.families.{family.name}")
            self._loaded = files.sha256, Easel(module.load(files, self._hardware), self._hardware)
        yield from self._loaded[1].draw(recipes, watch)


class Easel:
    """A model on its device, with what has been learnt about the memory that it needs."""

    def __init__(self, model: Model, hardware: Hardware) -> None:
        self._model = model
        self._hardware = hardware
        self._placement = Placement(model, hardware)
        self._batch_limits: dict[int, int] = {}  # by picture area, after running out
        self._previewer: Previewer | None = None

    def draw(self, recipes: list[Recipe], watch: Watcher) -> Iterator[Drawing]:
        first = 0
        while first < len(recipes):
            latents = self._denoise_some(recipes, first, watch)
            spoilt = []
            for position, latent in enumerate(latents, first):
                watch(Moment(first, len(latents), "Finishing", recipes[position].steps))
                if drawing := self._develop(position, latent, recipes[position]):
                    yield drawing
                else:
                    spoilt.append(recipes[position])
            if spoilt:
                raise LongbrushError(
                    "nan",
                    f"{spoilt[0].model.name} produced NaNs instead of a picture at seed "
                    f"{spoilt[0].seed}, so that picture was not saved.",
                    "Lower the CFG or change the sampler; if it persists, the model is damaged.",
                )
            first += len(latents)

    def _denoise_some(self, recipes: list[Recipe], first: int, watch: Watcher) -> Tensor:
        recipe, size = recipes[first], 1

        def attempt() -> Tensor:
            nonlocal size
            size = 1  # if the weights themselves do not fit, no smaller batch will help
            self._prepare()
            size = min(len(recipes) - first, self._batch_size(recipe))
            return self._denoise(recipes[first : first + size], first, watch)

        def economise() -> bool:
            if size > 1:
                self._batch_limits[recipe.pixels] = size // 2
            return size > 1 or self._placement.offload_more()

        return self._with_less_memory(attempt, economise, recipe)

    def _prepare(self) -> None:
        model = self._model
        if self._previewer is None:
            self._placement.bring(model.vae)
            self._previewer = Previewer(model, self._hardware.device)
        if self._placement.offload == Offload.NONE:
            self._placement.bring(model.network, *model.text_encoders, model.vae)

    def _batch_size(self, recipe: Recipe) -> int:
        usable = self._hardware.free_bytes() * USABLE_MEMORY_SHARE
        area = BATCH_PIXELS.get(self._hardware.device.type, DEFAULT_BATCH_PIXELS)
        size = min(int(usable // self._model.step_bytes(recipe)), area // recipe.pixels)
        return max(1, min(size, self._batch_limits.get(recipe.pixels, size)))

    def _denoise(self, recipes: list[Recipe], first: int, watch: Watcher) -> Tensor:
        model, device, recipe = self._model, self._hardware.device, recipes[0]
        watch(Moment(first, len(recipes), "Drawing"))
        self._placement.bring(*model.text_encoders)
        denoiser = model.denoiser(recipes, device)
        self._placement.bring(model.network)
        # A CPU generator for each picture makes its noise independent of batch, device and host.
        generators = [torch.Generator().manual_seed(each.seed) for each in recipes]
        shape, sigmas = model.latent_shape(recipe), model.sigmas(recipe)

        def noise() -> Tensor:
            return torch.stack([torch.randn(shape, generator=g) for g in generators]).to(device)

        def preview() -> Tensor:
            assert self._previewer
            return self._previewer.pixels(clean[0], self._placement.offload == Offload.NONE)

        guesses = SOLVERS[recipe.sampler](denoiser, noise() * sigmas[0], sigmas, noise)
        for step, clean in enumerate(guesses, 1):  # noqa: B007 - `preview` reads it
            watch(Moment(first, len(recipes), "Drawing", step, preview))
        return clean

    def _develop(self, position: int, latent: Tensor, recipe: Recipe) -> Drawing | None:
        """Decode one picture, or return None if it is not a number."""
        model = self._model
        if not latent.isfinite().all():
            return None
        model.vae.disable_tiling()
        # Without a GPU, running out raises nothing: the system kills the process.
        on_cpu = self._hardware.device.type == "cpu"
        if on_cpu and model.decode_bytes(recipe) > self._hardware.free_bytes():
            model.vae.enable_tiling()

        def attempt() -> Tensor:
            self._placement.bring(model.vae)
            pixels = model.decode(latent[None])[0]
            if model.vae.dtype != torch.float32 and not pixels.isfinite().all():
                model.vae.float()  # half precision overflowed
                pixels = model.decode(latent[None])[0]
            return pixels

        def economise() -> bool:
            if model.vae.use_tiling:
                return self._placement.offload_more()
            model.vae.enable_tiling()
            return True

        pixels = self._with_less_memory(attempt, economise, recipe)
        if not pixels.isfinite().all():
            return None
        warnings = [TILED] * model.vae.use_tiling + [OFFLOADED] * bool(self._placement.offload)
        return Drawing(position, to_bytes(pixels.movedim(0, -1)).cpu(), tuple(warnings))

    def _with_less_memory(
        self, attempt: Callable[[], T], economise: Callable[[], bool], recipe: Recipe
    ) -> T:
        while True:
            try:
                return attempt()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback keeps the failed attempt's tensors alive.
            can_retry = economise()
            self._hardware.release_memory()
            if not can_retry:
                raise LongbrushError(
                    "out_of_memory",
                    f"There is not enough memory to draw even one picture of "
                    f"{recipe.width}x{recipe.height} with {recipe.model.name}.",
                    "Choose a smaller size, or a host with more memory.",
                )
