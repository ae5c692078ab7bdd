"""FLUX.1: T5 gives the text, and CLIP one pooled vector. Dev takes its guidance as an input."""

import dataclasses
import re
from typing import Any

import diffusers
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
from longbrush_agent.worker.families.common.tiny import clip, flow, t5, wide_vae
from longbrush_agent.worker.loading.component_loader import ComponentLoader, Weights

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
        self.network = self.load_transformer(
            FluxTransformer2DModel, FLUX_NAMING, adjust=_settings_from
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
        runs = tuple(run for run in words.runs if run != BREAK)
        words = dataclasses.replace(words, embeddings={}, runs=runs)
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
            output = self.network(tokens, states, pooled, times, image_ids, text_ids, guidance)
            return pixel_shuffle(output.sample.mT.unflatten(2, (height, width)), 2)

        return velocity


def tiny_pipeline(guidance: bool = True) -> Any:
    network = FluxTransformer2DModel(
        num_layers=1,
        num_single_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=32,
        pooled_projection_dim=32,
        guidance_embeds=guidance,
        axes_dims_rope=(4, 6, 6),
    )
    return diffusers.FluxPipeline(
        flow(use_dynamic_shifting=guidance), wide_vae(), *clip(), *t5(32), network
    )


MODEL = Flux
