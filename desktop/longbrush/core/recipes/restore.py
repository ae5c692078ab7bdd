"""Rebuilds a request from a picture's metadata, and reports what cannot be reproduced."""

import re
from dataclasses import dataclass
from typing import Any

from longbrush.core.library.library import Library
from longbrush.core.library.metadata.dialects import escape_templates, has_choices, to_a1111_syntax
from longbrush.core.library.metadata.generation import COMFYUI, STABILITY_MATRIX, GenerationMetadata
from longbrush.core.library.metadata.infotext import named_values
from longbrush.core.library.metadata.sampling import sampling
from longbrush.core.library.metadata.unsupported import unsupported_settings
from longbrush.core.library.metadata.values import as_number, bare_name
from longbrush.core.library.models.known import KnownModel
from longbrush.core.library.models.lora_tags import LoraTagRewriter
from longbrush.core.library.models.matching import match_model
from longbrush.core.library.models.models import typed_hub_id
from longbrush.core.recipes.assets import MetadataMatcher
from longbrush.core.recipes.options import OPTIONS, restore_options
from longbrush.core.recipes.request import Request
from longbrush_agent.contract import recipe as limits
from longbrush_agent.contract.probe.file import ModelKind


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


class _Restorer(MetadataMatcher):
    def __init__(
        self, library: Library, facts: GenerationMetadata, model: KnownModel | None
    ) -> None:
        super().__init__(library, facts)
        title = self.take("Civitai checkpoint")
        self.model = model or self._checkpoint(facts.model or title)
        if family := self.model and self.model.family:  # of LoRAs with one name, one that fits
            self.known.sort(key=lambda each: (each.missing, not each.fits(family.name)))

    def request(self) -> Request:
        facts = self.facts
        flow = bool(self.model and self.model.family.flow)
        sampler, schedule, remarks = sampling(facts.sampler, facts.schedule, flow)
        self.missing += remarks
        stated: dict[str, Any] = {
            "prompt": self._with_loras(self._prompt(facts.prompt)),
            "negative": self._prompt(facts.negative_prompt),
            "model": self.model.source if self.model else self._hub_id(),
            "size": self._size(),
            "steps": self.clamped("The number of steps", facts.steps, 1, limits.MAX_STEPS),
            "cfg": self.clamped("CFG", facts.cfg, limits.MIN_CFG, limits.MAX_CFG),
            "sampler": sampler,
            "schedule": schedule,
            "seed": self.seed(facts.seed),
        }
        if (recipe := facts.recipe) is None:
            return self._from_other_tool(stated)
        for embedding in recipe.embeddings:
            self._check_embedding(embedding.name, embedding.sha256)
        return Request.from_recipe(recipe, stated | restore_options(recipe, self))

    def _hub_id(self) -> str | None:
        """Return the model's hub id, validated because an untrusted picture could give a path."""
        recipe = self.facts.recipe
        return typed_hub_id(recipe.model.hub_id or "") if recipe else None

    def _checkpoint(self, name: str | None) -> KnownModel | None:
        facts = self.facts
        model = self.find(ModelKind.CHECKPOINT, name, facts.model_hash)
        if model is None and (hub_id := self._hub_id()):
            self.missing.append(f"It will be downloaded from {hub_id} on Hugging Face.")
        elif not name and not facts.model_hash:
            self.missing.append("The model is not stated.")
        elif model and facts.recipe and model.prediction != facts.recipe.model.prediction:
            self.missing.append(f"The prediction type of {model.name} is not as it was.")
        return model

    def _size(self) -> tuple[int, int] | None:
        facts = self.facts
        size = facts.size or (facts.width, facts.height)
        if facts.recipe or min(size) < (1 if facts.size else limits.MIN_SIDE):
            return facts.size
        step = self.model.family.size_step if self.model else 8
        width, height = (limits.to_multiple(side, step) for side in size)
        if max(width, height) > limits.MAX_SIDE or width * height > limits.MAX_PIXELS:
            self.missing.append("The size {}x{} is too large to draw in one pass.".format(*size))
            return None
        if (width, height) != size:
            change = f"{size[0]}x{size[1]} becomes {width}x{height}"
            self.missing.append(f"The size {change}, the nearest that can be drawn.")
        return width, height

    def _prompt(self, text: str | None) -> str:
        facts, text, most = self.facts, text or "", limits.MAX_PROMPT_CHARS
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
        tagger = LoraTagRewriter(self.known, self.model, self.facts)
        prompt = tagger.rewrite(prompt)
        self.missing += tagger.remarks
        return prompt

    def _from_other_tool(self, stated: dict[str, Any]) -> Request:
        for name, stated_hash in named_values(self.take("TI hashes") or "").items():
            self._check_embedding(name, stated_hash)
        prompts = f"{stated['prompt']} {stated['negative']}"
        for name in re.findall(r"\bembedding:([\w./\\-]*\w)", prompts):
            self._check_embedding(name, None)
        guidance = self.clamped("Guidance", as_number(self.take("Distilled CFG Scale")), 0, 100)
        if not self.model or self.model.preset.guidance is not None:  # Forge always writes it
            stated["guidance"] = guidance
        for option in OPTIONS:
            stated |= option.read_metadata(self)
        self.missing += unsupported_settings(self.facts, self.unused)
        return Request(**stated)

    def _check_embedding(self, name: str, stated_hash: str | None) -> None:
        found, remark = match_model(self.known, ModelKind.EMBEDDING, name, stated_hash)
        if found and bare_name(name).lower() not in (found.name.lower(), *found.aliases):
            remark = f"The embedding {name} is called {found.name} here; write that in its place."
        self.missing += [remark] if remark else []
