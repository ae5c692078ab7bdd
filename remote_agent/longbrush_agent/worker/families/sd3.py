"""Stable Diffusion 3 and 3.5: two CLIPs and, if the model has it, T5."""

import torch
from diffusers import SD3Transformer2DModel
from torch import Tensor

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.worker.engine.model import Conditioning, DenoiseInputs, TextInput, stack_pooled
from longbrush_agent.worker.families.common.clip import ClipStack
from longbrush_agent.worker.families.common.flow import FlowModel, Velocity
from longbrush_agent.worker.families.common.t5 import T5
from longbrush_agent.worker.loading.component_loader import ComponentLoader
from longbrush_agent.worker.loading.names import rules

FACTS = {
    "label": "SD 3",
    "signs": {
        r'^index\._class_name="StableDiffusion3(Img2Img)?Pipeline"': 9,
        r"_joint_blocks_\d|_pos_embed_proj:": 9,
        r"^network_transformer_blocks_\d+_attn2_|^network_transformer_blocks_\d+_attn_to_q:(1536|2432)$": 8,  # noqa: E501
        r"^network_transformer_blocks_\d+_(attn|ff|norm1)_": 4,
        r"^base=(sd3|stable-diffusion-v?3)|^te3_encoder_block_": 2,
        r"^te2_encoder_layers_|^embedding=clip_g$": 3,
        r"^te1_.*(_proj|fc1):768$": 1,
    },
    "components": {
        "transformer": ["model.diffusion_model.", "diffusion_model."],
        "vae": ["first_stage_model.", "vae."],
        "text_encoder": ["text_encoders.clip_l.transformer."],
        "text_encoder_2": ["text_encoders.clip_g.transformer."],
        "text_encoder_3": ["text_encoders.t5xxl.transformer."],
    },
    "layers": [
        r"pos_embed|x_embedder_proj|[ty]_embedder_mlp_[02]|context_embedder",
        r"final_layer_(linear|adaLN_modulation_1)",
        r"joint_blocks_\d+_(x|context)_block_(adaLN_modulation_1|mlp_fc[12])",
        r"joint_blocks_\d+_(x|context)_block_attn2?_(qkv|proj|ln_[qk])",
        r"pos_embed_(proj|pos_embed)|time_text_embed_(timestep|text)_embedder_linear_[12]",
        r"norm_out_linear|proj_out",
        r"transformer_blocks_\d+_(norm1(_context)?_linear|ff(_context)?_net_(0_proj|2))",
        r"transformer_blocks_\d+_attn2?_(to_([qkv]|out_0)|norm_[qk])",
        r"transformer_blocks_\d+_attn_(to_add_out|add_[qkv]_proj|norm_added_[qk])",
    ],
    "depths": {"joint_blocks|transformer_blocks": 38},
    "optional": ["text_encoder_3"],
    "abilities": ["weights", "break", "embeddings", "clip_skip"],
    "size_step": 16,
    "flow": True,
    "training": {"billions": {"3.5-large": 8.1, "": 2.3}, "text_billions": 5.6},
    "variants": {
        "3.5-large-turbo": {
            "label": "SD 3.5 Large Turbo",
            "when": r"^name=.*turbo",
            "preset": {"side": 1024, "steps": 4, "cfg": 1},
            "vram_gb": 24,
            "hub_id": "stabilityai/stable-diffusion-3.5-large",
        },
        "3.5-large": {
            "label": "SD 3.5 Large",
            "when": r"_blocks_37_|^transformer\.num_layers=38",
            "preset": {"side": 1024, "steps": 28, "cfg": 4.5},
            "vram_gb": 24,
            "hub_id": "stabilityai/stable-diffusion-3.5-large",
        },
        "3.5-medium": {
            "label": "SD 3.5 Medium",
            "when": r'_attn2_|^transformer\.qk_norm="',
            "preset": {"side": 1024, "steps": 28, "cfg": 5},
            "vram_gb": 16,
            "hub_id": "stabilityai/stable-diffusion-3.5-medium",
        },
        "3-medium": {
            "label": "SD 3 Medium",
            "preset": {"side": 1024, "steps": 28, "cfg": 5},
            "vram_gb": 16,
            "hub_id": "stabilityai/stable-diffusion-3-medium-diffusers",
        },
    },
}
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
        self.network = parts.network(
            SD3Transformer2DModel, "transformer", self.dtype, lambda _: [NAMING]
        )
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


MODEL = StableDiffusion3
