"""FLUX.2 klein. Reference pictures join the sequence as further tokens."""

import math

import torch
from diffusers import AutoencoderKLFlux2, Flux2Transformer2DModel
from torch import Tensor
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from longbrush_agent.worker.device import upload
from longbrush_agent.worker.engine.model import Conditioning, DenoiseInputs, Size, TextInput
from longbrush_agent.worker.families.common.flow import FlowModel, Velocity
from longbrush_agent.worker.families.common.flux_names import FLUX_NAMING
from longbrush_agent.worker.families.common.qwen import Qwen
from longbrush_agent.worker.loading.component_loader import ComponentLoader

FACTS = {
    "label": "FLUX.2 klein",
    "signs": {
        r'^index\._class_name="Flux2KleinPipeline"': 9,
        # FLUX.2 dev has the same names, and is wider.
        r"_stream_modulation\w*:(?!6144$)|_(to_qkv_mlp_proj|ff_linear_in):(?!6144$)": 9,
        r"single_blocks_\d+_linear2:(12288|16384)$|_img_attn_qkv:4096$|_img_mlp_2:9216$": 8,
        r"^network_(double|single)_blocks_\d": 6,
        r"^network_transformer_blocks_\d+_attn_": 4,
    },
    "components": {
        "transformer": ["model.diffusion_model.", "diffusion_model."],
        "vae": ["vae.", "first_stage_model."],
        "text_encoder": [
            "text_encoders.qwen3_4b.transformer.",
            "text_encoders.qwen3_8b.transformer.",
        ],
    },
    "layers": [
        r"(img|txt)_in|time_in_(in|out)_layer|final_layer_(linear|adaLN_modulation_1)",
        r"(double_stream_modulation_(img|txt)|single_stream_modulation)_lin(ear)?",
        r"double_blocks_\d+_(img|txt)_(mlp_[02]|attn_(qkv|proj|norm_(query|key)_norm))",
        r"single_blocks_\d+_(linear[12]|norm_(query|key)_norm)",
        r"(x|context)_embedder|time_guidance_embed_(timestep|guidance)_embedder_linear_[12]",
        r"norm_out_linear|proj_out|transformer_blocks_\d+_ff(_context)?_linear_(in|out)",
        r"transformer_blocks_\d+_attn_(to_([qkv]|out_0|add_out)|add_[qkv]_proj|norm_(added_)?[qk])",
        r"single_transformer_blocks_\d+_attn_(to_(qkv_mlp_proj|out)|norm_[qk])",
    ],
    "depths": {"double_blocks|transformer_blocks": 8, "single_(?:transformer_)?blocks": 24},
    "abilities": ["references"],
    "size_step": 16,
    "flow": True,
    "training": {"billions": {"9b": 9.1, "": 3.9}, "text_billions": 4.0},
    "variants": {
        "9b-base": {
            "label": "FLUX.2 klein 9B base",
            "when": r"(?s)(_blocks_7_(img_attn|attn_add)|\.num_layers=8$).*^name=[^\n]*base",
            "preset": {"side": 1024, "steps": 50, "cfg": 4},
            "vram_gb": 29,
            "hub_id": "black-forest-labs/FLUX.2-klein-9B",
        },
        "9b": {
            "label": "FLUX.2 klein 9B",
            "when": r"_blocks_7_(img_attn|attn_add)|^transformer\.num_layers=8$",
            "preset": {"side": 1024, "steps": 4, "cfg": 1},
            "vram_gb": 29,
            "hub_id": "black-forest-labs/FLUX.2-klein-9B",
        },
        "4b-base": {
            "label": "FLUX.2 klein 4B base",
            "when": r"^name=.*base|^index\.is_distilled=false",
            "preset": {"side": 1024, "steps": 50, "cfg": 4},
            "vram_gb": 13,
            "hub_id": "black-forest-labs/FLUX.2-klein-4B",
        },
        "4b": {
            "label": "FLUX.2 klein 4B",
            "preset": {"side": 1024, "steps": 4, "cfg": 1},
            "vram_gb": 13,
            "hub_id": "black-forest-labs/FLUX.2-klein-4B",
        },
    },
}
TEXT_TOKENS = 512
TEXT_LAYERS = (9, 18, 27)
REFERENCE_SPACING = 10  # on the first of the four position axes


class Klein(FlowModel):
    """FLUX.2 klein, whose latents are the VAE's in normalised patches of 2x2."""

    VAE = AutoencoderKLFlux2

    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self.network = parts.network(
            Flux2Transformer2DModel, "transformer", self.dtype, lambda _: [FLUX_NAMING]
        )
        self._qwen = Qwen(parts, self.dtype)
        self.text_encoders = {"te1": self._qwen.encoder}

    @property
    def pixels_per_latent(self) -> int:
        return 2 * super().pixels_per_latent

    def latent_shape(self, size: Size) -> tuple[int, ...]:
        channels, height, width = super().latent_shape(size)
        return 4 * channels, height, width

    def tokens(self, size: Size) -> int:
        return math.prod(self.latent_shape(size)[1:])

    def _statistics(self) -> tuple[Tensor, Tensor]:
        mean, variance = self.vae.bn.running_mean.float(), self.vae.bn.running_var.float()
        spread = (variance + self.vae.config.batch_norm_eps).sqrt()
        return mean[:, None, None], spread[:, None, None]

    def to_vae(self, latents: Tensor) -> Tensor:
        mean, spread = self._statistics()
        return pixel_shuffle(latents * spread + mean, 2)

    def from_vae(self, code: Tensor) -> Tensor:
        mean, spread = self._statistics()
        return (pixel_unshuffle(code, 2) - mean) / spread

    def shift(self, steps: int, size: Size) -> float:
        """Interpolate Black Forest Labs' two linear fits in token count, at 10 and 200 steps."""
        tokens = self.tokens(size)
        at_10, at_200 = 8.73809524e-05 * tokens + 1.89833333, 0.00016927 * tokens + 0.45666666
        return math.exp(at_200 if tokens > 4300 else at_10 + (at_200 - at_10) * (steps - 10) / 190)

    def encode_text(self, words: TextInput) -> Conditioning:
        layers, warnings = self._qwen.hidden_states(words, thinking=False, length=TEXT_TOKENS)
        return Conditioning(
            torch.cat([layers[at] for at in TEXT_LAYERS], dim=-1), warnings=warnings
        )

    def lora_key(self, path: str) -> str:
        return f"diffusion_model.{FLUX_NAMING(path)}"

    def _position_ids(self, first: int, *lengths: int) -> Tensor:
        grid = torch.cartesian_prod(torch.tensor([first]), *map(torch.arange, lengths))
        return upload(grid, self.device)

    def velocity(self, texts: list[Conditioning], scene: DenoiseInputs) -> Velocity:
        states = torch.stack([text.states for text in texts])
        grids = [self.latent_shape(scene.size)[1:], *(each.shape[1:] for each in scene.references)]
        image_ids = torch.cat(
            [self._position_ids(n * REFERENCE_SPACING, *grid, 1) for n, grid in enumerate(grids)]
        )
        text_ids = self._position_ids(0, 1, 1, states.shape[1])
        references = [
            each.flatten(1).T.to(self.dtype).expand(len(texts), -1, -1) for each in scene.references
        ]

        def velocity(x: Tensor, times: Tensor) -> Tensor:
            own = x.flatten(2).mT
            output: Tensor = self.network(
                torch.cat([own, *references], dim=1), states, times, image_ids, text_ids
            ).sample
            return output[:, : own.shape[1]].mT.reshape(x.shape)

        return velocity


MODEL = Klein
