"""Loads the recipe's textual-inversion embeddings."""

from collections.abc import Callable

from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.adapters.embeddings import load_embedding
from longbrush_agent.worker.engine.extension_base import Extension, Files
from longbrush_agent.worker.engine.pipeline import check_files_unchanged


class EmbeddingExtension(Extension):
    def load(self, recipe: Recipe, files: Files, say: Callable[[str], None]) -> None:
        if (refs := recipe.embeddings) != self.loaded_key:
            loaded = {ref.name.lower(): load_embedding(ref.name, files[ref.sha256]) for ref in refs}
            check_files_unchanged(files, (ref.sha256 for ref in refs))
            self.embeddings, self.loaded_key = loaded, refs
            self.clear_texts()
