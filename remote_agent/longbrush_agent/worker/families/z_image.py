"""Z-Image. Its time runs the other way, and CFG 1 is off, where stock diffusers wants a 0."""

import torch
from diffusers import ZImageTransformer2DModel
from torch import Tensor

from longbrush_agent.worker.engine.model import Conditioning, DenoiseInputs, TextInput
from longbrush_agent.worker.families.common.flow import FlowModel, Velocity
from longbrush_agent.worker.families.common.qwen import Qwen
from longbrush_agent.worker.loading.component_loader import ComponentLoader
from longbrush_agent.worker.loading.names import rules

FACTS = {
    "label": "Z-Image",
    "signs": {
        r'^index\._class_name="ZImage(Img2Img)?Pipeline"': 9,
        r"_cap_pad_token:": 9,  # which Lumina, whose other names it shares, lacks
        r"^network_(layers|noise_refiner|context_refiner)_\d+_(attention|feed_forward|adaLN)": 7,
    },
    "components": {
        "transformer": ["model.diffusion_model.", "diffusion_model."],
        "vae": ["vae.", "first_stage_model."],
        "text_encoder": ["text_encoders.qwen3_4b.transformer."],
    },
    "layers": [
        r"(x|cap)_pad_token|cap_embedder_[01]|t_embedder_mlp_[02]|x_embedder|all_x_embedder_2-1",
        r"(final_layer|all_final_layer_2-1)_(linear|adaLN_modulation_1)",
        r"(layers|(noise|context)_refiner)_\d+_(adaLN_modulation_0|feed_forward_w[123])",
        r"(layers|(noise|context)_refiner)_\d+_(attention|ffn)_norm[12]",
        r"(layers|(noise|context)_refiner)_\d+_attention_(qkv|out|[qk]_norm)",
        r"(layers|(noise|context)_refiner)_\d+_attention_(to_([qkv]|out_0)|norm_[qk])",
    ],
    "depths": {"layers": 30, "noise_refiner|context_refiner": 2},
    "size_step": 16,
    "flow": True,
    "training": {"billions": {"": 6.2}, "text_billions": 4.0},
    "variants": {
        "base": {
            "label": "Z-Image",
            "when": (
                r"^name=(.*base|(?!.*turbo)(.*zib(v\d|[^a-z\n]|$)|z[-_ ]?image($|[-_. ]"
                r"((b|mx|nv)?fp?\d|i?q\d|u?int\d|w\da\d|e[45]m\d|convrot|sdnq|scaled))))"
            ),
            "preset": {"side": 1024, "steps": 30, "cfg": 4},
            "vram_gb": 20,
            "hub_id": "Tongyi-MAI/Z-Image",
        },
        "turbo": {
            "label": "Z-Image Turbo",
            "preset": {"side": 1024, "steps": 8, "cfg": 1},
            "vram_gb": 20,
            "hub_id": "Tongyi-MAI/Z-Image-Turbo",
        },
    },
}
NAMING = rules(
    (r"^all_(x_embedder|final_layer)\.2-1", r"\1"),
    (r"to_[qkv]\Z", "qkv"),
    (r"to_out\.0", "out"),
    (r"norm_([qk])", r"\1_norm"),
)


class ZImage(FlowModel):
    STACKS = ("layers",)

    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.network = parts.network(
            ZImageTransformer2DModel, "transformer", self.dtype, lambda _: [NAMING]
        )
        self._qwen = Qwen(parts, self.dtype)
        self.text_encoders = {"te1": self._qwen.encoder}

    def encode_text(self, words: TextInput) -> Conditioning:
        layers, warnings = self._qwen.hidden_states(words, thinking=True)
        return Conditioning(layers[-2], warnings=warnings)

    def lora_key(self, path: str) -> str:
        return f"diffusion_model.{path}"

    def velocity(self, texts: list[Conditioning], scene: DenoiseInputs) -> Velocity:
        states = [text.states for text in texts]

        def velocity(x: Tensor, times: Tensor) -> Tensor:
            frames = self.network(list(x[:, :, None]), 1 - times, states, return_dict=False)[0]
            return -torch.stack(frames)[:, :, 0]

        return velocity


MODEL = ZImage
