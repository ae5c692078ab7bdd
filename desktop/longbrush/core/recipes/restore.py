"""Rebuilds a request from a picture's metadata, and reports what cannot be reproduced."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from longbrush.core.library.library import Library
from longbrush.core.library.metadata.dialects import escape_templates, has_choices, to_a1111_syntax
from longbrush.core.library.metadata.generation import (
    A1111,
    COMFYUI,
    NOVELAI,
    STABILITY_MATRIX,
    GenerationMetadata,
)
from longbrush.core.library.metadata.infotext import named_values, split_hash
from longbrush.core.library.metadata.sampling import sampling
from longbrush.core.library.metadata.unsupported import unsupported_settings
from longbrush.core.library.metadata.values import as_int, as_number, bare_name
from longbrush.core.library.models.catalogue import incompatibility
from longbrush.core.library.models.components import missing_components
from longbrush.core.library.models.known import KIND_LABELS, KnownModel
from longbrush.core.library.models.lora_tags import LoraTagRewriter
from longbrush.core.library.models.matching import match_model
from longbrush.core.library.models.models import typed_hub_id
from longbrush.core.library.models.shapes import VAE
from longbrush.core.recipes.request import DEFAULT_REFINER_SWITCH, RANDOM_SEED, InitImage, Request
from longbrush_agent.contract import recipe as limits
from longbrush_agent.contract.probe.file import ModelKind
from longbrush_agent.contract.recipe import Recipe, Variation

N = TypeVar("N", int, float)


@dataclass(frozen=True)
class RestoredRequest:
    """A restored request. `missing` has a sentence for each setting that was lost or changed."""

    request: Request
    missing: tuple[str, ...]


def restore(
    library: Library, facts: GenerationMetadata, model: KnownModel | None = None
) -> RestoredRequest:
    """Build a request from metadata, with `model` in place of the model that it names.

    Settings that are not stated, and a model that is not in the library, are left as None."""
    if facts.tool is None:
        nothing = "The picture does not say how it was made."
        return RestoredRequest(Request(""), (*facts.warnings, nothing))
    restorer = _Restorer(library, facts, model)
    request = restorer.request()
    return RestoredRequest(request, tuple(dict.fromkeys(restorer.missing)))


class _Restorer:
    def __init__(
        self, library: Library, facts: GenerationMetadata, model: KnownModel | None
    ) -> None:
        self._library, self._facts = library, facts
        self._known = sorted(library.models.all(), key=lambda each: each.missing)
        self._unused = dict(facts.settings)
        self.missing = list(facts.warnings)
        title = self._unused.pop("Civitai checkpoint", None)
        self._model = model or self._checkpoint(facts.model or title)
        if family := self._model and self._model.family:  # of LoRAs with one name, one that fits
            self._known.sort(key=lambda each: (each.missing, not each.fits(family.name)))

    def request(self) -> Request:
        facts = self._facts
        flow = bool(self._model and self._model.family.flow)
        sampler, schedule, remarks = sampling(facts.sampler, facts.schedule, flow)
        self.missing += remarks
        request = Request(
            self._with_loras(self._prompt(facts.prompt)),
            self._prompt(facts.negative_prompt),
            self._model.source if self._model else self._hub_id(),
            self._size(),
            self._clamped("The number of steps", facts.steps, 1, limits.MAX_STEPS),
            self._clamped("CFG", facts.cfg, limits.MIN_CFG, limits.MAX_CFG),
            sampler,
            self._seed(facts.seed),
            schedule=schedule,
            clip_skip=self._clip_skip(),
        )
        return (
            self._from_recipe(request, facts.recipe)
            if facts.recipe
            else self._from_other_tool(request)
        )

    def _find(
        self, kind: ModelKind, name: str | None, stated_hash: str | None
    ) -> KnownModel | None:
        if not name and not stated_hash:
            return None
        model, remark = match_model(self._known, kind, name, stated_hash)
        self.missing += [remark] if remark else []
        return model

    def _source(self, kind: ModelKind, name: str | None, stated_hash: str | None) -> str | None:
        return model.source if (model := self._find(kind, name, stated_hash)) else None

    def _component(self, kind: ModelKind, name: str | None, stated_hash: str | None) -> str | None:
        """Find a text encoder's or VAE's source; None if a substituted model cannot use it."""
        part, model, recipe = self._find(kind, name, stated_hash), self._model, self._facts.recipe
        is_same_model = model and recipe and model.files.sha256 == recipe.model.sha256
        if part and not is_same_model and (reason := incompatibility(part, model)):
            self.missing.append(f"The {KIND_LABELS[kind]} {part.name} is left out. {reason}")
            return None
        return part.source if part else None

    def _modules(self) -> tuple[str | None, tuple[str, ...]]:
        """Find the VAE and text encoders among Forge's `Module 1`, `Module 2` and so on."""
        vae, encoders = None, []
        for key in [key for key in self._unused if re.fullmatch(r"Module \d+", key)]:
            name = self._unused.pop(key)
            if match_model(self._known, ModelKind.VAE, name, None).model:
                vae = self._component(ModelKind.VAE, name, None)
            elif match_model(self._known, ModelKind.ENCODER, name, None).model:
                encoders.append(self._component(ModelKind.ENCODER, name, None))
            else:
                self.missing.append(
                    f"The text encoder or VAE {bare_name(name)} is not in the library."
                )
        return vae, tuple(dict.fromkeys(filter(None, encoders)))

    def _hub_id(self) -> str | None:
        """Return the model's hub id, validated because an untrusted picture could give a path."""
        recipe = self._facts.recipe
        return typed_hub_id(recipe.model.hub_id or "") if recipe else None

    def _checkpoint(self, name: str | None) -> KnownModel | None:
        facts = self._facts
        model = self._find(ModelKind.CHECKPOINT, name, facts.model_hash)
        if model is None and (hub_id := self._hub_id()):
            self.missing.append(f"It will be downloaded from {hub_id} on Hugging Face.")
        elif not name and not facts.model_hash:
            self.missing.append("The model is not stated.")
        elif model and facts.recipe and model.prediction != facts.recipe.model.prediction:
            self.missing.append(f"The prediction type of {model.name} is not as it was.")
        return model

    def _clamped(self, what: str, value: N | None, low: N, high: N) -> N | None:
        if value is None or low <= value <= high:
            return value
        nearest = max(low, min(value, high))
        self.missing.append(
            f"{what} was {value:g}; the nearest that Longbrush allows is {nearest:g}."
        )
        return nearest

    def _seed(self, seed: int | None) -> int:
        if seed is not None and seed > limits.MAX_SEED:
            self.missing.append(f"The seed {seed} is too large for Longbrush, so it is random.")
        return RANDOM_SEED if seed is None or seed > limits.MAX_SEED else seed

    def _size(self) -> tuple[int, int] | None:
        facts = self._facts
        size = facts.size or (facts.width, facts.height)
        if facts.recipe or min(size) < (1 if facts.size else limits.MIN_SIDE):
            return facts.size
        step = self._model.family.size_step if self._model else 8
        width, height = (limits.to_multiple(side, step) for side in size)
        if max(width, height) > limits.MAX_SIDE or width * height > limits.MAX_PIXELS:
            self.missing.append("The size {}x{} is too large to draw in one pass.".format(*size))
            return None
        if (width, height) != size:
            self.missing.append(
                f"The size {size[0]}x{size[1]} becomes {width}x{height}, the nearest that can be "
                "drawn."
            )
        return width, height

    def _clip_skip(self) -> int:
        tool, model = self._facts.tool, self._model
        stated = self._facts.clip_skip or (2 if tool == NOVELAI else 1)
        if model and "clip_skip" not in model.family.abilities:
            if stated > 2:  # tools write 1 or 2 whatever the model
                self.missing.append(f"Clip skip {stated} has no effect on {model.label}.")
            return 1
        if model and model.family.name == "sdxl" and tool == A1111 and stated > 2:
            self.missing.append(f"A1111 draws SDXL at clip skip 2, not {stated}, so 2 is used.")
            return 2
        return self._clamped("Clip skip", stated, 1, limits.MAX_CLIP_SKIP) or 1

    def _prompt(self, text: str | None) -> str:
        facts, text, most = self._facts, text or "", limits.MAX_PROMPT_CHARS
        if len(text) > most:
            self.missing.append(f"A prompt has {len(text):,} characters, and is cut to {most:,}.")
        prompt, remarks = to_a1111_syntax(text[:most], facts.tool)
        self.missing += remarks
        if facts.tool not in (COMFYUI, STABILITY_MATRIX):  # which may save a prompt as it was typed
            return prompt if facts.seed is None else escape_templates(prompt)
        if has_choices(prompt):
            self.missing.append("The prompt's choices and wildcards may now fall otherwise.")
        return prompt

    def _with_loras(self, prompt: str) -> str:
        tagger = LoraTagRewriter(self._known, self._model, self._facts)
        prompt = tagger.rewrite(prompt)
        self.missing += tagger.remarks
        return prompt

    def _from_other_tool(self, request: Request) -> Request:
        take = self._unused.pop
        for name, stated_hash in named_values(take("TI hashes", "")).items():
            self._check_embedding(name, stated_hash)
        prompts = f"{request.prompt} {request.negative}"
        for name in re.findall(r"\bembedding:([\w./\\-]*\w)", prompts):
            self._check_embedding(name, None)
        vae = take("VAE", None)
        vae = None if vae in ("Automatic", "None") else vae and re.sub(r"(?i)\.vae\b", "", vae)
        refiner, refiner_hash = split_hash(take("Refiner", ""))
        switch = self._clamped(
            "The refiner's switch", as_number(take("Refiner switch at", "")), 0, 1
        )
        seed = as_int(take("Variation seed", None), limits.MAX_SEED)
        strength = as_number(take("Variation seed strength", None))
        strength = self._clamped("The variation's strength", strength, 0, 1)
        guidance = self._clamped("Guidance", as_number(take("Distilled CFG Scale", None)), 0, 100)
        takes_guidance = not self._model or self._model.preset.guidance is not None
        module_vae, encoders = self._modules()
        request = dataclasses.replace(
            request,
            guidance=guidance if takes_guidance else None,  # Forge writes it for every model
            vae=self._source(ModelKind.VAE, vae, take("VAE hash", None)) or module_vae,
            encoders=encoders,
            refiner=self._source(ModelKind.CHECKPOINT, refiner, take("Refiner hash", refiner_hash)),
            refiner_switch=DEFAULT_REFINER_SWITCH if switch is None else switch,
            variations=(Variation(self._seed(seed), strength),) if strength else (),
            speed="fast" if take("Speed", None) == "fast" else "exact",
        )
        self.missing += unsupported_settings(self._facts, self._unused)
        return request

    def _check_embedding(self, name: str, stated_hash: str | None) -> None:
        found, remark = match_model(self._known, ModelKind.EMBEDDING, name, stated_hash)
        if found and bare_name(name).lower() not in (found.name.lower(), *found.aliases):
            remark = f"The embedding {name} is called {found.name} here; write that in its place."
        self.missing += [remark] if remark else []

    def _from_recipe(self, request: Request, recipe: Recipe) -> Request:
        for embedding in recipe.embeddings:
            self._check_embedding(embedding.name, embedding.sha256)
        vae, refiner, kept = recipe.vae, recipe.refiner, self._library.inputs.path_of
        references = tuple(path for path in map(kept, recipe.references) if path.is_file())
        if len(references) < len(recipe.references):
            self.missing.append(
                "A reference picture that it was drawn from is not in this library."
            )
        encoders = [
            self._component(ModelKind.ENCODER, each.name, each.sha256) for each in recipe.encoders
        ]
        return dataclasses.replace(
            request,
            guidance=recipe.guidance,
            vae=self._component(ModelKind.VAE, vae.name, vae.sha256) if vae else None,
            encoders=tuple(filter(None, encoders)),
            from_library=not self._borrowed_from_hub(recipe),
            refiner=self._source(ModelKind.CHECKPOINT, refiner.model.name, refiner.model.sha256)
            if refiner
            else None,
            refiner_switch=refiner.switch_at if refiner else DEFAULT_REFINER_SWITCH,
            variations=recipe.variations,
            start=self._start(recipe),
            references=references,
            parent=recipe.parent,
            speed=recipe.speed,
        )

    def _borrowed_from_hub(self, recipe: Recipe) -> bool:
        """Whether a component came from the hub, so the library's could change the picture."""
        model = self._model
        if model is None or model.files.sha256 != recipe.model.sha256:
            return False
        separate = {each.component for each in recipe.encoders} | ({VAE} if recipe.vae else set())
        return not separate.issuperset(missing_components(model))

    def _start(self, recipe: Recipe) -> InitImage | None:
        if not (source := recipe.source):
            return None
        start = InitImage.of(source, self._library.inputs.path_of)
        if not all(it.is_file() for it in (start.picture, start.mask) if isinstance(it, Path)):
            self.missing.append("It was drawn over another picture, which is not in this library.")
            return None
        return start
