"""Stable Diffusion 1.5, and whatever shares its layout, such as the practice model."""

from typing import Any

import diffusers
import torch

from longbrush_agent.worker.engine.model import Conditioning, TextInput
from longbrush_agent.worker.families.common.tiny import clip, discrete, unet, vae
from longbrush_agent.worker.families.common.unet import UNetModel
from longbrush_agent.worker.loading.component_loader import ComponentLoader


class StableDiffusion(UNetModel):
    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.text_encoders = {"te1": self.clip.add("text_encoder", "clip_l")}

    @property
    def vae_dtype(self) -> torch.dtype:
        return self.parts.hardware.dtype

    def encode_text(self, words: TextInput) -> Conditioning:
        return self.clip.encode(words, words.clip_skip, normed=True)[0]


def tiny_pipeline(**changes: Any) -> Any:
    network = unet(32, use_linear_projection=False, **changes)
    return diffusers.StableDiffusionPipeline(
        vae(), *clip(), network, discrete(), None, None, requires_safety_checker=False
    )


MODEL = StableDiffusion
