"""Weights that stay quantised in memory, and are unpacked for each use."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Packed(NamedTuple):
    """`data` is bytes, with a row for each of the weight's rows. `kind` is a torch dtype, with one
    `scale` for each row, or the number of a GGUF type."""

    data: Tensor
    kind: torch.dtype | int
    shape: tuple[int, ...]
    scale: Tensor

    @staticmethod
    def of(weight: Tensor) -> "Packed":
        """Eight bits a weight. Rounding back to the fp8 or Q4 grid that a weight came from would
        undo most of a LoRA's small change, and this finer grid keeps it."""
        scale = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
        data = (weight / scale).round().to(torch.int8).view(torch.uint8)
        return Packed(data, torch.int8, tuple(weight.shape), scale)

    def unpack(self, dtype: torch.dtype) -> Tensor:
        if self.kind == torch.int8:  # in one pass over memory, with no fp32 copy between
            dense = torch.empty_like(self.data, dtype=dtype)
            return torch.mul(self.data.view(torch.int8), self.scale, out=dense).reshape(self.shape)
        if isinstance(self.kind, torch.dtype):
            return (self._bytes_as_numbers(self.kind) * self.scale).to(dtype).reshape(self.shape)
        from diffusers.quantizers.gguf import utils as ggml

        weights, block_bytes = ggml.GGML_QUANT_SIZES[self.kind]
        blocks = self.data.reshape(-1, block_bytes)
        values: Tensor = ggml.dequantize_functions[self.kind](blocks, weights, block_bytes)
        return values.to(dtype).reshape(self.shape)

    def _bytes_as_numbers(self, kind: torch.dtype) -> Tensor:
        if self.data.device.type != "mps":
            return self.data.view(kind).float()
        table = torch.arange(256, dtype=torch.uint8).view(kind).float()  # Apple's GPUs have no fp8
        return table.to(self.data.device)[self.data.int()]

    def rows(self, start: int, stop: int) -> "Packed":
        shape = (stop - start, *self.shape[1:])
        return Packed(self.data[start:stop], self.kind, shape, self.scale[start:stop])

    def copied_to(self, device: torch.device | str) -> "Packed":
        data, scale = (part.to(device, copy=True) for part in (self.data, self.scale))
        return self._replace(data=data, scale=scale)


class PackedLinear(nn.Linear):
    """A subclass, so that offloading treats it as it does any linear layer."""

    data: Tensor
    scale: Tensor

    def __init__(self, packed: Packed, bias: nn.Parameter | None, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = packed.shape
        self.compute_dtype = dtype
        self.register_parameter("bias", bias)
        self.store(packed)

    def store(self, packed: Packed) -> None:
        self._kind = packed.kind
        self.register_buffer("data", packed.data)
        self.register_buffer("scale", packed.scale)

    @property
    def packed(self) -> Packed:
        return Packed(self.data, self._kind, (self.out_features, self.in_features), self.scale)

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.packed.unpack(self.compute_dtype)
