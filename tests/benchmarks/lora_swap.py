"""Swapping LoRAs on a full-size SD 1.5 with random weights, beside stock diffusers.

    .venv/bin/python -m tests.benchmarks.lora_swap [RANK]

It needs about 12 GB of memory and 2 GB of temporary disk.
"""

import hashlib
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import diffusers
import psutil
import torch
import transformers

from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from tests.support import tiny
from tests.support.engine import Artist
from tests.support.originals import save

SWAPS, PAIRS = 50, 15
RANK = int(sys.argv[1]) if len(sys.argv) > 1 else 32
LAYERS = r"attn\d\.to_(q|k|v|out\.0)|ff\.net\.(0\.proj|2)|self_attn\.\w+_proj|mlp\.fc\d"


def save_full_size(folder):
    text = transformers.CLIPTextModel(
        transformers.CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    )
    unet = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    parts = tiny.vae(), text, tiny.clip()[1], unet, tiny.discrete()
    diffusers.StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False).to(
        torch.float16
    ).save_pretrained(folder)


def save_lora(path, pipe):
    tensors = {}
    for prefix, network in (("lora_unet_", pipe.unet), ("lora_te_text_model_", pipe.text_encoder)):
        for name, module in network.named_modules():
            if re.search(rf"({LAYERS})\Z", name):
                layer = prefix + name.replace(".", "_")
                tensors[f"{layer}.lora_up.weight"] = (
                    torch.randn(module.out_features, RANK).half() / 50
                )
                tensors[f"{layer}.lora_down.weight"] = (
                    torch.randn(RANK, module.in_features).half() / 50
                )
                tensors[f"{layer}.alpha"] = torch.tensor(RANK / 2)
    return save(path, tensors)


def fingerprint(model):
    digest = hashlib.sha256()
    for network in (model.network, *model.text_encoders.values()):
        for weight in network.parameters():
            digest.update(weight.contiguous().numpy())
    return digest.hexdigest()


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def main(folder):
    save_full_size(folder / "model")
    pipe = diffusers.StableDiffusionPipeline.from_pretrained(folder / "model", dtype=torch.float32)
    files = [save_lora(folder / f"{name}.safetensors", pipe) for name in "ab"]
    artist = Artist(folder / "model", steps=1)
    artist.draw()
    for file in files:
        artist.add(file)
    kit, before = artist.engine.runner.pipeline, fingerprint(artist.model)
    prompts = ("<lora:a:0.35>", "<lora:b:0.35>", "")
    jobs = [draft_job(artist.library, Request(p, model=str(folder / "model"))).job for p in prompts]

    def ours(number):
        kit.load(
            jobs[number].plan.recipe, {m.sha256: m for m in jobs[number].manifests}, lambda _: None
        )

    def stock_unmerged(number):
        pipe.unload_lora_weights()
        pipe.load_lora_weights(files[number], "next", weight_name=files[number].name)
        pipe.set_adapters("next", 0.35)

    def stock_merged(number):
        pipe.unfuse_lora()
        stock_unmerged(number)
        pipe.fuse_lora()

    first = timed(ours, 1)
    print(
        f"First merge, which copies the weights: {first:.2f} s, {kit.lora_effects[0].layers} layers"
    )
    for name, stock in (("left unmerged", stock_unmerged), ("merged", stock_merged)):
        pairs = [(timed(ours, n % 2), timed(stock, n % 2)) for n in range(PAIRS + 1)][1:]
        mine, theirs = map(statistics.median, zip(*pairs, strict=True))
        print(f"Swap: {mine:.2f} s; stock, {name}: {theirs:.2f} s; ratio {mine / theirs:.2f}")
    sizes = []
    for swap in range(SWAPS):
        ours(swap % 2)
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    print(
        f"Memory over {SWAPS} swaps: {sizes[-1] - sizes[1]:+.0f} MB, at most "
        f"{max(sizes) - sizes[1]:+.0f} MB"
    )
    ours(2)
    print("Weights afterwards:", "identical" if fingerprint(artist.model) == before else "CHANGED")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
