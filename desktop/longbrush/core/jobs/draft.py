"""From a request to a job, with every default, name and random choice frozen into it."""

import math
import secrets
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from longbrush.core.jobs.checkpoints import complete, with_config
from longbrush.core.jobs.extras import find_extras
from longbrush.core.jobs.request import RANDOM_SEED, USUAL_STRENGTHS, Request, Start
from longbrush.core.library.inputs import Input
from longbrush.core.library.jobs import StoredJob
from longbrush.core.library.known import KnownModel
from longbrush.core.library.library import Library
from longbrush.core.library.reader import OnHashing
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import MAX_COUNT, Job, Manifest, Plan
from longbrush_agent.contract.probe.file import Kind
from longbrush_agent.contract.probe.header import SUFFIXES
from longbrush_agent.contract.prompt.parse import parse_recipe
from longbrush_agent.contract.recipe import (
    MIN_FAST_STEPS,
    Recipe,
    Refiner,
    Source,
    check_range,
    same_shape,
    to_multiple,
)
from longbrush_agent.contract.samplers import resolve_sampler

_RANDOM_SEEDS = 4294967294  # as in A1111, whose seed boxes hold 32 bits
MAX_AREA_SHARE = 4  # of a model's own: a larger picture to start from is scaled down to it
REFINER_FAMILY = "sdxl_refiner"


@dataclass(frozen=True)
class Draft:
    """A job that has been checked and is not yet stored."""

    job: Job
    model: KnownModel
    warnings: tuple[str, ...]


def draft_job(library: Library, request: Request, on_hashing: OnHashing | None = None) -> Draft:
    check_range("The count", request.count, 1, MAX_COUNT)
    return _Drafter(library, request, on_hashing).draft(request.count)


def draft_download(library: Library, source: str, on_hashing: OnHashing | None = None) -> Draft:
    """A job with no pictures, which brings a model to a host."""
    return _Drafter(library, Request("", model=source), on_hashing).draft(0)


def store_job(library: Library, draft: Draft, host: str) -> StoredJob:
    if draft.job.plan.count and not draft.job.plan.recipe.parent:
        library.models.remember_use(draft.model)
    return library.jobs.add(draft.job, host, draft.warnings)


def _chosen(seed: int) -> int:
    return secrets.randbelow(_RANDOM_SEEDS) if seed == RANDOM_SEED else seed


class _Drafter:
    def __init__(self, library: Library, request: Request, on_hashing: OnHashing | None) -> None:
        self._library, self._models = library, library.models
        self._request, self._on_hashing = request, on_hashing
        self._manifests: list[Manifest] = []
        self._warnings: list[str] = []
        self._model = self._models.resolve(request.model, on_hashing)
        if request.model_config:
            self._model = with_config(self._models, self._model, request.model_config)

    def draft(self, count: int) -> Draft:
        recipe = self._with_references(self._with_start(self._settings()))
        Plan(recipe, count).check()  # before anything is hashed or downloaded for it
        recipe = self._with_networks(self._with_extras(recipe))
        self._warn_of_settings(recipe, count)
        plan = Plan(recipe, count)
        plan.check()
        job = Job(
            secrets.token_hex(8), self._library.id, plan, tuple(dict.fromkeys(self._manifests))
        )
        return Draft(job, self._model, tuple(dict.fromkeys(self._warnings)))

    def _settings(self) -> Recipe:
        request, preset, family = self._request, self._model.preset, self._model.family
        width, height = request.size or (preset.side, preset.side)
        choice = resolve_sampler(
            preset.sampler if request.sampler is None else request.sampler,
            request.schedule,
            family.flow,
        )
        self._warnings += choice.warnings
        guidance, clip_skip = (
            preset.guidance if request.guidance is None else request.guidance,
            request.clip_skip,
        )
        if preset.guidance is None and guidance is not None:
            self._warnings.append(
                f"{self._model.label} takes no guidance setting, so it has no effect."
            )
            guidance = None
        if clip_skip > 1 and "clip_skip" not in family.abilities:
            self._warnings.append(f"Clip skip has no effect on {family.label}.")
            clip_skip = 1
        return Recipe(
            model=self._model.ref,
            prompt=request.prompt,
            negative=request.negative,
            width=width,
            height=height,
            steps=preset.steps if request.steps is None else request.steps,
            cfg=float(preset.cfg if request.cfg is None else request.cfg),
            sampler=choice.sampler,
            schedule=choice.schedule,
            seed=_chosen(request.seed),
            guidance=guidance,
            clip_skip=clip_skip,
            variations=tuple(replace(each, seed=_chosen(each.seed)) for each in request.variations),
            parent=request.parent,
            speed=request.speed,
        )

    def _with_start(self, recipe: Recipe) -> Recipe:
        start, inputs = self._request.start, self._library.inputs
        if start is None:
            return recipe
        picture = inputs.picture(start.picture)
        mask = None if start.mask is None else inputs.mask(start.mask, picture.size)
        self._manifests += [each.files for each in (picture, mask) if each]
        mode = start.mode if mask is None else "inpaint"
        source = Source(
            mode,
            picture.files.sha256,
            USUAL_STRENGTHS[mode] if start.strength is None else start.strength,
        )
        source = replace(source, first_steps=start.first_steps, dpi=start.dpi)
        if source.in_parts:
            source = replace(source, part_side=self._model.preset.side)
        if mask:
            feather = (
                max(2, max(picture.size) // 128) if start.feather_px is None else start.feather_px
            )
            source = replace(source, mask=mask.files.sha256, feather_px=feather)
        width, height = self._size_from(
            start, picture, 1 if source.in_parts else self._model.family.size_step
        )
        return replace(
            recipe,
            source=source,
            width=width,
            height=height,
            parent=recipe.parent or picture.origin,
        )

    def _size_from(self, start: Start, picture: Input, step: int) -> tuple[int, int]:
        (width, height), size = picture.size, self._request.size
        scale = 1.0
        if start.scale is not None:
            check_range("The scale", scale := start.scale, 1, 256)
        elif step > 1:
            scale = min(1, self._model.preset.side * math.sqrt(MAX_AREA_SHARE / (width * height)))
        chosen = size or (to_multiple(width * scale, step), to_multiple(height * scale, step))
        if size and not same_shape(picture.size, size):
            self._warnings.append(
                f"The {width}x{height} picture is cropped to the shape of {size[0]}x{size[1]}."
            )
        elif chosen != picture.size and (start.mask is not None or not (size or start.scale)):
            self._warnings.append(
                f"The {width}x{height} picture is resized to {chosen[0]}x{chosen[1]}."
            )
        return chosen

    def _with_references(self, recipe: Recipe) -> Recipe:
        request, model = self._request, self._model
        if not request.references:
            return recipe
        if "references" not in model.family.abilities:
            message = (
                f"{model.name} is {model.family.label}, which cannot edit from reference pictures."
            )
            raise LongbrushError("unsupported", message, "Choose a FLUX.2 klein model.")
        pictures = [self._library.inputs.picture(path) for path in request.references]
        self._manifests += [picture.files for picture in pictures]
        if request.size is None and request.start is None:
            shrink = min(1, model.preset.side / math.sqrt(math.prod(pictures[0].size)))
            width, height = (
                to_multiple(side * shrink, model.family.size_step) for side in pictures[0].size
            )
            recipe = replace(recipe, width=width, height=height)
        references = tuple(picture.files.sha256 for picture in pictures)
        return replace(recipe, references=references, parent=recipe.parent or pictures[0].origin)

    def _with_extras(self, recipe: Recipe) -> Recipe:
        prompt, negative = parse_recipe(recipe)
        extras = find_extras(self._models, self._model, prompt, negative, self._on_hashing)
        self._manifests += extras.manifests
        self._warnings += extras.warnings
        if negative.text.strip() and recipe.cfg * sum(part.weight for part in prompt.parts) == 1:
            self._warnings.append(
                "The negative prompt has no effect at CFG 1, which turns guidance off."
            )
        before = (
            {lora.name: lora.sha256 for lora in self._request.like.loras}
            if self._request.like
            else {}
        )
        for lora in extras.loras:
            if before.get(lora.name, lora.sha256) != lora.sha256:
                self._warnings.append(
                    f"The LoRA {lora.name} is not the file that the first picture used."
                )
        return replace(recipe, loras=tuple(extras.loras), embeddings=tuple(extras.embeddings))

    def _with_networks(self, recipe: Recipe) -> Recipe:
        request, model = self._request, self._model
        chosen_vae = request.vae or self._vae_beside(model)
        self._add_checkpoint(model, needs_vae=not chosen_vae)
        if chosen_vae:
            vae = self._models.resolve(chosen_vae, self._on_hashing, Kind.VAE)
            self._manifests.append(vae.files)
            recipe = replace(recipe, vae=vae.file_ref)
        if request.refiner:
            refiner = self._models.resolve(request.refiner, self._on_hashing)
            if "refiner" not in model.family.abilities or refiner.family.name != REFINER_FAMILY:
                message = (
                    f"{refiner.name} ({refiner.family.label}) cannot refine {model.name} "
                    f"({model.family.label})."
                )
                raise LongbrushError("unsupported", message, "Only SDXL has a refiner.")
            self._add_checkpoint(refiner, needs_vae=False)
            recipe = replace(recipe, refiner=Refiner(refiner.ref, request.refiner_switch))
        return recipe

    def _vae_beside(self, model: KnownModel) -> str | None:
        """As in A1111, `name.vae.pt` belongs to `name.safetensors`."""
        for suffix in SUFFIXES if model.files.main else ():
            if (path := Path(model.source).with_suffix(f".vae{suffix}")).is_file():
                return str(path)
        return None

    def _add_checkpoint(self, model: KnownModel, needs_vae: bool) -> None:
        files, warnings = complete(self._models, model, self._on_hashing, needs_vae)
        self._manifests.append(files)
        self._warnings += warnings

    def _warn_of_settings(self, recipe: Recipe, count: int) -> None:
        model, side = self._model, self._model.preset.side
        if (
            model.is_practice
            and not recipe.source
            and (recipe.width, recipe.height) != (side, side)
        ):
            self._warnings.append(
                f"The practice model was trained at {side}x{side} and draws other sizes poorly."
            )
        if model.is_practice and recipe.source and recipe.source.mode in ("hires", "tiles"):
            self._warnings.append(
                "The practice model knows only whole shapes, so it adds more of them, not detail."
            )
        if model.family.name == REFINER_FAMILY and count and not recipe.source:
            self._warnings.append(
                f"{model.name} is a refiner, and draws poorly alone: choose it as SDXL's refiner."
            )
        if model.family.flow and model.preset.cfg == 1 and recipe.cfg > 2:
            self._warnings.append(
                f"{model.label} is made for CFG 1; CFG {recipe.cfg:g} doubles the work and may "
                "burn the picture."
            )
        if recipe.speed == "fast" and recipe.steps < MIN_FAST_STEPS:
            self._warnings.append(
                f"Fast saves nothing below {MIN_FAST_STEPS} steps, so this is drawn exactly."
            )
        if recipe.refiner and recipe.loras:
            self._warnings.append("LoRAs change the base model, and not the refiner.")
