"""A loaded model with what a recipe adds to it: a VAE, a refiner, LoRAs and embeddings."""

import dataclasses
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.picture import LoraEffect
from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.recipe import ModelRef, Recipe
from longbrush_agent.contract.unchanged import check_unchanged
from longbrush_agent.worker.adapters.embeddings import Embedding, load_embedding
from longbrush_agent.worker.adapters.lora_file import LoraEdit, match_lora
from longbrush_agent.worker.adapters.merger import LoraMerger
from longbrush_agent.worker.device import Hardware
from longbrush_agent.worker.engine.budget import MemoryDemand
from longbrush_agent.worker.engine.model import Conditioning, Model, TextInput
from longbrush_agent.worker.engine.placement import Placement
from longbrush_agent.worker.loading import sources
from longbrush_agent.worker.loading.component_loader import (
    ComponentLoader,
    ResidentModels,
    identity_of,
)

Files = Mapping[str, Manifest]  # by the hash that a recipe names
MAX_CACHED_TEXTS = 64  # twice the texts of a batch whose prompts all differ
_UNSET = object()


def encoders_of(recipe: Recipe, files: Files) -> dict[str, tuple[str, Manifest]]:
    return {e.component: (f"The text encoder {e.name}", files[e.sha256]) for e in recipe.encoders}


def identities(files: Manifest) -> tuple[object, ...]:
    return files.digest, *map(identity_of, files.files)


def check_files_unchanged(files: Files, hashes: Iterable[str]) -> None:
    """Raise if a user's own file has been rewritten. Call after reading it."""
    for sha256 in hashes:
        for file in files[sha256].files:
            if file.modified_ns is not None:
                check_unchanged(file)


def load_model(
    ref: ModelRef,
    files: Manifest,
    hardware: Hardware,
    encoders: Mapping[str, tuple[str, Manifest]] | None = None,
    loaded: ResidentModels | None = None,
    dense: bool = False,
) -> Model:
    family = family_named(ref.family)
    module = importlib.import_module(f"longbrush_agent.worker.families.{family.name}")
    model: Model = module.MODEL(
        ComponentLoader(ref.name, family, files, hardware, encoders, loaded, dense)
    )
    return model


class LoadedPipeline:
    def __init__(self, model: Model, hardware: Hardware) -> None:
        self.model = model
        self.placement = Placement(hardware)
        self.refiner: Model | None = None
        self.lora_effects: tuple[LoraEffect, ...] = ()
        self.lora_warnings: tuple[str, ...] = ()
        self._hardware = hardware
        self._merger = LoraMerger()
        self._edits: list[LoraEdit] = []
        self._is_inactive = False
        self._bundled: dict[str, Embedding] = {}
        self._embeddings: dict[str, Embedding] = {}
        self._texts: dict[tuple[Model, TextInput], Conditioning] = {}
        self._applied: dict[str, object] = {}

    @property
    def models(self) -> list[Model]:
        return [self.model, self.refiner] if self.refiner else [self.model]

    @property
    def warnings(self) -> list[str]:
        return [text for each in self.models for text in (*each.warnings, *each.parts.warnings)]

    @property
    def architecture(self) -> str:
        """A key that is equal for checkpoints which differ only in their weights' values."""
        return " ".join(f"{each.parts.family.name}/{each.network_bytes}" for each in self.models)

    def networks(self) -> list[Any]:
        return [n for each in self.models for n in (each.network, *each.text_encoders.values())]

    def place(self, demand: MemoryDemand, on_load: Callable[[], None] = lambda: None) -> None:
        """Make every network ready for pictures that need this much working memory."""
        encoders = dict.fromkeys(it for each in self.models for it in each.text_encoders.values())
        denoisers = [each.network for each in self.models]
        self.placement.plan_for(denoisers, [*encoders], [self.model.vae], demand, on_load)

    def deactivate(self) -> None:
        """Make room for another model. It may share the text encoders, so their LoRAs are removed
        until the next `load`."""
        self.placement.release()
        self._texts.clear()
        own = set(self.model.network.modules())
        self._is_inactive = True
        self._merger.merge([edit for edit in self._edits if edit.modules[0] in own])

    def load(self, recipe: Recipe, files: Files, say: Callable[[str], None]) -> None:
        """Load the recipe's VAE, refiner, LoRAs and embeddings, where they differ from the last
        recipe's. A file that fails to load changes nothing."""
        vae, refiner = recipe.vae, recipe.refiner
        if self._differs("vae", key := identities(files[vae.sha256]) if vae else None):
            self.model.load_vae((f"The VAE {vae.name}", files[vae.sha256]) if vae else None)
            self._applied["vae"] = key
        key = identities(files[refiner.model.sha256]) if refiner else None
        if self._differs("refiner", key):
            self.placement.suspend()
            if self.refiner:
                sources.unload(self.refiner.network)
            self.refiner, self._applied["refiner"] = None, None
            self._texts.clear()
            if refiner:
                say("Loading the refiner")
                ref = refiner.model
                # It shares no text encoder, since the base model's may have LoRAs.
                self.refiner = load_model(
                    ref, files[ref.sha256], self._hardware, None, ResidentModels()
                )
            self._applied["refiner"] = key
        loras = [(each, files[each.sha256].digest) for each in recipe.loras]
        if self._differs("loras", loras):
            if loras:
                say("Merging LoRAs")
            self._merge(recipe, files)
            self._applied["loras"] = loras
        elif self._is_inactive:
            del self._applied["loras"]  # a failed merge leaves no LoRA applied
            self._merger.merge(self._edits)
            self._applied["loras"] = loras
        self._is_inactive = False
        if self._differs("embeddings", recipe.embeddings):
            embeddings = {
                e.name.lower(): load_embedding(e.name, files[e.sha256]) for e in recipe.embeddings
            }
            check_files_unchanged(files, (each.sha256 for each in recipe.embeddings))
            self._embeddings = embeddings
            self._applied["embeddings"] = recipe.embeddings
            self._texts.clear()

    def encode(self, model: Model, words: TextInput) -> Conditioning:
        text = self._texts.pop((model, words), None)
        if text is None:
            self.placement.ensure_ready(*model.text_encoders.values())
            text = model.encode_text(
                dataclasses.replace(words, embeddings=self._embeddings | self._bundled)
            )
            text.is_negative = words.is_negative
        self._texts[model, words] = text
        if len(self._texts) > MAX_CACHED_TEXTS:
            del self._texts[next(iter(self._texts))]
        return text

    def _differs(self, part: str, wanted: object) -> bool:
        return self._applied.get(part, _UNSET) != wanted

    def _merge(self, recipe: Recipe, files: Files) -> None:
        matched = [match_lora(lora, files[lora.sha256], self.model) for lora in recipe.loras]
        self._applied.pop("loras", None)
        self._texts.clear()
        self.placement.suspend()
        # Copies, since they are needed whenever a layer is loaded, and a trainer may be about to
        # write the file again.
        edits = [
            dataclasses.replace(edit, change=edit.change.map(torch.clone))
            for each in matched
            for edit in each.edits
        ]
        check_files_unchanged(files, (lora.sha256 for lora in recipe.loras))
        self._edits = []
        self._merger.merge(edits)
        self._edits = edits
        self.lora_effects = tuple(each.effect for each in matched)
        self.lora_warnings = tuple(warning for each in matched for warning in each.warnings)
        self._bundled = {
            name: vectors for each in matched for name, vectors in each.embeddings.items()
        }
