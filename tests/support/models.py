"""Models and jobs for tests, made on the spot."""

import json
import secrets
import shutil
import tempfile
from pathlib import Path

import msgspec

from longbrush.core.home import PRACTICE_FOLDER, Home
from longbrush.core.library.library import Library
from longbrush_agent.contract.plan import Job, Manifest, ModelFile, Plan
from longbrush_agent.contract.recipe import ModelRef, Recipe

LIBRARY = "1" * 16
UNET = "unet/diffusion_pytorch_model.safetensors"
VAE = "vae/diffusion_pytorch_model.safetensors"


def recipe(model=None, **changes):
    model = model or ModelRef("practice", "sd15", "0" * 64)
    usual = Recipe(model, "blue square on white", "", 64, 64, 15, 3.0, "Euler", "Uniform", 1)
    return msgspec.structs.replace(usual, **changes)


def job(count, library=LIBRARY, **changes):
    files = Manifest((ModelFile("model_index.json", 2, "0" * 64),))
    return Job(secrets.token_hex(8), library, Plan(recipe(**changes), count), files)


def known(folder):
    with tempfile.TemporaryDirectory() as scratch:
        library = Library(Home.at(Path(scratch)))
        try:
            return library.models.resolve(str(folder))
        finally:
            library.database.close()


def practice_copy(folder):
    """The practice model's weights under another hash, so that it counts as the user's own."""
    shutil.copytree(PRACTICE_FOLDER, folder)
    edit_json(folder / "model_index.json", _name_or_path=folder.name)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(path, change):
    from safetensors.torch import load_file, save_file

    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path, {"format": "pt"})


def save_tiny_sdxl(folder):
    """SDXL's architecture with random weights, in a few hundred kilobytes."""
    import diffusers
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizers = [
        transformers.CLIPTokenizer.from_pretrained(PRACTICE_FOLDER / "tokenizer") for _ in range(2)
    ]
    tokenizers[1].pad_token = "!"
    text = transformers.CLIPTextConfig.from_pretrained(PRACTICE_FOLDER / "text_encoder")
    text.update({"projection_dim": 16, "num_hidden_layers": 3, "dtype": "float32"})
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(16, 32),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=(2, 4),
        transformer_layers_per_block=(1, 2),
        use_linear_projection=True,
        cross_attention_dim=64,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=6 * 8 + 16,
    )
    vae = diffusers.AutoencoderKL.from_config(
        diffusers.AutoencoderKL.load_config(PRACTICE_FOLDER / "vae")
    )
    scheduler = diffusers.EulerDiscreteScheduler.from_pretrained(
        PRACTICE_FOLDER / "scheduler", timestep_spacing="leading"
    )
    encoders = transformers.CLIPTextModel(text), transformers.CLIPTextModelWithProjection(text)
    diffusers.StableDiffusionXLPipeline(
        vae, *encoders, *tokenizers, unet, scheduler
    ).save_pretrained(folder)
    return folder
