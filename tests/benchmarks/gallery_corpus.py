"""Folders of 1024x1024 pictures with the metadata of A1111, ComfyUI and InvokeAI.

The newest have noisy pixels and weigh 1.6 MB, as real ones do. The rest have plain pixels, or
100,000 would fill 160 GB.
"""

import io
import itertools
import json
import os
import random
import zlib

from PIL import Image, ImageChops

FULL_SIZE, IN_A_FOLDER, LORAS = 1000, 1000, 2000
FIRST_S, APART_S = 1_700_000_000, 600
AFTER_HEADER = 33
WORDS = [
    "".join(parts)
    for parts in itertools.product(
        "bcdfghlmnprstvw", "aeiou", "lmnrst", ["", "a", "er", "ing", "y"]
    )
]
WEIGHTS = [*itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1))]


def write_pictures(folder, count, full_size=FULL_SIZE):
    chance, plain, noisy = random.Random(count), _png(0), _png(5)
    for number in range(count):
        pixels = noisy if number >= count - full_size else plain
        name, text = chance.choices((_a1111, _comfyui, _invokeai), (7, 2, 1))[0](_Draw(chance))
        body = b"tEXt" + name.encode() + b"\0" + text.encode()
        chunk = (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
        path = folder / f"{number // IN_A_FOLDER:03}" / f"{number:06}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pixels[:AFTER_HEADER] + chunk + pixels[AFTER_HEADER:])
        os.utime(path, (FIRST_S + number * APART_S,) * 2)


def _png(noise):
    ramp = Image.linear_gradient("L").resize((1024, 1024))
    bands = [ImageChops.add(ramp, Image.effect_noise(ramp.size, noise), 1.5) for _ in "rgb"]
    file = io.BytesIO()
    Image.merge("RGB", bands).save(file, "PNG")
    return file.getvalue()


class _Draw:
    def __init__(self, chance):
        words = chance.choices(WORDS, cum_weights=WEIGHTS, k=40)
        phrases = map(" ".join, zip(words[::2], words[1::2], strict=True))
        self.prompt = f"masterpiece, best quality, {', '.join(phrases)}"
        self.negative = "lowres, bad anatomy, bad hands, text, watermark, blurry, jpeg artifacts"
        self.model, self.seed = f"mix_{chance.randrange(30)}", chance.getrandbits(32)
        self.loras = [f"style_{chance.randrange(LORAS)}" for _ in range(chance.randrange(4))]


def _a1111(draw):
    tags = "".join(f" <lora:{name}:0.7>" for name in draw.loras)
    return "parameters", (
        f"{draw.prompt}{tags}\nNegative prompt: {draw.negative}\nSteps: 30, Sampler: DPM++ 2M, "
        f"Schedule type: Karras, CFG scale: 6, Seed: {draw.seed}, Size: 1024x1024, "
        f"Model hash: 6ce0161689, Model: {draw.model}, Clip skip: 2, Version: v1.10.1"
    )


def _comfyui(draw):
    graph = {}

    def node(kind, **inputs):
        graph[key := str(len(graph))] = {"class_type": kind, "inputs": inputs}
        return key

    last = checkpoint = node("CheckpointLoaderSimple", ckpt_name=f"{draw.model}.safetensors")
    for name in draw.loras:
        links = {"model": [last, 0], "clip": [last, 1]}
        last = node("LoraLoader", lora_name=name, strength_model=0.7, strength_clip=0.7, **links)
    sampler = node(
        "KSampler",
        **{"seed": draw.seed, "steps": 30, "cfg": 6, "sampler_name": "euler", "denoise": 1},
        model=[last, 0],
        positive=[node("CLIPTextEncode", text=draw.prompt, clip=[last, 1]), 0],
        negative=[node("CLIPTextEncode", text=draw.negative, clip=[last, 1]), 0],
        latent_image=[node("EmptyLatentImage", width=1024, height=1024, batch_size=1), 0],
    )
    node("SaveImage", images=[node("VAEDecode", samples=[sampler, 0], vae=[checkpoint, 2]), 0])
    return "prompt", json.dumps(graph)


def _invokeai(draw):
    return "invokeai_metadata", json.dumps(
        {
            **{"generation_mode": "sdxl_txt2img", "width": 1024, "height": 1024, "steps": 30},
            **{"positive_prompt": draw.prompt, "negative_prompt": draw.negative},
            **{"seed": draw.seed, "cfg_scale": 6, "scheduler": "euler"},
            "model": {"name": draw.model},
            "loras": [{"model": {"name": name}, "weight": 0.7} for name in draw.loras],
        }
    )
