"""A quantised weight as its file stores it, and how to unpack it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from longbrush_agent.contract.probe.marks import BLOCKS
from longbrush_agent.contract.probe.quantisation import TILE_COLUMNS, TILE_ROWS
from longbrush_agent.worker.loading import ggml

FP4 = torch.bits4x2  # two E2M1 numbers in a byte
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_FP4_IN_FP8 = 64  # how much smaller an FP4 number is once its bits stand in an fp8 byte


class Packed(NamedTuple):
    """A quantised weight. `data` is bytes, with a row for each of the weight's rows. `kind` is a
    torch dtype, or a GGUF type's number. `full_precision` forbids rounding its inputs to 8 bits.

    The weight is `(numbers * scale + offset + low_up @ low_down) @ rotation * column_scale`:
    - `scale` and `offset` are [rows, 1], or [rows, groups, 1, places in a convolution's kernel].
    - `block_scale` is a further scale for each block of MXFP8 or NVFP4: bytes in cuBLAS's tiles,
      of which `first_row` is the weight's first.
    - `rotation` is a symmetric Hadamard matrix, for each group of inputs.
    - `table` has the values for which the numbers of GGUF's IQ4 types stand.
    """

    data: Tensor
    kind: torch.dtype | int
    shape: tuple[int, ...]
    scale: Tensor
    rotation: Tensor | None = None
    full_precision: bool = False
    offset: Tensor | None = None
    block_scale: Tensor | None = None
    first_row: int = 0
    low_up: Tensor | None = None
    low_down: Tensor | None = None
    column_scale: Tensor | None = None
    table: Tensor | None = None

    @staticmethod
    def of(weight: Tensor) -> "Packed":
        """Quantise to int8 with a scale for each row. Rounding back to a weight's original fp8 or
        Q4 grid would undo most of a LoRA's small change, and this finer grid keeps it."""
        scale = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
        data = (weight / scale).round().to(torch.int8).view(torch.uint8)
        return Packed(data, torch.int8, tuple(weight.shape), scale)

    @property
    def is_row_scaled(self) -> bool:
        """Whether the weight is plain fp8 or int8 times one fp32 scale a row, perhaps rotated."""
        return (
            self.kind in (torch.int8, *FP8)
            and self.scale.dtype == torch.float32
            and self.scale.shape == (len(self.data), 1)
            and self.tensors().keys() <= {"data", "scale", "rotation"}
        )

    def unpack(self, dtype: torch.dtype) -> Tensor:
        """Dequantise into a new tensor, computing wholly on the data's device."""
        weight = _scaled(*self._terms(dtype), dtype).view(len(self.data), -1)
        if self.low_up is not None and self.low_down is not None:
            weight.addmm_(self.low_up.to(dtype), self.low_down.to(dtype))
        if self.rotation is not None:
            weight = weight.view(-1, len(self.rotation)) @ self.rotation.to(dtype)
        weight = weight.view(self.shape)
        return weight if self.column_scale is None else weight.mul_(self.column_scale)

    def _terms(self, dtype: torch.dtype) -> ggml.Terms:
        if isinstance(self.kind, int):
            numbers, scale, offset = ggml.terms(self.data, self.kind)
            return numbers if self.table is None else self.table[numbers.int()], scale, offset
        if self.block_scale is not None:
            return self._block_terms(self.block_scale, dtype)
        if self.kind in FP8:
            numbers = _from_fp8(self.data, self.kind, dtype)
        else:
            numbers = self.data.view(self.kind)
            numbers = numbers.clone() if self.kind == dtype else numbers
        if self.scale.dim() > 2:
            numbers = numbers.reshape(*self.scale.shape[:2], -1, self.scale.shape[3])
        return numbers, self.scale, self.offset

    def _block_terms(self, tiles: Tensor, dtype: torch.dtype) -> ggml.Terms:
        rows = self.shape[0]
        blocks = self.shape[1] // BLOCKS["nvfp4" if self.kind == FP4 else "mxfp8"]
        # Within a tile, the scales of rows that are 32 apart are neighbours.
        tiled = tiles.view(len(tiles) // TILE_ROWS, -1, 32, TILE_ROWS // 32, TILE_COLUMNS)
        in_order = tiled.permute(0, 3, 2, 1, 4).reshape(tiles.shape)
        own = in_order[self.first_row : self.first_row + rows, :blocks]
        if self.kind == FP4:  # the first of two values is in the high half of its byte
            halves = torch.stack([self.data, self.data << 4], -1)
            data = halves & 0x80 | (halves & 0x70) >> 2
            scale = _from_fp8(own, FP8[0], torch.float32) * (self.scale * _FP4_IN_FP8)
        else:  # the scale is the exponent of an fp32 number
            data, scale = self.data, (own.int() << 23).view(torch.float32)
        return _from_fp8(data, FP8[0], dtype).view(rows, blocks, -1), scale[..., None], None

    def rows(self, start: int, stop: int) -> "Packed":
        by_row = ("data", "scale", "offset", "low_up")
        own: dict[str, Any] = {n: t[start:stop] for n, t in self.tensors().items() if n in by_row}
        if self.block_scale is not None:
            tile, own["first_row"] = divmod(self.first_row + start, TILE_ROWS)
            end = math.ceil((self.first_row + stop) / TILE_ROWS)
            own["block_scale"] = self.block_scale[tile * TILE_ROWS : end * TILE_ROWS]
        return self._replace(shape=(stop - start, *self.shape[1:]), **own)

    def tensors(self) -> dict[str, Tensor]:
        """Return the fields that are tensors, by name."""
        return {name: each for name, each in self._asdict().items() if isinstance(each, Tensor)}

    def map(self, change: Callable[[Tensor], Tensor]) -> "Packed":
        changed: dict[str, Any] = {name: change(each) for name, each in self.tensors().items()}
        return self._replace(**changed)

    def copied_to(self, device: torch.device | str) -> "Packed":
        return self.map(lambda tensor: tensor.to(device, copy=True))


@functools.cache
def hadamard(size: int) -> Tensor:
    """Return the Hadamard matrix of ConvRot and SDNQ, which is its own inverse. It is cached, so do
    not modify it. A size that is no power of 4, which only SDNQ has, gets Sylvester's matrix."""
    with torch.device("cpu"), torch.inference_mode(False):
        is_power_of_4 = size.bit_length() % 2
        seed = 1 - 2 * torch.eye(4).flip(0) if is_power_of_4 else torch.tensor([[1.0, 1], [1, -1]])
        matrix = seed
        while len(matrix) < size:
            matrix = torch.kron(matrix, seed)
        return matrix / math.sqrt(size)


def _scaled(numbers: Tensor, scale: Tensor, offset: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Apply scale and offset in one pass, with no fp32 copy. Scales stay in fp32, since many are
    too small for fp16. `numbers` that already have this dtype are overwritten."""
    is_own = numbers.dtype == dtype and numbers.is_contiguous()
    result = numbers if is_own else numbers.new_empty(numbers.shape, dtype=dtype)
    if offset is None:
        return torch.mul(numbers, scale, out=result)
    return torch.addcmul(offset, numbers, scale, out=result)


def _from_fp8(data: Tensor, kind: torch.dtype, dtype: torch.dtype) -> Tensor:
    """Convert fp8 bytes. Apple's GPUs have no fp8, nor has Triton before the RTX 40 cards, so there
    the bits are moved to their places in an fp16 number."""
    if data.device.type != "mps" and not torch.compiler.is_compiling():
        return data.view(kind).to(dtype)
    bits = data.view(torch.int8).to(torch.int16)
    if kind == torch.float8_e5m2:
        return (bits << 8).view(torch.float16).to(dtype)
    return (bits << 7 & ~0x4000).view(torch.float16).to(dtype) * 256
