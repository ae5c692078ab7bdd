"""Reference quantisers, written from the formats' definitions and sharing no code with the loader.

Each takes a weight, and returns the tensors that a file holds for its layer, by the ends of their
names, and what those are worth.
"""

import json
import math

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def mark(**settings):
    return torch.tensor(list(json.dumps(settings).encode()), dtype=torch.uint8)


def hadamard(size):
    """The sign flips for each pair of digits, of the row and the column, that has it flipped in
    the seed: base 4 with an antidiagonal of -1, or Sylvester's if the size is no power of 4."""
    bits = size.bit_length() - 1
    row, column = torch.arange(size)[:, None], torch.arange(size)
    if bits % 2:
        flips = sum((row & column) >> at & 1 for at in range(bits))
    else:
        flips = sum((row >> at & 3) + (column >> at & 3) == 3 for at in range(0, bits, 2))
    return (1 - flips % 2 * 2) / math.sqrt(size)


def rotated(weight, group):
    return (weight.reshape(-1, group) @ hadamard(group)).reshape(weight.shape)


def convrot(weight, group=16, nested=False):
    turned = rotated(weight, group)
    scale = turned.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
    whole = (turned / scale).round()
    settings = {"convrot": True, "convrot_groupsize": group}
    stored = {
        "weight": whole.to(torch.int8),
        "weight_scale": scale,
        "comfy_quant": mark(
            format="int8_tensorwise", **({"params": settings} if nested else settings)
        ),
    }
    return stored, rotated(whole * scale, group)


def fp8(weight, kind=torch.float8_e4m3fn):
    scale = weight.abs().max() / torch.finfo(kind).max
    stored = {
        "weight": (weight / scale).to(kind),
        "weight_scale": scale,
        "input_scale": torch.tensor(0.5),
        "comfy_quant": mark(format=str(kind).removeprefix("torch.")),
    }
    return stored, stored["weight"].float() * scale


def swizzled(scales):
    """cuBLAS's order: tiles of 128 rows and 4 columns, in which rows 32 apart are neighbours."""
    height, width = -(-len(scales) // 128) * 128, -(-scales.shape[1] // 4) * 4
    row, column = torch.arange(len(scales))[:, None], torch.arange(scales.shape[1])
    tile = row // 128 * (width // 4) + column // 4
    flat = torch.zeros(height * width, dtype=torch.uint8)
    flat[tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4] = scales.view(torch.uint8)
    return flat.view(height, width).view(scales.dtype)


def mxfp8(weight):
    blocks = weight.unflatten(1, (-1, 32))
    power = (blocks.abs().amax(2, keepdim=True) / 448).log2().ceil().clamp(min=-126)
    small = (blocks / 2**power).to(torch.float8_e4m3fn)
    stored = {
        "weight": small.flatten(1),
        "weight_scale": swizzled((power[..., 0] + 127).to(torch.uint8)),
        "comfy_quant": mark(format="mxfp8"),
    }
    return stored, (small.float() * 2**power).flatten(1)


def nvfp4(weight, smooth=False):
    """With `smooth`, the layer's inputs are scaled first, as in AWQ."""
    columns = torch.linspace(0.5, 2, weight.shape[1]) if smooth else 1
    blocks = (weight / columns).unflatten(1, (-1, 16))
    overall = blocks.abs().max() / (448 * 6)
    own = (blocks.abs().amax(2, keepdim=True) / 6 / overall).clamp(2**-9, 448)
    own = own.to(torch.float8_e4m3fn)
    step = own.float() * overall
    nearest = ((blocks / step).abs()[..., None] - E2M1).abs().argmin(-1)
    codes = (nearest + 8 * (blocks < 0)).flatten(1)
    stored = {
        "weight": (codes[:, ::2] * 16 + codes[:, 1::2]).to(torch.uint8),
        "weight_scale": swizzled(own[..., 0]),
        "weight_scale_2": overall,
        "comfy_quant": mark(format="nvfp4"),
    }
    if smooth:
        stored["pre_quant_scale"] = columns
    return stored, (E2M1[nearest] * blocks.sign() * step).flatten(1) * columns


def sdnq(weight, group=0, unsigned=False, rank=0, transposed=False, rotation=0):
    """Groups are of inputs. A convolution has a scale for each place in its kernel."""
    stored, rest, low = {}, rotated(weight, rotation) if rotation else weight, 0
    if rank:
        left, values, right = torch.linalg.svd(rest.flatten(1), full_matrices=False)
        stored = {"svd_up": left[:, :rank] * values[:rank], "svd_down": right[:rank]}
        low = (stored["svd_up"] @ stored["svd_down"]).reshape(weight.shape)
    rest, axis = ((rest - low).unflatten(1, (-1, group)), 2) if group else (rest - low, 1)
    if unsigned:
        stored["zero_point"] = zero = rest.amin(axis, keepdim=True)
        scale = (rest.amax(axis, keepdim=True) - zero) / 255
    else:
        zero, scale = 0, rest.abs().amax(axis, keepdim=True) / 127
    whole = ((rest - zero) / scale).round()
    stored |= {"weight": whole.to(torch.uint8 if unsigned else torch.int8), "scale": scale}
    worth = (whole * scale + zero).reshape(weight.shape) + low
    if transposed:
        stored = {end: tensor.T for end, tensor in stored.items()}
    return stored, rotated(worth, rotation) if rotation else worth


def quantise(tensors, quantiser, multiple=32):
    """A file's tensors with every matrix of a suitable width quantised, and what they are worth."""
    stored, worth = dict(tensors), dict(tensors)
    for name, tensor in tensors.items():
        if name.endswith(".weight") and tensor.dim() == 2 and tensor.shape[1] % multiple == 0:
            own, worth[name] = quantiser(tensor.float())
            stored |= {name.removesuffix("weight") + end: each for end, each in own.items()}
    return stored, worth


def marks_in_header(stored, strip=""):
    """The same file with its marks as metadata, under names that lack the prefix `strip`."""
    layers = {
        name.removesuffix(".comfy_quant").removeprefix(strip): json.loads(bytes(tensor.tolist()))
        for name, tensor in stored.items()
        if name.endswith(".comfy_quant")
    }
    tensors = {name: each for name, each in stored.items() if not name.endswith(".comfy_quant")}
    told = {"format_version": "1.0", "layers": layers}
    return tensors, {"_quantization_metadata": json.dumps(told)}
