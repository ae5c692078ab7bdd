"""FLUX.1: T5 gives the text, and CLIP one pooled vector. Dev takes its guidance as an input.

The makers' repositories are gated. Single files of both variants borrow from an open copy of
schnell, which is under Apache-2.0 and has the same encoders and VAE as dev.
"""

import dataclasses
import re
from typing import Any

import torch
from diffusers import FluxTransformer2DModel
from torch import Tensor
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from longbrush_agent.contract.probe.lora_names import NETWORK
from longbrush_agent.contract.prompt.emphasis import BREAK
from longbrush_agent.worker.device import upload
from longbrush_agent.worker.engine.model import Conditioning, DenoiseInputs, TextInput, stack_pooled
from longbrush_agent.worker.families.common.clip import ClipStack
from longbrush_agent.worker.families.common.flow import FlowModel, Velocity
from longbrush_agent.worker.families.common.flux_names import FLUX_NAMING
from longbrush_agent.worker.families.common.t5 import T5
from longbrush_agent.worker.loading.component_loader import ComponentLoader, Weights

FACTS = {
    "label": "FLUX.1",
    "signs": {
        r'^index\._class_name="Flux(Img2Img)?Pipeline"': 9,
        r"_vector_in_|_(img|txt)_mod_lin:|single_blocks_\d+_modulation": 9,
        r"single_transformer_blocks_\d+_(attn_to_[qkv]|proj_mlp|proj_out|norm_linear):": 9,
        r"double_blocks_([89]|1\d)_|single_blocks_\d+_linear2:15360$": 8,
        r"^network_(double|single)_blocks_\d": 6,
        r"^network_transformer_blocks_\d+_(attn|ff|norm1)_": 4,
        r"^base=flux-?1|^te[23]_encoder_block_": 2,
        r"^te1_.*(_proj|fc1):768$": 1,
    },
    "components": {
        "transformer": ["model.diffusion_model.", "diffusion_model."],
        "vae": ["vae.", "first_stage_model."],
        "text_encoder": ["text_encoders.clip_l.transformer."],
        "text_encoder_2": ["text_encoders.t5xxl.transformer."],
    },
    "refusals": {
        r"_(img_in|x_embedder):(128|384)$": "is FLUX.1 Fill, Canny or Depth, which needs a control picture",  # noqa: E501
        r"_(img_in|x_embedder):(?!(0|64)$)": "takes inputs that Longbrush cannot give it",
        r"_distilled_guidance_layer_": "is Chroma",
        r"_txt_in_individual_token_refiner_": "is a video model",
    },
    "layers": [
        r"(img|txt)_in|(time|vector|guidance)_in_(in|out)_layer",
        r"final_layer_(linear|adaLN_modulation_1)",
        r"double_blocks_\d+_(img|txt)_(mod_lin|mlp_[02]|attn_(qkv|proj|norm_(query|key)_norm))",
        r"single_blocks_\d+_(linear[12]|modulation_lin|norm_(query|key)_norm)",
        r"(x|context)_embedder|time_text_embed_(timestep|text|guidance)_embedder_linear_[12]",
        r"norm_out_linear|proj_out",
        r"transformer_blocks_\d+_(norm1(_context)?_linear|ff(_context)?_net_(0_proj|2))",
        r"transformer_blocks_\d+_attn_(to_([qkv]|out_0|add_out)|add_[qkv]_proj|norm_(added_)?[qk])",
        r"single_transformer_blocks_\d+_(norm_linear|proj_(mlp|out)|attn_(to_[qkv]|norm_[qk]))",
    ],
    "depths": {"double_blocks|transformer_blocks": 19, "single_(?:transformer_)?blocks": 38},
    "abilities": ["weights"],
    "size_step": 16,
    "flow": True,
    "training": {"billions": {"": 11.9}, "text_billions": 4.9},
    "variants": {
        "dev": {
            "label": "FLUX.1 dev",
            "when": r"_guidance_(in|embedder)_|^transformer\.guidance_embeds=true",
            "preset": {"side": 1024, "steps": 24, "cfg": 1, "guidance": 3.5},
            "vram_gb": 24,
            "hub_id": "unsloth/FLUX.1-schnell",
        },
        "schnell": {
            "label": "FLUX.1 schnell",
            "preset": {"side": 1024, "steps": 4, "cfg": 1},
            "vram_gb": 24,
            "hub_id": "unsloth/FLUX.1-schnell",
        },
    },
}
T5_TOKENS = 512
USUAL_GUIDANCE = 3.5


def _settings_from(weights: Weights) -> dict[str, Any]:
    """Derive the settings in which dev, schnell and pruned versions differ from one config."""

    def count(stack: str) -> int:
        blocks = filter(None, map(re.compile(rf"(?:{stack})_(\d+)_").match, weights))
        return len({block[1] for block in blocks})

    return {
        "guidance_embeds": any("guidance" in name for name in weights),
        "num_layers": count("double_blocks|transformer_blocks") or 1,
        "num_single_layers": count("single_blocks|single_transformer_blocks") or 1,
    }


class Flux(FlowModel):
    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.network = parts.network(
            FluxTransformer2DModel,
            "transformer",
            self.dtype,
            lambda _: [FLUX_NAMING],
            adjust=_settings_from,
        )
        is_dev = self.network.config.guidance_embeds
        if is_dev != parts.config("transformer/config.json").get("guidance_embeds", False):
            self.scheduler |= {"use_dynamic_shifting": is_dev, "shift": 1}  # the other variant's
        self._clip, self._t5 = ClipStack(parts, self.dtype), T5(parts, "text_encoder_2", self.dtype)
        self.text_encoders = {
            "te1": self._clip.add("text_encoder", "clip_l"),
            "te2": self._t5.encoder,
        }

    def lora_target(self, name: str) -> Any:
        return super().lora_target(name if name in (NETWORK, "te1") else "te2")  # kohya's T5 is te3

    def encode_text(self, words: TextInput) -> Conditioning:
        words = dataclasses.replace(
            words, embeddings={}, runs=tuple(r for r in words.runs if r != BREAK)
        )
        (pooled,) = self._clip.encode(words, 1, normed=True)[1]
        return Conditioning(self._t5.encode(words, T5_TOKENS), pooled)

    def velocity(self, texts: list[Conditioning], scene: DenoiseInputs) -> Velocity:
        states, pooled = torch.stack([text.states for text in texts]), stack_pooled(texts)
        height, width = (side // 2 for side in self.latent_shape(scene.size)[1:])
        grid = torch.cartesian_prod(*map(torch.arange, (1, height, width)))
        image_ids = upload(grid.float(), self.device)
        text_ids, guidance = image_ids.new_zeros(states.shape[1], 3), None
        if self.network.config.guidance_embeds:
            wanted = USUAL_GUIDANCE if scene.recipe.guidance is None else scene.recipe.guidance
            guidance = torch.full((len(texts),), float(wanted), device=self.device)

        def velocity(x: Tensor, times: Tensor) -> Tensor:
            tokens = pixel_unshuffle(x, 2).flatten(2).mT
            output = self.network(
                tokens, states, pooled, times, image_ids, text_ids, guidance
            ).sample
            return pixel_shuffle(output.mT.unflatten(2, (height, width)), 2)

        return velocity


MODEL = Flux
