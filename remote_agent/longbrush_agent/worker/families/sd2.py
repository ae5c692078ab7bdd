"""Stable Diffusion 2: SD 1.5 with OpenCLIP, whose config already stops at the penultimate layer."""

from typing import Any

import diffusers

from longbrush_agent.worker.families.common.tiny import clip, discrete, unet, vae
from longbrush_agent.worker.families.sd15 import StableDiffusion


def tiny_pipeline() -> Any:
    scheduler = discrete(prediction_type="v_prediction")
    return diffusers.StableDiffusionPipeline(
        vae(), *clip(pad="!"), unet(32), scheduler, None, None, requires_safety_checker=False
    )


MODEL = StableDiffusion
