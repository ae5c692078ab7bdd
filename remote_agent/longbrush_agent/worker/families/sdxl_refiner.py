"""SDXL's refiner, which takes over for the last steps."""

from longbrush_agent.worker.engine.model import Conditioning
from longbrush_agent.worker.families.common.xl import XLModel
from longbrush_agent.worker.loading.component_loader import ComponentLoader

FACTS = {
    "label": "SDXL refiner",
    "signs": {
        r"^index\.requires_aesthetics_score=true": 9,
        r"^_conditioner_embedders_0_model_": 9,
        r"attn2_to_[kv]:1280$": 7,
        r"^network_\w+_block(s_\d+)?_.*transformer_blocks_[1-9]": 5,
        r"^te2_encoder_layers_|^embedding=clip_g$": 3,
    },
    "components": {
        "unet": ["model.diffusion_model."],
        "vae": ["first_stage_model."],
        "text_encoder_2": ["conditioner.embedders.0.model."],
    },
    "abilities": ["weights", "break", "embeddings", "clip_skip"],
    "variants": {
        "base": {
            "label": "SDXL refiner",
            "preset": {"side": 1024, "steps": 25, "cfg": 6, "sampler": "DPM++ 2M"},
            "vram_gb": 12,
            "hub_id": "stabilityai/stable-diffusion-xl-refiner-1.0",
        },
    },
}
AESTHETIC_SCORE, NEGATIVE_AESTHETIC_SCORE = 6.0, 2.5


class StableDiffusionXLRefiner(XLModel):
    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.text_encoders = {"te2": self.clip.add("text_encoder_2", "clip_g", projects=True)}

    def time_ids(self, text: Conditioning, width: int, height: int) -> list[float]:
        score = NEGATIVE_AESTHETIC_SCORE if text.is_negative else AESTHETIC_SCORE
        return [height, width, 0, 0, score]


MODEL = StableDiffusionXLRefiner
