"""A quantised weight as its file stores it, and how to unpack it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Packed(NamedTuple):
    """`data` is bytes, with a row for each of the weight's rows. `kind` is a torch dtype, with one
    `scale` for each row, or the number of a GGUF type. With a `rotation`, each group of inputs was
    multiplied by that matrix before it was rounded. A `full_precision` layer's maker asks that its
    inputs are never rounded to 8 bits."""

    data: Tensor
    kind: torch.dtype | int
    shape: tuple[int, ...]
    scale: Tensor
    rotation: Tensor | None = None
    full_precision: bool = False

    @staticmethod
    def of(weight: Tensor) -> "Packed":
        """Eight bits a weight. Rounding back to the fp8 or Q4 grid that a weight came from would
        undo most of a LoRA's small change, and this finer grid keeps it."""
        scale = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
        data = (weight / scale).round().to(torch.int8).view(torch.uint8)
        return Packed(data, torch.int8, tuple(weight.shape), scale)

    @property
    def is_row_scaled(self) -> bool:
        """Whether the weight is plain fp8 or int8 times one fp32 scale a row, perhaps rotated."""
        return (
            self.kind in (torch.int8, torch.float8_e4m3fn, torch.float8_e5m2)
            and self.scale.dtype == torch.float32
            and self.scale.shape == (len(self.data), 1)
            and self.tensors().keys() <= {"data", "scale", "rotation"}
        )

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
        return self._replace(data=self.data[start:stop], shape=shape, scale=self.scale[start:stop])

    def tensors(self) -> dict[str, Tensor]:
        """Every field that is a tensor, by its name."""
        return {name: each for name, each in self._asdict().items() if isinstance(each, Tensor)}

    def map(self, change: Callable[[Tensor], Tensor]) -> "Packed":
        changed: dict[str, Any] = {name: change(each) for name, each in self.tensors().items()}
        return self._replace(**changed)

    def copied_to(self, device: torch.device | str) -> "Packed":
        return self.map(lambda tensor: tensor.to(device, copy=True))
