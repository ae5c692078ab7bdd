"""Stable Diffusion XL: two CLIPs, and the picture's size and crop as conditions."""

from typing import Any

import diffusers

from longbrush_agent.worker.engine.model import Conditioning
from longbrush_agent.worker.families.common.tiny import clip, discrete, unet, vae
from longbrush_agent.worker.families.common.xl import XLModel
from longbrush_agent.worker.loading.component_loader import ComponentLoader


class StableDiffusionXL(XLModel):
    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.text_encoders = {
            "te1": self.clip.add("text_encoder", "clip_l", penultimate=True),
            "te2": self.clip.add("text_encoder_2", "clip_g", projects=True),
        }

    def time_ids(self, text: Conditioning, width: int, height: int) -> list[float]:
        return [height, width, 0, 0, height, width]  # original size, crop, and target size


def tiny_pipeline() -> Any:
    encoders, tokenizers = zip(clip(), clip(True, "!"), strict=True)
    return diffusers.StableDiffusionXLPipeline(
        vae(), *encoders, *tokenizers, unet(64, 6), discrete(timestep_spacing="leading")
    )


MODEL = StableDiffusionXL
