"""Hands the last steps to a refiner model."""

from collections.abc import Callable

from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.extension_base import (
    DenoiseContext,
    DenoiseStep,
    Extension,
    Files,
    StepHooks,
)
from longbrush_agent.worker.engine.pipeline import identities, load_model
from longbrush_agent.worker.loading import sources
from longbrush_agent.worker.loading.component_loader import ResidentModels


class RefinerExtension(Extension):
    ORDER = 20

    def load(self, recipe: Recipe, files: Files, say: Callable[[str], None]) -> None:
        ref = recipe.refiner.model if recipe.refiner else None
        key = identities(files[ref.sha256]) if ref else None
        if key == self.loaded_key:
            return
        self.placement.suspend()
        if self.models:
            sources.unload(self.models[0].network)
        self.models, self.loaded_key = [], None
        self.clear_texts()
        if ref:
            say("Loading the refiner")
            hardware = self.model.parts.hardware
            # It shares no text encoder, since the base model's may have LoRAs.
            self.models = [load_model(ref, files[ref.sha256], hardware, None, ResidentModels())]
        self.loaded_key = key

    def mapped_files(self, recipe: Recipe) -> list[str]:
        return [recipe.refiner.model.sha256] if recipe.refiner else []

    def prepare(self, context: DenoiseContext) -> StepHooks | None:
        recipe = context.inputs.recipe
        if not (refiner := recipe.refiner):
            return None

        def switch(step: DenoiseStep) -> None:
            if self.model.progress_at(recipe, step.sigma) > refiner.switch_at:
                step.model = self.models[0]

        return StepHooks(pre_step=switch)
