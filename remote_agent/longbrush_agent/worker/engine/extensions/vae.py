"""Loads the recipe's VAE, or else the model's own."""

from collections.abc import Callable

from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.extension_base import Extension, Files
from longbrush_agent.worker.engine.pipeline import identities


class VaeExtension(Extension):
    ORDER = 10

    def load(self, recipe: Recipe, files: Files, say: Callable[[str], None]) -> None:
        vae = recipe.vae
        key = identities(files[vae.sha256]) if vae else "the model's own"
        if key != self.loaded_key:
            self.model.load_vae((f"The VAE {vae.name}", files[vae.sha256]) if vae else None)
            self.loaded_key = key

    def mapped_files(self, recipe: Recipe) -> list[str]:
        return [recipe.vae.sha256] if recipe.vae else []
