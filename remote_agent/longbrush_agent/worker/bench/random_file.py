"""Writing a safetensors file of random weights as fast as the disk takes them.

Drawing twelve billion random numbers would take minutes, so each tensor is cut from a small pool
that repeats. No tensor is ever held whole.
"""

import functools
import math
import random
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import torch

from longbrush_agent.worker.loading.tensors import safetensors_header

POOL_SIZE = 1_000_003  # a prime, so that no two rows of a matrix are the same


def save_random(
    path: Path, shapes: Mapping[str, tuple[int, ...]], dtype: torch.dtype, scale: float = 1
) -> None:
    """Write random weights. Matrices have `scale` times PyTorch's initial range, which keeps
    activations within half precision. A norm's weights are ones, and biases are zeros."""
    header = safetensors_header({k: (dtype, it) for k, it in shapes.items()}, {"format": "pt"})
    offsets = random.Random(0)

    @functools.cache
    def pool(fan_in: int) -> memoryview:
        bound, generator = scale * fan_in**-0.5, torch.Generator().manual_seed(fan_in)
        numbers = torch.empty(POOL_SIZE).uniform_(-bound, bound, generator=generator)
        return _bytes_of(numbers.to(dtype))

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(header)
        for name, shape in shapes.items():
            if len(shape) == 1:
                file.write(_bytes_of(torch.full(shape, float(name.endswith("weight"))).to(dtype)))
            else:
                start = offsets.randrange(POOL_SIZE) * dtype.itemsize
                size = math.prod(shape) * dtype.itemsize
                _write_repeating(file, pool(math.prod(shape[1:])), start, size)


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.view(torch.uint8).numpy().data


def _write_repeating(file: BinaryIO, pool: memoryview, start: int, size: int) -> None:
    while size:
        size -= file.write(pool[start : start + size])
        start = 0
