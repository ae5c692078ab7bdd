"""Stable Diffusion 3 and 3.5: two CLIPs and, if the model has it, T5."""

from typing import Any

import diffusers
import torch
from diffusers import SD3Transformer2DModel
from torch import Tensor

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.worker.engine.model import Conditioning, DenoiseInputs, TextInput, stack_pooled
from longbrush_agent.worker.families.common.clip import ClipStack
from longbrush_agent.worker.families.common.flow import FlowModel, Velocity
from longbrush_agent.worker.families.common.t5 import T5
from longbrush_agent.worker.families.common.tiny import clip, flow, t5, wide_vae
from longbrush_agent.worker.loading.component_loader import ComponentLoader
from longbrush_agent.worker.loading.names import rules

T5_TOKENS = 256
NAMING = rules(
    (r"^pos_embed\.proj", "x_embedder.proj"),
    (r"^time_text_embed\.timestep_embedder", "t_embedder.mlp"),
    (r"^time_text_embed\.text_embedder", "y_embedder.mlp"),
    (r"linear_1", "0"),
    (r"linear_2", "2"),
    (r"^proj_out", "final_layer.linear"),
    (r"^norm_out\.linear", "final_layer.adaLN_modulation.1"),
    (r"^transformer_blocks\.(\d+)\.(?=.*(context|add))", r"joint_blocks.\1.context_block."),
    (r"^transformer_blocks\.(\d+)\.", r"joint_blocks.\1.x_block."),
    (r"norm1(_context)?\.linear", "adaLN_modulation.1"),
    (r"to_[qkv]\Z|add_[qkv]_proj", "qkv"),
    (r"to_out\.0|to_add_out", "proj"),
    (r"norm_(?:added_)?([qk])", r"ln_\1"),
    (r"ff(_context)?\.net\.0\.proj", "mlp.fc1"),
    (r"ff(_context)?\.net\.2", "mlp.fc2"),
)


class StableDiffusion3(FlowModel):
    STACKS = ("transformer_blocks",)

    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.network = self.load_transformer(SD3Transformer2DModel, NAMING)
        self._clip = ClipStack(parts, self.dtype)
        self.text_encoders = {
            "te1": self._clip.add("text_encoder", "clip_l", projects=True),
            "te2": self._clip.add("text_encoder_2", "clip_g", projects=True),
        }
        self._t5 = T5(parts, "text_encoder_3", self.dtype) if parts.has("text_encoder_3") else None
        if self._t5:
            self.text_encoders["te3"] = self._t5.encoder

    def last_time(self, steps: int, shift: float) -> float:
        once_shifted = shift * 0.001 / (1 + (shift - 1) * 0.001)  # and then again, as stock does
        return 0.001 if self.scheduler.get("use_dynamic_shifting") else once_shifted

    def encode_text(self, words: TextInput) -> Conditioning:
        text, pooled = self._clip.encode(words, max(2, words.clip_skip), normed=False)
        width = self.network.config.joint_attention_dim
        if self._t5:
            t5 = self._t5.encode(words, T5_TOKENS)
        else:
            t5 = text.states.new_zeros(T5_TOKENS, width)
        clip = torch.nn.functional.pad(text.states, (0, width - text.states.shape[1]))
        text.states, text.pooled = torch.cat([clip, t5]), torch.cat(pooled)
        return text

    def velocity(self, texts: list[Conditioning], scene: DenoiseInputs) -> Velocity:
        longest = (self.network.config.pos_embed_max_size or 1 << 20) * 2 * self.pixels_per_latent
        if max(scene.size) > longest:
            message = f"{self.parts.name} cannot draw a side longer than {longest}."
            raise LongbrushError("bad_size", message, "Draw it smaller, and upscale it in tiles.")
        states, pooled = torch.stack([text.states for text in texts]), stack_pooled(texts)

        def velocity(x: Tensor, times: Tensor) -> Tensor:
            guess: Tensor = self.network(x, states, pooled, times * 1000).sample
            return guess

        return velocity


def tiny_pipeline() -> Any:
    network = SD3Transformer2DModel(
        sample_size=8,
        num_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=96,
        caption_projection_dim=32,
        pooled_projection_dim=64,
        pos_embed_max_size=12,
        dual_attention_layers=(0,),
        qk_norm="rms_norm",
    )
    return diffusers.StableDiffusion3Pipeline(
        network, flow(shift=3), wide_vae(), *clip(True), *clip(True, "!"), *t5(96)
    )


MODEL = StableDiffusion3
