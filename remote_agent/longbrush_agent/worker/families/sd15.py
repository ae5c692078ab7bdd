"""Stable Diffusion 1.5, and whatever shares its layout, such as the practice model."""

import torch

from longbrush_agent.worker.engine.model import Conditioning, TextInput
from longbrush_agent.worker.families.common.unet import UNetModel
from longbrush_agent.worker.loading.component_loader import ComponentLoader

FACTS = {
    "label": "SD 1.5",
    "signs": {
        r'^index\._class_name="StableDiffusion(Img2Img|Inpaint)?Pipeline"': 8,
        r"^_cond_stage_model_transformer_": 9,
        r"attn2_to_[kv]:768$": 7,
        r"^base=(sd_v1|stable-diffusion-v1)|^embedding:768$": 2,
        r"^te1_.*(_proj|fc1):768$": 1,
    },
    "components": {
        "unet": ["model.diffusion_model."],
        "vae": ["first_stage_model."],
        "text_encoder": ["cond_stage_model.transformer."],
    },
    "abilities": ["weights", "break", "embeddings", "clip_skip"],
    "training": {"billions": {"": 0.86}, "text_billions": 0.12, "whole": True},
    "variants": {
        "base": {
            "label": "SD 1.5",
            "preset": {"side": 512, "steps": 25, "cfg": 7, "sampler": "DPM++ 2M"},
            "vram_gb": 6,
            "hub_id": "stable-diffusion-v1-5/stable-diffusion-v1-5",
        },
    },
}


class StableDiffusion(UNetModel):
    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.text_encoders = {"te1": self.clip.add("text_encoder", "clip_l")}

    @property
    def vae_dtype(self) -> torch.dtype:
        return self.parts.hardware.dtype

    def encode_text(self, words: TextInput) -> Conditioning:
        return self.clip.encode(words, words.clip_skip, normed=True)[0]


MODEL = StableDiffusion
