"""Draws recipes in the largest batches that fit, keeping one model loaded."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import torch
from PIL import Image
from torch import Tensor

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.picture import LoraEffect
from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.device import Hardware, is_out_of_memory
from longbrush_agent.worker.engine.diffusion import Diffusion
from longbrush_agent.worker.engine.kit import Files, Kit, load_model
from longbrush_agent.worker.engine.model import Size
from longbrush_agent.worker.engine.placement import Offload
from longbrush_agent.worker.engine.preview import Previewer, to_bytes
from longbrush_agent.worker.engine.sheets import Open, Patch, Sheet, open_sheet
from longbrush_agent.worker.loading.parts import path_of

T = TypeVar("T")

# Past these areas a batch is no faster per picture, and only keeps the first one waiting.
BATCH_PIXELS = {"cuda": 16 * 512 * 512}
DEFAULT_BATCH_PIXELS = 4 * 512 * 512
MAX_BATCH = 16
USABLE_MEMORY_SHARE = 0.8
TILED = "Memory was short, so pictures were decoded in tiles, which can change them slightly."
OFFLOADED = "The model does not fit the GPU's memory, so parts are moved in and out: it is slower."


@dataclass(frozen=True)
class Moment:
    """How far the `count` recipes from `first` have come."""

    first: int
    count: int
    stage: str
    step: int = 0
    steps: int = 0
    preview: Callable[[], Tensor] | None = None


@dataclass(frozen=True)
class Drawing:
    position: int
    picture: Image.Image
    warnings: tuple[str, ...]
    loras: tuple[LoraEffect, ...]


Watcher = Callable[[Moment], None]  # it may raise to stop the drawing


class _Work(NamedTuple):
    position: int
    sheet: Sheet
    patch: Patch


class Engine:
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._key = ""
        self.easel: Easel | None = None

    @torch.no_grad()
    def draw(
        self, recipes: list[Recipe], manifests: Iterable[Manifest], watch: Watcher
    ) -> Iterator[Drawing]:
        """The recipes differ in nothing but their seeds and the words of their prompts."""
        files, recipe = {each.sha256: each for each in manifests}, recipes[0]

        def say(stage: str) -> None:
            watch(Moment(0, len(recipes), stage))

        key = f"{recipe.model.family} {files[recipe.model.sha256].digest}"
        # Offloading cannot be undone, so a picture smaller than the one that forced it reloads.
        if self.easel is None or key != self._key or recipe.pixels < self.easel.strained_at_pixels:
            say("Loading the model")
            self.easel = None
            self._hardware.release_memory()
            model = load_model(recipe.model, files[recipe.model.sha256], self._hardware)
            self._key, self.easel = key, Easel(Kit(model, self._hardware), self._hardware)
        self.easel.fit(recipe, files, say)
        yield from self.easel.draw(recipes, _opener(files), watch)


def _opener(files: Files) -> Open:
    @functools.cache
    def open_picture(sha256: str) -> Image.Image:
        with Image.open(path_of(files[sha256].files[0]), formats=["PNG"]) as picture:
            return picture.convert("RGB")

    return open_picture


class Easel:
    """A kit on its device, with what has been learnt about the memory that it needs."""

    def __init__(self, kit: Kit, hardware: Hardware) -> None:
        self.kit = kit
        self._model, self._placement = kit.model, kit.placement
        self._hardware = hardware
        self._batch_limits: dict[Size, int] = {}  # after running out
        self._previewer: Previewer | None = None
        self._warnings: dict[str, None] = {}
        self.strained_at_pixels = 0

    def fit(self, recipe: Recipe, files: Files, say: Callable[[str], None]) -> None:
        self._with_less_memory(
            lambda: self.kit.fit(recipe, files, say), self._placement.offload_more, recipe
        )

    def draw(self, recipes: list[Recipe], open_picture: Open, watch: Watcher) -> Iterator[Drawing]:
        self._warnings = dict.fromkeys((*self._model.warnings, *self.kit.lora_warnings))
        references = [open_picture(each) for each in recipes[0].references]
        source = recipes[0].source
        together = 1 if source and source.mode == "tiles" else len(recipes)  # a print is large
        for first in range(0, len(recipes), together):
            sheets = [
                open_sheet(recipe, open_picture) for recipe in recipes[first : first + together]
            ]
            work = [
                _Work(at, sheet, patch)
                for at, sheet in enumerate(sheets, first)
                for patch in sheet.patches
            ]
            done = 0
            while done < len(work):
                report = functools.partial(_report, watch, work, done)
                latents = self._denoise_some(work[done:], references, report)
                report(Moment(0, len(latents), "Finishing", 1, 1))
                yield from self._develop(work[done : done + len(latents)], latents)
                done += len(latents)

    def _denoise_some(
        self, work: list[_Work], references: list[Image.Image], report: Watcher
    ) -> Tensor:
        recipe, area, size = work[0].sheet.recipe, work[0].patch.size, 1

        def attempt() -> Tensor:
            nonlocal size
            size = 1  # if the weights themselves do not fit, no smaller batch will help
            self._prepare()
            size = min(len(work), self._batch_size(area))
            return self._denoise(work[:size], references, report)

        def economise() -> bool:
            if size > 1:
                self._batch_limits[area] = size // 2
            return size > 1 or self._placement.offload_more()

        return self._with_less_memory(attempt, economise, recipe)

    def _prepare(self) -> None:
        model = self._model
        if self._previewer is None or self._previewer.vae is not model.vae:
            self._placement.bring(model.vae, whole=True)
            self._previewer = Previewer(model, self._hardware.device)
        if self._placement.offload == Offload.NONE:
            self._placement.bring(*self.kit.networks(), model.vae)

    def _batch_size(self, area: Size) -> int:
        usable = self._hardware.free_bytes() * USABLE_MEMORY_SHARE
        pixels = BATCH_PIXELS.get(self._hardware.device.type, DEFAULT_BATCH_PIXELS)
        each = max(model.step_bytes(area) for model in self.kit.models)
        limits = (
            int(usable // each),
            pixels // (area[0] * area[1]),
            self._batch_limits.get(area, MAX_BATCH),
        )
        return max(1, min(limits))

    def _denoise(self, work: list[_Work], references: list[Image.Image], report: Watcher) -> Tensor:
        recipe = work[0].sheet.recipe
        report(Moment(0, len(work), "Drawing"))

        def encode(pixels: Tensor) -> Tensor:
            batch = pixels[None].to(self._hardware.device)
            return self._with_vae(lambda: self._model.encode(batch)[0], pixels.shape[:0:-1], recipe)

        def preview() -> Tensor:
            assert self._previewer
            return self._previewer.pixels(clean[0], self._placement.offload == Offload.NONE)

        diffusion = Diffusion(
            self.kit, [(w.sheet.recipe, w.patch) for w in work], references, encode
        )
        self._warnings |= dict.fromkeys(diffusion.warnings)
        for step, clean in enumerate(diffusion.guesses(), 1):  # noqa: B007 - `preview` reads it
            report(Moment(0, len(work), "Drawing", step, len(diffusion.sigmas) - 1, preview))
        return clean

    def _develop(self, work: list[_Work], latents: Tensor) -> Iterator[Drawing]:
        spoilt: list[Recipe] = []
        for (position, sheet, patch), latent in zip(work, latents, strict=True):
            recipe = sheet.recipe
            drawn = (
                patch.start
                if recipe.source and not recipe.source.strength
                else self._decode(latent, patch.size, recipe)
            )
            if drawn is None:
                spoilt.append(recipe)
            elif recipe not in spoilt:
                sheet.take(patch, drawn)
            if sheet.picture:
                warnings = (*self._warnings, *[OFFLOADED] * bool(self._placement.offload))
                yield Drawing(position, sheet.picture, warnings, self.kit.lora_effects)
        if spoilt:
            raise LongbrushError(
                "nan",
                f"{spoilt[0].model.name} produced NaNs instead of a picture at seed "
                f"{spoilt[0].seed}, so that picture was not saved.",
                "Lower the CFG and any weights; if it persists, the model or a LoRA is damaged.",
            )

    def _decode(self, latent: Tensor, size: Size, recipe: Recipe) -> Image.Image | None:
        """None if the picture is not a number."""
        if latent.isfinite().all():
            pixels = self._with_vae(lambda: self._model.decode(latent[None])[0], size, recipe)
            if pixels.isfinite().all():
                return Image.fromarray(to_bytes(pixels.movedim(0, -1)).cpu().numpy())
        return None

    def _with_vae(
        self, work: Callable[[], Tensor], size: tuple[int, ...], recipe: Recipe
    ) -> Tensor:
        model, vae = self._model, self._model.vae
        # Without a GPU, running out raises nothing: the system kills the process.
        on_cpu = self._hardware.device.type == "cpu"
        vae.use_tiling = (
            on_cpu and model.decode_bytes((size[0], size[1])) > self._hardware.free_bytes()
        )

        def attempt() -> Tensor:
            self._placement.bring(vae, whole=True)
            result = work()
            if vae.dtype != torch.float32 and not result.isfinite().all():
                vae.float()  # half precision overflowed
                result = work()
            return result

        def economise() -> bool:
            was_tiling, vae.use_tiling = vae.use_tiling, True
            return not was_tiling or self._placement.offload_more()

        result = self._with_less_memory(attempt, economise, recipe)
        if vae.use_tiling:
            self._warnings[TILED] = None
        return result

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
            before, can_retry = self._placement.offload, economise()
            if self._placement.offload > before:
                self.strained_at_pixels = recipe.pixels
            self._hardware.release_memory()
            if not can_retry:
                raise LongbrushError(
                    "out_of_memory",
                    f"There is not enough memory to draw even one picture of "
                    f"{recipe.width}x{recipe.height} with {recipe.model.name}.",
                    "Choose a smaller size, or a host with more memory.",
                )


def _report(watch: Watcher, work: list[_Work], done: int, moment: Moment) -> None:
    """Put a batch's moment in terms of pictures. The steps of a picture's tiles are added up."""
    tiles = len(work[done].sheet.patches)
    if tiles > 1:
        step = done * moment.steps + moment.count * moment.step
        moment = replace(moment, count=1, step=step, steps=tiles * moment.steps)
    watch(replace(moment, first=work[done].position))
