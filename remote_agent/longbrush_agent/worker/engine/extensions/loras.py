"""Merges the recipe's LoRAs into the model, and offers the embeddings bundled with them."""

import dataclasses
from collections.abc import Callable

import torch

from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.adapters.lora_file import LoraEdit, match_lora
from longbrush_agent.worker.adapters.merger import LoraMerger
from longbrush_agent.worker.engine.extension_base import Extension, Files
from longbrush_agent.worker.engine.model import Model
from longbrush_agent.worker.engine.pipeline import check_files_unchanged
from longbrush_agent.worker.engine.placement import Placement


class LoraExtension(Extension):
    ORDER = 30

    def __init__(self, model: Model, placement: Placement, clear_texts: Callable[[], None]) -> None:
        super().__init__(model, placement, clear_texts)
        self._merger = LoraMerger()
        self._edits: list[LoraEdit] = []
        self._is_inactive = False

    def load(self, recipe: Recipe, files: Files, say: Callable[[str], None]) -> None:
        key = [(each, files[each.sha256].digest) for each in recipe.loras]
        if key != self.loaded_key:
            if recipe.loras:
                say("Merging LoRAs")
            self._merge(recipe, files)
        elif self._is_inactive:
            self.loaded_key = None  # a failed merge leaves no LoRA applied
            self._merger.merge(self._edits)
        self.loaded_key, self._is_inactive = key, False

    def deactivate(self) -> None:
        own = set(self.model.network.modules())
        self._is_inactive = True
        self._merger.merge([edit for edit in self._edits if edit.modules[0] in own])

    def _merge(self, recipe: Recipe, files: Files) -> None:
        matched = [match_lora(lora, files[lora.sha256], self.model) for lora in recipe.loras]
        self.loaded_key = None
        self.clear_texts()
        self.placement.suspend()
        # Copies, since they are needed whenever a layer is loaded, and a trainer may be about to
        # write the file again.
        edits = [edit for each in matched for edit in each.edits]
        edits = [dataclasses.replace(edit, change=edit.change.map(torch.clone)) for edit in edits]
        check_files_unchanged(files, (lora.sha256 for lora in recipe.loras))
        self._edits = []
        self._merger.merge(edits)
        self._edits = edits
        self.lora_effects = tuple(each.effect for each in matched)
        self.warnings = tuple(warning for each in matched for warning in each.warnings)
        self.embeddings = {name: it for each in matched for name, it in each.embeddings.items()}
