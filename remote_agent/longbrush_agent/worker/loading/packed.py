"""A linear layer whose weight stays quantised in memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from longbrush_agent.worker.loading.quantised import Packed, hadamard

__all__ = ["Factors", "Packed", "PackedLinear"]

Factors = tuple[Tensor, Tensor]  # a LoRA's down and up matrices, with its strength in the second
PRODUCT_STEP = 16  # the cards' 8-bit kernels want sides in multiples of this, and more rows
ROTATION_GROUP = 256
FP8_LARGEST, INT8_LARGEST = 448, 127


class PackedLinear(nn.Linear):
    """Unpacks its weight for each use, or with `in_eight_bits` multiplies it as it is.

    LoRAs leave the stored weight alone: they are `factors` that run beside it, or a `change` to
    the unpacked fp32 matrix.
    """

    data: Tensor
    scale: Tensor

    def __init__(self, packed: Packed, bias: nn.Parameter | None, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = packed.shape
        self.compute_dtype = dtype
        self.factors: Factors | None = None
        self.change: Callable[[Tensor], Tensor] | None = None
        self.in_eight_bits = False
        self.register_parameter("bias", bias)
        self.store(packed)

    def store(self, packed: Packed) -> None:
        tensors = packed.tensors()
        self._form: dict[str, Any] = {k: v for k, v in packed._asdict().items() if k not in tensors}
        self._buffers.clear()
        self._buffers.update(tensors)
        self.product_kind = product_kind(packed)

    @property
    def packed(self) -> Packed:
        fields: dict[str, Any] = {**self._form, **self._buffers}
        return Packed(**fields)

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """The equivalent dense matrix, LoRAs included."""
        weight = self._unpacked()
        return weight if self.factors is None else weight.addmm(self.factors[1], self.factors[0])

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features)
        if self.in_eight_bits and self.product_kind is not None and len(rows) > PRODUCT_STEP:
            result = eight_bit_product(rows, self.packed, self.bias)
        else:
            result = functional.linear(rows, self._unpacked(), self.bias)
        if self.factors is not None:
            down, up = self.factors
            result = result.addmm_(rows @ down.T, up.T)
        return result.view(*x.shape[:-1], self.out_features)

    def _unpacked(self) -> Tensor:
        if self.change is None:
            return self.packed.unpack(self.compute_dtype)
        return self.change(self.packed.unpack(torch.float32)).to(self.compute_dtype)


def quantise_int8(matrix: Tensor, move: Callable[[Tensor], Tensor]) -> Packed:
    """Quantise an fp32 matrix to int8. As in ConvRot, groups of inputs are rotated first if
    possible, which spreads outliers so that both the weight and its inputs round well."""
    if matrix.shape[1] % ROTATION_GROUP:
        return Packed.of(matrix)
    rotation = move(hadamard(ROTATION_GROUP))
    rotated = (matrix.view(-1, ROTATION_GROUP) @ rotation).view(matrix.shape)
    return Packed.of(rotated)._replace(rotation=rotation)


def product_kind(packed: Packed) -> torch.dtype | None:
    """Return the 8-bit dtype in which a card could multiply this weight, if there is one."""
    suits = packed.is_row_scaled and not packed.full_precision
    if not suits or any(side % PRODUCT_STEP for side in packed.shape):
        return None
    return next((kind for kind in (torch.int8, torch.float8_e4m3fn) if kind == packed.kind), None)


def eight_bit_product(rows: Tensor, packed: Packed, bias: Tensor | None) -> Tensor:
    """Compute `rows @ weight.T + bias`, with the rows rounded to the weight's own dtype.

    Each row has its own scale, so a picture does not depend on the others in its batch. The scales
    are applied afterwards, because only some cards' kernels take one for each row.
    """
    rows = rows.contiguous()  # the kernels take no other layout
    if packed.rotation is not None:  # which spreads a row's outliers, as it did the weight's
        groups = rows.reshape(-1, len(packed.rotation))
        rows = (groups @ packed.rotation.to(rows.dtype)).view(rows.shape)
    largest = torch.linalg.vector_norm(rows, float("inf"), 1, keepdim=True).float().clamp(min=1e-12)
    if packed.kind == torch.int8:
        scale = largest / INT8_LARGEST
        rounded = (rows / scale).round_().to(torch.int8)
        product = torch._int_mm(rounded, packed.data.view(torch.int8).T)
    else:
        scale, one, kind = largest / FP8_LARGEST, largest.new_ones(()), torch.float8_e4m3fn
        rounded = (rows / scale).clamp_(-FP8_LARGEST, FP8_LARGEST).to(kind)
        # Unscaled, the sums would overflow fp16.
        product = torch._scaled_mm(
            rounded, packed.data.view(kind).T, one, one, out_dtype=torch.bfloat16
        )
    result: Tensor = (product * scale).mul_(packed.scale.T)
    return (result if bias is None else result.add_(bias)).to(rows.dtype)
