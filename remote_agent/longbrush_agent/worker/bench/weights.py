"""Full-size SD 1.5 and SDXL with random weights, which take as long to draw with as real ones."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

from longbrush_agent.contract.bench import Prepare, Prepared
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.files import format_size
from longbrush_agent.worker.bench.shelf import Shelf
from longbrush_agent.worker.engine.device import Hardware, available_devices

LORA_RANK = 32
_ATTENTION = r"attentions.*attn\d\.to_(q|k|v|out\.0)\Z"
_FEED_FORWARD = r"attentions.*ff\.net\.(0\.proj|2)\Z"
_WEIGHTS = {"sd15": 1.07e9, "sdxl": 3.47e9}
_VOCABULARY = 49408
_CLIP_L = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
_CLIP_G = {
    "hidden_size": 1280,
    "intermediate_size": 5120,
    "num_attention_heads": 20,
    "num_hidden_layers": 32,
    "projection_dim": 1280,
    "hidden_act": "gelu",
}
_VAE = {
    "block_out_channels": (128, 256, 512, 512),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "layers_per_block": 2,
}
_XL_UNET = {
    "sample_size": 128,
    "block_out_channels": (320, 640, 1280),
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
    "transformer_layers_per_block": (1, 2, 10),
    "attention_head_dim": (5, 10, 20),
    "cross_attention_dim": 2048,
    "use_linear_projection": True,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 2816,
}


def prepare(request: Prepare, shelf: Shelf, say: Callable[[str], None]) -> Prepared:
    family, model, lora = family_named(request.family), request.model, None
    devices = available_devices()
    shelf.folder.mkdir(parents=True, exist_ok=True)
    if model is None:
        _check_room(family.name, shelf.folder, on_cpu=devices[0] == "cpu")
        say(f"Building {family.label} with random weights")
        save_model(family.name, shelf.folder / "model")
        model = shelf.lend(shelf.folder / "model")
    if config := next((file for file in model.files if file.path == "unet/config.json"), None):
        settings = json.loads(shelf.path_of(config).read_bytes())
        save_lora(settings, shelf.folder / "lora" / "main.safetensors")
        lora = shelf.lend(shelf.folder / "lora")
    return Prepared(model, lora, devices)


def _check_room(family: str, folder: Path, on_cpu: bool) -> None:
    """A CPU holds the weights in fp32, and a system that runs short kills the process."""
    half_bytes = _WEIGHTS[family] * 2
    memory = half_bytes * (3 if on_cpu else 1.2), Hardware.open("cpu").free_bytes()
    disk = half_bytes * 1.2, shutil.disk_usage(folder).free
    for what, (needed, free) in (("memory", memory), ("disk", disk)):
        if needed > free:
            message = (
                f"Measuring {family_named(family).label} needs {format_size(needed)} of {what}, "
                f"and the host has {format_size(free)} free."
            )
            raise LongbrushError("no_room", message, "Free some, or measure a smaller model.")


def empty_networks(family: str) -> dict[str, Any]:
    text = transformers.CLIPTextConfig
    with torch.device("meta"):
        networks = {"text_encoder": transformers.CLIPTextModel(text(**_CLIP_L))}
        if family == "sdxl":
            return networks | {
                "text_encoder_2": transformers.CLIPTextModelWithProjection(text(**_CLIP_G)),
                "unet": diffusers.UNet2DConditionModel(**_XL_UNET),
                "vae": diffusers.AutoencoderKL(**_VAE, sample_size=1024, scaling_factor=0.13025),
            }
        return networks | {
            "unet": diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768),
            "vae": diffusers.AutoencoderKL(**_VAE, sample_size=512, force_upcast=False),
        }


def save_model(family: str, folder: Path) -> None:
    torch.manual_seed(0)
    parts = empty_networks(family)
    for name, network in list(parts.items()):
        tensors = {key: _random(key, each.shape) for key, each in network.state_dict().items()}
        if name.startswith("text_encoder"):
            network.config.save_pretrained(folder / name)
            named = {_published(key): tensor for key, tensor in tensors.items()}
            save_file(named, folder / name / "model.safetensors", {"format": "pt"})
            parts[name.replace("text_encoder", "tokenizer")] = _tokenizer()
        else:
            network.save_config(folder / name)
            save_file(tensors, folder / name / "diffusion_pytorch_model.safetensors")
    parts["scheduler"] = diffusers.EulerDiscreteScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1
    )
    index: dict[str, object] = {
        "_class_name": f"StableDiffusion{'XL' if family == 'sdxl' else ''}Pipeline"
    }
    for name, part in parts.items():
        index[name] = [type(part).__module__.partition(".")[0], type(part).__name__]
        if not isinstance(part, torch.nn.Module):
            part.save_pretrained(folder / name)
    (folder / "model_index.json").write_text(json.dumps(index))


def save_lora(unet_config: dict[str, Any], path: Path) -> None:
    """In kohya's layout, on the attention and feed-forward layers, as most are trained. SDXL's
    has only the first: the copy that undoes the others would not fit in a host of 24 GB."""
    with torch.device("meta"):
        unet = diffusers.UNet2DConditionModel.from_config(unet_config)
    is_xl = unet_config.get("addition_embed_type") == "text_time"
    tensors, layers = {}, _ATTENTION if is_xl else f"{_ATTENTION}|{_FEED_FORWARD}"
    for name, module in unet.named_modules():
        if re.search(layers, name):
            layer, (rows, columns) = "lora_unet_" + name.replace(".", "_"), module.weight.shape
            tensors[f"{layer}.lora_up.weight"] = _random("", (rows, LORA_RANK)) / 4
            tensors[f"{layer}.lora_down.weight"] = _random("", (LORA_RANK, columns))
            tensors[f"{layer}.alpha"] = torch.tensor(float(LORA_RANK))
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)


def _random(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """PyTorch's own scale for a new layer, which keeps activations within half precision."""
    tensor = torch.empty(shape, dtype=torch.float16)
    if len(shape) == 1:
        return tensor.fill_(name.endswith("weight"))
    bound = tensor[0].numel() ** -0.5
    return tensor.uniform_(-bound, bound)


def _published(key: str) -> str:
    """transformers 5 dropped a prefix that published files have, and that ComfyUI looks for."""
    return key if key.startswith(("text_model.", "text_projection.")) else f"text_model.{key}"


def _tokenizer() -> Any:
    """A token for each letter, with CLIP's two marks at their usual numbers."""
    letters = [each + end for end in ("", "</w>") for each in sorted(ByteLevel.alphabet())]
    unused = [f"unused{number}" for number in range(_VOCABULARY - len(letters) - 2)]
    tokens = [*letters, *unused, "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)
