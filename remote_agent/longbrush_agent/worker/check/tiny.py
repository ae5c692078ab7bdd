"""Each family's real architecture with random weights, in a few hundred kilobytes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from longbrush_agent.worker.bench.weights import NOISE_SCHEDULE, clip_tokenizer, t5_tokenizer

CHAT = "<{{ messages[0].content }}>{% if not enable_thinking %}no{% endif %}"


def clip(projects: bool = False, pad: str | None = None) -> tuple[Any, Any]:
    config = transformers.CLIPTextConfig(
        vocab_size=578,
        bos_token_id=576,
        eos_token_id=577,
        pad_token_id=577,
        hidden_size=32,
        intermediate_size=64,
        num_attention_heads=4,
        num_hidden_layers=3,
        projection_dim=32,
    )
    tokenizer = clip_tokenizer(config)
    if pad:
        tokenizer.pad_token = pad
    kind = transformers.CLIPTextModelWithProjection if projects else transformers.CLIPTextModel
    return kind(config), tokenizer


def t5(width: int) -> tuple[Any, Any]:
    tokenizer = t5_tokenizer()
    config = transformers.T5Config(
        vocab_size=len(tokenizer),
        d_model=width,
        d_kv=8,
        d_ff=32,
        num_layers=2,
        num_heads=2,
        feed_forward_proj="gated-gelu",
    )
    return transformers.T5EncoderModel(config), tokenizer


def qwen(layers: int, kind: Any) -> tuple[Any, Any]:
    letters = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    tokenizer = transformers.Qwen2Tokenizer(vocab={c: n for n, c in enumerate(letters)}, merges=[])
    tokenizer.chat_template = CHAT
    config = transformers.Qwen3Config(
        vocab_size=len(letters),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=layers,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=8,
        initializer_range=0.2,
    )
    return kind(config), tokenizer


def vae(**changes: Any) -> Any:
    return diffusers.AutoencoderKL(
        block_out_channels=(8, 16, 32, 32),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        norm_num_groups=1,
        sample_size=64,
        scaling_factor=0.9820753931999207,
        **changes,
    )


def wide_vae() -> Any:
    return vae(
        latent_channels=16, shift_factor=0.1, use_quant_conv=False, use_post_quant_conv=False
    )


def unet(text_width: int, numbers: int = 0, **changes: Any) -> Any:
    extra = {"addition_embed_type": "text_time", "addition_time_embed_dim": 8} if numbers else {}
    settings = {
        "sample_size": 8,
        "block_out_channels": (16, 32),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
        "norm_num_groups": 4,
        "attention_head_dim": (2, 4),
        "transformer_layers_per_block": (1, 2 if numbers else 1),
        "use_linear_projection": True,
        "cross_attention_dim": text_width,
        "projection_class_embeddings_input_dim": numbers * 8 + 32 if numbers else None,
    }
    return diffusers.UNet2DConditionModel(**settings | extra | changes)


def discrete(**changes: Any) -> Any:
    return diffusers.EulerDiscreteScheduler(**NOISE_SCHEDULE, **changes)


def flow(**settings: Any) -> Any:
    return diffusers.FlowMatchEulerDiscreteScheduler(**settings)


def sd15(**changes: Any) -> Any:
    network = unet(32, use_linear_projection=False, **changes)
    return diffusers.StableDiffusionPipeline(
        vae(), *clip(), network, discrete(), None, None, requires_safety_checker=False
    )


def sd2() -> Any:
    scheduler = discrete(prediction_type="v_prediction")
    return diffusers.StableDiffusionPipeline(
        vae(), *clip(pad="!"), unet(32), scheduler, None, None, requires_safety_checker=False
    )


def sdxl() -> Any:
    encoders, tokenizers = zip(clip(), clip(True, "!"), strict=True)
    return diffusers.StableDiffusionXLPipeline(
        vae(), *encoders, *tokenizers, unet(64, 6), discrete(timestep_spacing="leading")
    )


def sdxl_refiner() -> Any:
    encoder, tokenizer = clip(True, "!")
    return diffusers.StableDiffusionXLImg2ImgPipeline(
        vae(),
        None,
        encoder,
        None,
        tokenizer,
        unet(32, 5),
        discrete(),
        requires_aesthetics_score=True,
        force_zeros_for_empty_prompt=False,
    )


def sd3() -> Any:
    network = diffusers.SD3Transformer2DModel(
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


def flux1(guidance: bool = True) -> Any:
    network = diffusers.FluxTransformer2DModel(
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


def flux2_klein() -> Any:
    network = diffusers.Flux2Transformer2DModel(
        in_channels=32,
        num_layers=1,
        num_single_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=48,
        axes_dims_rope=(4, 4, 4, 4),
        guidance_embeds=False,
    )
    coder = diffusers.AutoencoderKLFlux2(
        block_out_channels=(8, 8, 16, 16), layers_per_block=1, latent_channels=8, norm_num_groups=2
    )
    coder.bn.running_mean.normal_(0, 0.2)
    coder.bn.running_var.uniform_(0.5, 2)
    return diffusers.Flux2KleinPipeline(
        flow(use_dynamic_shifting=True), coder, *qwen(28, transformers.Qwen3ForCausalLM), network
    )


def z_image() -> Any:
    network = diffusers.ZImageTransformer2DModel(
        dim=32,
        n_layers=2,
        n_refiner_layers=1,
        n_heads=2,
        n_kv_heads=2,
        cap_feat_dim=16,
        axes_dims=[8, 4, 4],
        axes_lens=[1536, 32, 32],
    )
    for token in (network.x_pad_token, network.cap_pad_token):
        token.data.normal_()
    return diffusers.ZImagePipeline(
        flow(shift=3), wide_vae(), *qwen(3, transformers.Qwen3Model), network
    )


BUILDERS: dict[str, Callable[..., Any]] = {
    f.__name__: f for f in (sd15, sd2, sdxl, sdxl_refiner, sd3, flux1, flux2_klein, z_image)
}


def save_tiny(family: str, folder: Path) -> Path:
    torch.manual_seed(0)
    BUILDERS[family]().save_pretrained(folder)
    return folder
