"""Small LoRA files and previews, made without torch."""

import io
import json
import random
import struct

from PIL import Image

# The first suits the practice model; its family is shown only by the header.
_CROSS = "lora_unet_down_blocks_0_attentions_0_transformer_blocks_0_attn2_to_k"
_LAYERS = {
    "sd15": (_CROSS, 32, "sd_v1"),
    "sdxl": ("lora_unet_input_blocks_4_1_transformer_blocks_0_attn2_to_k", 2048, "sdxl_base_v1-0"),
}


def lora_bytes(seed=0, family="sd15", metadata=None, padding=0):
    """`padding` bytes of a tensor that nothing uses make it larger."""
    layer, width, base = _LAYERS[family]
    numbers = random.Random(seed)
    shapes = {f"{layer}.lora_down.weight": (1, width), f"{layer}.lora_up.weight": (32, 1)}
    header, body = {"__metadata__": {"ss_base_model_version": base, **(metadata or {})}}, b""
    for name, shape in shapes.items():
        count = shape[0] * shape[1]
        data = struct.pack(f"<{count}f", *(numbers.uniform(-0.1, 0.1) for _ in range(count)))
        span = [len(body), len(body := body + data)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": span}
    if padding:
        span = [len(body), len(body := body + numbers.randbytes(padding))]
        header["padding"] = {"dtype": "U8", "shape": [padding], "data_offsets": span}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


def write_lora(path, seed=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lora_bytes(path.stem if seed is None else seed, **options))
    return path


def picture_bytes(colour, size=(96, 128), form="PNG"):
    data = io.BytesIO()
    Image.new("RGB", size, colour).save(data, form)
    return data.getvalue()
