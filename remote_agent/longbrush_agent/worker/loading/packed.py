"""A linear layer whose weight stays quantised in memory, and is unpacked for each use."""

import torch
from torch import Tensor, nn

from longbrush_agent.worker.loading.quantised import Packed

__all__ = ["Packed", "PackedLinear"]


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
        self._form = {k: v for k, v in packed._asdict().items() if not isinstance(v, Tensor)}
        self._buffers.clear()
        self._buffers.update(packed.tensors())

    @property
    def packed(self) -> Packed:
        return Packed(**self._form, **self._buffers)  # type: ignore[arg-type]

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.packed.unpack(self.compute_dtype)
