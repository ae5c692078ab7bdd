"""Stable Diffusion XL. Pony and Illustrious have the same layers, and differ only in presets."""

from longbrush_agent.worker.engine.model import Conditioning
from longbrush_agent.worker.families.common.xl import XLModel
from longbrush_agent.worker.loading.component_loader import ComponentLoader

FACTS = {
    "label": "SDXL",
    "signs": {
        r'^index\._class_name="StableDiffusionXL(Img2Img|Inpaint)?Pipeline"': 8,
        r"^_conditioner_embedders_(0_transformer|1_model)_": 9,
        r"attn2_to_[kv]:2048$": 7,
        r"^network_\w+_block(s_\d+)?_.*transformer_blocks_[1-9]": 5,
        r"^te2_encoder_layers_|^embedding=clip_g$": 3,
        r"^base=(sdxl|stable-diffusion-xl)": 2,
        r"^te1_.*(_proj|fc1):768$": 1,
    },
    "components": {
        "unet": ["model.diffusion_model."],
        "vae": ["first_stage_model."],
        "text_encoder": ["conditioner.embedders.0.transformer."],
        "text_encoder_2": ["conditioner.embedders.1.model."],
    },
    "abilities": ["weights", "break", "embeddings", "clip_skip", "refiner"],
    "training": {"billions": {"": 2.57}, "text_billions": 0.82, "whole": True},
    "variants": {
        "few-step": {
            "label": "SDXL Lightning, Turbo",
            "when": r"^name=.*(lightning|turbo|hyper(?![a-z])|dmd)",
            "preset": {"side": 1024, "steps": 6, "cfg": 1.5, "sampler": "Euler a SGM Uniform"},
            "vram_gb": 8,
            "hub_id": "stabilityai/stable-diffusion-xl-base-1.0",
        },
        "pony": {
            "label": "Pony",
            "when": r"^name=.*pony",
            "preset": {"side": 1024, "steps": 25, "cfg": 7, "sampler": "Euler a"},
            "vram_gb": 8,
            "hub_id": "stabilityai/stable-diffusion-xl-base-1.0",
        },
        "v-prediction": {
            "label": "SDXL v-prediction",
            "when": r'^_v_pred:|^name=.*v[-_ ]?pred|^scheduler\.prediction_type="v_prediction"',
            "preset": {"side": 1024, "steps": 28, "cfg": 4.5, "sampler": "Euler"},
            "prediction": "v",
            "doubt": "is taken to be v-prediction from its name. If it is not, set its prediction",
            "vram_gb": 8,
            "hub_id": "stabilityai/stable-diffusion-xl-base-1.0",
        },
        "illustrious": {
            "label": "Illustrious, NoobAI",
            "when": r"^name=.*(illustrious|noob)",
            "preset": {"side": 1024, "steps": 26, "cfg": 5.5, "sampler": "Euler a"},
            "vram_gb": 8,
            "hub_id": "stabilityai/stable-diffusion-xl-base-1.0",
        },
        "base": {
            "label": "SDXL",
            "preset": {"side": 1024, "steps": 25, "cfg": 6, "sampler": "DPM++ 2M"},
            "vram_gb": 8,
            "hub_id": "stabilityai/stable-diffusion-xl-base-1.0",
        },
    },
}


class StableDiffusionXL(XLModel):
    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.text_encoders = {
            "te1": self.clip.add("text_encoder", "clip_l", penultimate=True),
            "te2": self.clip.add("text_encoder_2", "clip_g", projects=True),
        }

    def time_ids(self, text: Conditioning, width: int, height: int) -> list[float]:
        return [height, width, 0, 0, height, width]  # original size, crop, and target size


MODEL = StableDiffusionXL
