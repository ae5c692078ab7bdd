"""SDXL's refiner, which takes over for the last steps."""

from typing import Any

import diffusers

from longbrush_agent.worker.engine.model import Conditioning
from longbrush_agent.worker.families.common.tiny import clip, discrete, unet, vae
from longbrush_agent.worker.families.common.xl import XLModel
from longbrush_agent.worker.loading.component_loader import ComponentLoader

AESTHETIC_SCORE, NEGATIVE_AESTHETIC_SCORE = 6.0, 2.5


class StableDiffusionXLRefiner(XLModel):
    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.text_encoders = {"te2": self.clip.add("text_encoder_2", "clip_g", projects=True)}

    def time_ids(self, text: Conditioning, width: int, height: int) -> list[float]:
        score = NEGATIVE_AESTHETIC_SCORE if text.is_negative else AESTHETIC_SCORE
        return [height, width, 0, 0, score]


def tiny_pipeline() -> Any:
    encoder, tokenizer = clip(True, "!")
    parts = vae(), None, encoder, None, tokenizer, unet(32, 5), discrete()
    return diffusers.StableDiffusionXLImg2ImgPipeline(
        *parts, requires_aesthetics_score=True, force_zeros_for_empty_prompt=False
    )


MODEL = StableDiffusionXLRefiner
