"""Drawing in the test's own process, with Longbrush's engine and with stock diffusers."""

import dataclasses
import tempfile
from pathlib import Path
from types import SimpleNamespace

import diffusers
import torch

from longbrush.core.home import Home
from longbrush.core.jobs.draft import draft_job
from longbrush.core.jobs.request import Request
from longbrush.core.library.library import Library
from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.engine import Engine
from longbrush_agent.worker.families.common.unet_pass import UNetPass

PROMPT = "blue square on white"


def watch_passes(monkeypatch):
    """A list that grows with every pass through a UNet."""
    passes, real = [], UNetPass.__call__

    def watched(self, rows, timestep, reuse):
        passes.append(SimpleNamespace(rows=rows, texts=self._texts, time=timestep, reuse=reuse))
        return real(self, rows, timestep, reuse)

    monkeypatch.setattr(UNetPass, "__call__", watched)
    return passes


class Artist:
    """A library and an engine, with no daemon between them."""

    def __init__(self, model, device="cpu", **usual):
        self._home = tempfile.TemporaryDirectory()
        self.library = Library(Home.at(Path(self._home.name)))
        self.engine = Engine(Hardware.open(device))
        self.moments, self.warnings = [], []
        self._usual = Request(PROMPT, "", str(model), (64, 64), 15, 3, "Euler", 1)
        self._usual = dataclasses.replace(self._usual, **usual)

    @property
    def model(self):
        return self.engine.easel.kit.model

    def add(self, path):
        added, warnings = self.library.models.add(str(path))
        assert not warnings
        return added[0]

    def run(self, request):
        draft = draft_job(self.library, request)
        self.warnings, self.plan = list(draft.warnings), draft.job.plan
        recipes = [self.plan.recipe_at(index) for index in range(self.plan.count)]
        for drawing in self.engine.draw(recipes, draft.job.manifests, self.moments.append):
            self.warnings += drawing.warnings
            self.loras = drawing.loras
            yield drawing

    def drawings(self, seeds=range(1, 2), width=None, height=None, **changes):
        if width or height:
            changes["size"] = (width or 64, height or 64)
        return self.run(
            dataclasses.replace(self._usual, seed=seeds[0], count=len(seeds), **changes)
        )

    def draw(self, seed=1, **changes):
        (drawing,) = self.drawings(range(seed, seed + 1), **changes)
        return drawing.picture

    def batch_sizes(self):
        return [m.count for m in self.moments if m.stage == "Drawing" and m.step == 1]

    def weights(self):
        networks = {"network": self.model.network, **self.model.text_encoders}
        return {
            f"{n}.{k}": t.clone()
            for n, each in networks.items()
            for k, t in each.state_dict().items()
        }


def pipeline(folder, scheduler="EulerDiscreteScheduler", flags=None):
    loaded = folder
    if isinstance(folder, Path):
        loaded = diffusers.DiffusionPipeline.from_pretrained(folder, dtype=torch.float32)
    loaded.set_progress_bar_config(disable=True)
    if hasattr(loaded, "unet"):
        settings = {"timestep_spacing": "linspace", **(flags or {})}
        loaded.scheduler = getattr(diffusers, scheduler).from_config(
            loaded.scheduler.config, **settings
        )
    return loaded


def stock(folder, scheduler="EulerDiscreteScheduler", flags=None, seed=1, **options):
    usual = {
        "prompt": PROMPT,
        "width": 64,
        "height": 64,
        "num_inference_steps": 15,
        "guidance_scale": 3,
    }
    generator = torch.Generator().manual_seed(seed)
    return pipeline(folder, scheduler, flags)(generator=generator, **usual | options).images[0]
