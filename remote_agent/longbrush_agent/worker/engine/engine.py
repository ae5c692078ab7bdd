"""Draws any recipes, keeping one model loaded."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from PIL import Image

from longbrush_agent.contract.batching import batch_key
from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.compiler import Compiler
from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.easel import Easel
from longbrush_agent.worker.engine.kit import Files, Kit, encoders_of, load_model
from longbrush_agent.worker.engine.moments import Drawing, Moment, Watcher
from longbrush_agent.worker.engine.sheets import Open
from longbrush_agent.worker.loading.parts import path_of


class Engine:
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._compiler = Compiler(hardware)
        self._key = ""
        self.easel: Easel | None = None

    @torch.no_grad()
    def draw(
        self, recipes: list[Recipe], manifests: Iterable[Manifest], watch: Watcher, ahead: int = 0
    ) -> Iterator[Drawing]:
        """Those that can share a batch are drawn together, so they may come out of order. `ahead`
        is how many more like them will follow."""
        files = {each.sha256: each for each in manifests}
        groups: dict[object, dict[int, Recipe]] = defaultdict(dict)
        for position, recipe in enumerate(recipes):
            groups[batch_key(recipe)][position] = recipe
        for group in groups.values():
            self._set_up(group, files, watch)
            assert self.easel
            its_share = ahead * len(group) // len(recipes)
            yield from self.easel.draw(group, _opener(files), watch, its_share)

    def unload(self) -> None:
        self.easel = None
        self._hardware.release_memory()

    def _set_up(self, group: dict[int, Recipe], files: Files, watch: Watcher) -> None:
        def say(stage: str) -> None:
            watch(Moment(tuple(group), stage))

        recipe = next(iter(group.values()))
        key = f"{recipe.model.family} {files[recipe.model.sha256].digest} {recipe.encoders}"
        # Offloading cannot be undone, so a picture smaller than the one that forced it reloads.
        if self.easel is None or key != self._key or recipe.pixels < self.easel.strained_at_pixels:
            say("Loading the model")
            self.unload()
            own, encoders = files[recipe.model.sha256], encoders_of(recipe, files)
            kit = Kit(load_model(recipe.model, own, self._hardware, encoders), self._hardware)
            self._key, self.easel = key, Easel(kit, self._hardware, self._compiler)
        self.easel.fit(recipe, files, say)


def _opener(files: Files) -> Open:
    @functools.cache
    def open_picture(sha256: str) -> Image.Image:
        with Image.open(path_of(files[sha256].files[0]), formats=["PNG"]) as picture:
            return picture.convert("RGB")

    return open_picture
