"""Dequantises GGUF's block formats with tensor arithmetic alone.

diffusers' own versions build small tables on the host at every call, which makes a card wait.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from longbrush_agent.contract.probe.header import GGUF_BLOCKS

# Whole numbers as [blocks, groups, weights], and each group's scale and offset.
Terms = tuple[Tensor, Tensor, Tensor | None]
IQ4_KINDS = (20, 23)
IQ4_VALUES = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def terms(data: Tensor, kind: int) -> Terms:
    """Split blocks into the terms of `number * scale + offset`. IQ4 numbers index `IQ4_VALUES`."""
    numbers, scale, offset = _READERS[kind](data.reshape(-1, GGUF_BLOCKS[kind][1]))
    grouped = numbers.reshape(*scale.shape, -1)
    return grouped, scale[..., None], None if offset is None else offset[..., None]


def _half(blocks: Tensor, at: int) -> Tensor:
    return blocks[:, at : at + 2].view(torch.float16).float()


def _fields(packed: Tensor, bits: int, run: int) -> Tensor:
    """Unpack bit fields: the lowest `bits` of each byte in a run of bytes, then the next bits."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device=packed.device)[:, None]
    fields = packed.reshape(len(packed), -1, 1, run) >> shifts
    return fields.bitwise_and_((1 << bits) - 1).flatten(1)


def _centred(numbers: Tensor, middle: int) -> Tensor:
    return numbers.view(torch.int8) - middle


def _five_bits(blocks: Tensor) -> Tensor:
    return _fields(blocks[:, -16:], 4, 16) | _fields(blocks[:, -20:-16], 1, 1) << 4


def _k_scales(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Unpack a K-quant's eight scales and eight minimums, of six bits each, from twelve bytes."""
    first, second, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = torch.cat([first & 63, rest & 15 | first >> 6 << 4], 1)
    minimums = torch.cat([second & 63, rest >> 4 | second >> 6 << 4], 1)
    return _half(blocks, 0) * scales, -_half(blocks, 2) * minimums


def _q2_k(blocks: Tensor) -> Terms:
    scales, minimums = blocks[:, :16] & 15, blocks[:, :16] >> 4
    numbers = _fields(blocks[:, 16:80], 2, 32)
    return numbers, _half(blocks, 80) * scales, -_half(blocks, 82) * minimums


def _q3_k(blocks: Tensor) -> Terms:
    numbers = _fields(blocks[:, 32:96], 2, 32) | _fields(blocks[:, :32], 1, 32) << 2
    scales = _fields(blocks[:, 96:104], 4, 8) | _fields(blocks[:, 104:108], 2, 4) << 4
    return _centred(numbers, 4), _half(blocks, 108) * _centred(scales, 32), None


def _q5_k(blocks: Tensor) -> Terms:
    numbers = _fields(blocks[:, 48:], 4, 32) | _fields(blocks[:, 16:48], 1, 32) << 4
    return numbers, *_k_scales(blocks)


def _q6_k(blocks: Tensor) -> Terms:
    numbers = _fields(blocks[:, :128], 4, 64) | _fields(blocks[:, 128:192], 2, 32) << 4
    return _centred(numbers, 32), _half(blocks, 208) * blocks[:, 192:208].view(torch.int8), None


def _iq4_xs(blocks: Tensor) -> Terms:
    scales = _fields(blocks[:, 4:8], 4, 1) | _fields(blocks[:, 2:4], 2, 1) << 4
    return _fields(blocks[:, 8:], 4, 16), _half(blocks, 0) * _centred(scales, 32), None


_READERS: dict[int, Callable[[Tensor], Terms]] = {
    2: lambda b: (_centred(_fields(b[:, 2:], 4, 16), 8), _half(b, 0), None),  # Q4_0
    3: lambda b: (_fields(b[:, 4:], 4, 16), _half(b, 0), _half(b, 2)),  # Q4_1
    6: lambda b: (_centred(_five_bits(b), 16), _half(b, 0), None),  # Q5_0
    7: lambda b: (_five_bits(b), _half(b, 0), _half(b, 2)),  # Q5_1
    8: lambda b: (b[:, 2:].view(torch.int8), _half(b, 0), None),  # Q8_0
    10: _q2_k,
    11: _q3_k,
    12: lambda b: (_fields(b[:, 16:], 4, 32), *_k_scales(b)),  # Q4_K
    13: _q5_k,
    14: _q6_k,
    20: lambda b: (_fields(b[:, 2:], 4, 16), _half(b, 0), None),  # IQ4_NL
    23: _iq4_xs,
}
