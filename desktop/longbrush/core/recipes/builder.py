"""Builds a recipe from a request, with every default and model name resolved."""

import functools
import math

from msgspec.structs import replace

from longbrush.core.library.library import Library
from longbrush.core.library.models.known import KnownModel
from longbrush.core.library.models.shapes import VAE
from longbrush.core.library.pictures.inputs import InputPicture
from longbrush.core.recipes.checkpoints import complete_manifest, with_config
from longbrush.core.recipes.components import choose_components, vae_beside
from longbrush.core.recipes.prompting.adapters import AdapterCollector, syntax_warnings
from longbrush.core.recipes.request import DEFAULT_STRENGTHS, InitImage, Request
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import Manifest, Plan
from longbrush_agent.contract.probe.file import ModelKind
from longbrush_agent.contract.progress import OnProgress
from longbrush_agent.contract.prompt.parse import encoder_text, parse_recipe
from longbrush_agent.contract.recipe import (
    Encoder,
    Recipe,
    RefinerRef,
    SourceImage,
    check_range,
    same_shape,
    to_multiple,
)
from longbrush_agent.contract.samplers import resolve_sampler

MAX_AREA_SHARE = 4  # times the model's native area: a larger init image is scaled down to it
REFINER_FAMILY = "sdxl_refiner"


class AssetCache:
    """Cached model and picture lookups for one job, and the files and warnings that they yield."""

    def __init__(self, library: Library, on_hashing: OnProgress | None) -> None:
        self.library, models = library, library.models
        self.manifests: list[Manifest] = []
        self.warnings: list[str] = []
        self.notes: dict[str, None] = {}
        cache = functools.cache
        self.resolve = cache(lambda text, kind: models.resolve(text, on_hashing, kind))
        self.complete = cache(
            lambda model, vae, separate=(): complete_manifest(
                models, model, on_hashing, vae, separate
            )
        )
        self.parts = cache(
            lambda model, named, search: choose_components(models, model, named, search, on_hashing)
        )
        self.adapters = cache(
            lambda model: AdapterCollector(models, model, on_hashing, self.manifests, self.warnings)
        )
        self.picture, self.mask = cache(library.inputs.picture), cache(library.inputs.mask)


class RecipeBuilder:
    """Builds recipes for a request whose random seeds have already been chosen."""

    def __init__(self, stock: AssetCache, request: Request) -> None:
        self._stock, self._request = stock, request
        self._manifests, self._warnings = stock.manifests, stock.warnings
        self.model: KnownModel = stock.resolve(request.model, ModelKind.CHECKPOINT)
        if request.model_config:
            self.model = with_config(stock.library.models, self.model, request.model_config)
        self.adapters: AdapterCollector = stock.adapters(self.model)

    def base_recipe(self) -> Recipe:
        """Build a recipe with the sampling settings, size, init image and references."""
        recipe = self._with_references(self._with_init_image(self._settings()))
        Plan(recipe, self._request.count).check()  # before more is hashed or downloaded for it
        return recipe

    def with_prompts(self, recipe: Recipe, prompt: str, negative: str) -> Recipe:
        """Set the expanded prompts, and resolve the LoRAs and embeddings that they name."""
        return self._with_adapters(replace(recipe, prompt=prompt, negative=negative))

    def finalise(self, recipe: Recipe) -> Recipe:
        """Add the text encoders, VAE and refiner, and warn about doubtful settings."""
        recipe = self._with_networks(recipe)
        self._warn_of_settings(recipe, self._request.count)
        return recipe

    def _settings(self) -> Recipe:
        request, preset, family = self._request, self.model.preset, self.model.family
        width, height = request.size or (preset.side, preset.side)
        sampler = preset.sampler if request.sampler is None else request.sampler
        choice = resolve_sampler(sampler, request.schedule, family.flow)
        self._warnings += choice.warnings
        guidance = preset.guidance if request.guidance is None else request.guidance
        clip_skip = request.clip_skip
        if preset.guidance is None and guidance is not None:
            self._warnings.append(
                f"{self.model.label} takes no guidance setting, so it has no effect."
            )
            guidance = None
        if clip_skip > 1 and "clip_skip" not in family.abilities:
            self._warnings.append(f"Clip skip has no effect on {family.label}.")
            clip_skip = 1
        return Recipe(
            model=self.model.ref,
            prompt=request.prompt,
            negative=request.negative,
            width=width,
            height=height,
            steps=preset.steps if request.steps is None else request.steps,
            cfg=float(preset.cfg if request.cfg is None else request.cfg),
            sampler=choice.sampler,
            schedule=choice.schedule,
            seed=request.seed,
            guidance=guidance,
            clip_skip=clip_skip,
            variations=request.variations,
            parent=request.parent,
            speed=request.speed,
        )

    def _with_init_image(self, recipe: Recipe) -> Recipe:
        start, inputs = self._request.start, self._stock
        if start is None:
            return recipe
        picture = inputs.picture(start.picture)
        mask = None
        if start.mask is not None:
            mask = inputs.mask(start.mask, picture.size, start.picture, self._warnings.append)
        self._manifests += [each.files for each in (picture, mask) if each]
        mode = start.mode if mask is None else "inpaint"
        strength = DEFAULT_STRENGTHS[mode] if start.strength is None else start.strength
        source = SourceImage(mode, picture.files.sha256, strength)
        source = replace(source, first_steps=start.first_steps, dpi=start.dpi)
        if source.in_parts:
            source = replace(source, part_side=self.model.preset.side)
        if mask:
            feather = (
                max(2, max(picture.size) // 128) if start.feather_px is None else start.feather_px
            )
            source = replace(source, mask=mask.files.sha256, feather_px=feather)
        step = 1 if source.in_parts else self.model.family.size_step
        width, height = self._size_from(start, picture, step)
        parent = recipe.parent or picture.origin
        return replace(recipe, source=source, width=width, height=height, parent=parent)

    def _size_from(self, start: InitImage, picture: InputPicture, step: int) -> tuple[int, int]:
        (width, height), size = picture.size, self._request.size
        scale = 1.0
        if start.scale is not None:
            check_range("The scale", scale := start.scale, 1, 256)
        elif step > 1:
            scale = min(1, self.model.preset.side * math.sqrt(MAX_AREA_SHARE / (width * height)))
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
        request, model = self._request, self.model
        if not request.references:
            return recipe
        if "references" not in model.family.abilities:
            message = (
                f"{model.name} is {model.family.label}, which cannot edit from reference pictures."
            )
            raise LongbrushError("unsupported", message, "Choose a FLUX.2 klein model.")
        pictures = [self._stock.picture(path) for path in request.references]
        self._manifests += [picture.files for picture in pictures]
        if request.size is None and request.start is None:
            shrink = min(1, model.preset.side / math.sqrt(math.prod(pictures[0].size)))
            width, height = (
                to_multiple(side * shrink, model.family.size_step) for side in pictures[0].size
            )
            recipe = replace(recipe, width=width, height=height)
        references = tuple(picture.files.sha256 for picture in pictures)
        return replace(recipe, references=references, parent=recipe.parent or pictures[0].origin)

    def _with_adapters(self, recipe: Recipe) -> Recipe:
        prompt, negative = parse_recipe(recipe)
        self._warnings += syntax_warnings(self.model, prompt, negative)
        loras = tuple(map(self.adapters.lora, prompt.loras))
        embeddings = self.adapters.embeddings(encoder_text(prompt, negative))
        if negative.text.strip() and recipe.cfg * sum(part.weight for part in prompt.parts) == 1:
            self._warnings.append(
                "The negative prompt has no effect at CFG 1, which turns guidance off."
            )
        like = self._request.like
        before = {lora.name: lora.sha256 for lora in like.loras} if like else {}
        for lora in loras:
            if before.get(lora.name, lora.sha256) != lora.sha256:
                self._warnings.append(
                    f"The LoRA {lora.name} is not the file that the first picture used."
                )
        return replace(recipe, loras=loras, embeddings=embeddings)

    def _with_networks(self, recipe: Recipe) -> Recipe:
        request, model = self._request, self.model
        recipe = self._with_components(recipe)
        if request.refiner:
            refiner = self._stock.resolve(request.refiner, ModelKind.CHECKPOINT)
            if "refiner" not in model.family.abilities or refiner.family.name != REFINER_FAMILY:
                message = (
                    f"{refiner.name} ({refiner.family.label}) cannot refine {model.name} "
                    f"({model.family.label})."
                )
                raise LongbrushError("unsupported", message, "Only SDXL has a refiner.")
            self._add_checkpoint(refiner, needs_vae=False)
            recipe = replace(recipe, refiner=RefinerRef(refiner.ref, request.refiner_switch))
        return recipe

    def _with_components(self, recipe: Recipe) -> Recipe:
        """Add the model's files, and its separate text encoders and VAE."""
        request, stock = self._request, self._stock
        named = [
            stock.resolve(each, ModelKind.ENCODER) for each in request.encoders if each.strip()
        ]
        if chosen_vae := request.vae or vae_beside(self.model):
            named.append(stock.resolve(chosen_vae, ModelKind.VAE))
        chosen, notes, warnings = stock.parts(self.model, tuple(named), request.from_library)
        self._add_checkpoint(self.model, VAE not in chosen, tuple(chosen))
        self._manifests += [part.files for part in chosen.values()]
        self._warnings += warnings
        stock.notes |= dict.fromkeys(notes)
        encoders = (Encoder(p.name, p.files.sha256, c) for c, p in chosen.items() if c != VAE)
        vae = chosen[VAE].file_ref if VAE in chosen else None
        return replace(recipe, encoders=tuple(encoders), vae=vae)

    def _add_checkpoint(
        self, model: KnownModel, needs_vae: bool, separate: tuple[str, ...] = ()
    ) -> None:
        files, warnings = self._stock.complete(model, needs_vae, separate)
        self._manifests.append(files)
        self._warnings += warnings

    def _warn_of_settings(self, recipe: Recipe, count: int) -> None:
        model, side = self.model, self.model.preset.side
        is_native_size = (recipe.width, recipe.height) == (side, side)
        if model.is_practice and not recipe.source and not is_native_size:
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
        if recipe.refiner and recipe.loras:
            self._warnings.append("LoRAs change the base model, and not the refiner.")
