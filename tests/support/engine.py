"""Drawing in the test's own process, with Longbrush's engine and with stock diffusers."""

import diffusers
import torch

from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.engine import Engine
from tests.support.models import known, recipe


class Artist:
    def __init__(self, folder, device="cpu"):
        self.folder, self.model = folder, known(folder)
        self.engine = Engine(Hardware.open(device))
        self.moments = []

    def drawings(self, seeds=(1,), **changes):
        recipes = [recipe(self.model.ref, seed=seed, **changes) for seed in seeds]
        return self.engine.draw(recipes, self.model.files, self.moments.append)

    def draw(self, seed=1, **changes):
        return next(iter(list(self.drawings([seed], **changes)))).pixels

    def batch_sizes(self):
        return [m.count for m in self.moments if m.stage == "Drawing" and m.step == 1]


def stock(folder, scheduler="EulerDiscreteScheduler", flags=None, seed=1, **options):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, dtype=torch.float32)
    pipeline.set_progress_bar_config(disable=True)
    pipeline.scheduler = getattr(diffusers, scheduler).from_config(
        pipeline.scheduler.config, **{"timestep_spacing": "linspace", **(flags or {})}
    )
    usual = recipe()
    options = {
        "prompt": usual.prompt,
        "width": usual.width,
        "height": usual.height,
        "num_inference_steps": usual.steps,
        "guidance_scale": usual.cfg,
    } | options
    return pipeline(generator=torch.Generator().manual_seed(seed), **options).images[0]
