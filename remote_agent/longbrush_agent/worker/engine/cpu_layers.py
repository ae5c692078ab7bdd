"""Faster layers for a CPU, with the same results.

PyTorch gives matrix products to MKL, which runs at half of oneDNN's speed on AMD's processors.

oneDNN rearranges a convolution's weights at every call, which in a UNet's deep layers takes longer
than the arithmetic. Laid out channels-last, those weights are already a matrix, so the layer is one
matrix product and no second copy of them has to follow a LoRA swap.
"""

import itertools
import platform
from typing import Any

import torch
from diffusers.models.upsampling import Upsample2D
from torch import Tensor, nn
from torch.nn import functional

# oneDNN is the faster for layers that are narrower or larger than this.
MIN_PRODUCT_CHANNELS, MAX_PRODUCT_AREA = 256, 16 * 16
MIN_ONEDNN_WEIGHTS = 1 << 16  # a smaller product does not repay the call
FEW_ROWS = 64
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_HAS_ONEDNN = _IS_X86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def tune_for_cpu(network: Any) -> None:
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.numel() >= MIN_ONEDNN_WEIGHTS:
            module.__class__ = ProductLinear
        elif type(module) is nn.Conv2d and _is_plain(module):
            module.__class__ = ProductConv
        elif type(module) is Upsample2D and _is_plain(getattr(module, "conv", None), sides=(3,)):
            module.__class__ = FoldedUpsample if module.norm is None else Upsample2D


def _is_plain(conv: object, sides: tuple[int, ...] = (1, 3)) -> bool:
    return (
        isinstance(conv, nn.Conv2d)
        and (conv.stride, conv.dilation, conv.groups) == ((1, 1), (1, 1), 1)
        and any((conv.kernel_size, conv.padding) == ((n, n), (n // 2, n // 2)) for n in sides)
    )


def _multiply(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    if not _HAS_ONEDNN or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return functional.linear(x, matrix, bias)
    if torch.is_grad_enabled():
        learning: Tensor = _OneDnnMatmul.apply(x, matrix, bias)  # type: ignore[no-untyped-call]
        return learning
    rows, multiply = x.reshape(-1, x.shape[-1]), torch.ops.mkldnn._linear_pointwise
    if len(rows) > FEW_ROWS or not matrix.is_contiguous():
        product = multiply(rows, matrix, bias, "none", [], "")
    else:  # oneDNN rearranges its second matrix, so that should be the smaller
        product = multiply(matrix, rows.contiguous(), None, "none", [], "").T.contiguous()
        product = product if bias is None else product.add_(bias)
    return torch.unflatten(product, 0, x.shape[:-1])


class _OneDnnMatmul(torch.autograd.Function):
    """Autograd support for oneDNN's matrix product, which has none of its own."""

    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if matrix.requires_grad else None, matrix)
        return _multiply(x, matrix, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, matrix), wanted = context.saved_tensors, context.needs_input_grad
        rows = gradients[0].reshape(-1, len(matrix))
        return (
            _multiply(gradients[0], matrix.T, None) if wanted[0] else None,
            _multiply(rows.T, x.reshape(len(rows), -1).T, None) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve with stride 1 and "same" padding, as a matrix product where that is faster."""
    side, pad = weight.shape[-1], weight.shape[-1] // 2
    small = x.shape[2] * x.shape[3] <= MAX_PRODUCT_AREA
    if x.shape[1] < MIN_PRODUCT_CHANNELS or not (small or side == 1):
        return functional.conv2d(x, weight, bias, padding=pad)
    places = x.permute(0, 2, 3, 1)
    if side > 1:
        windows = functional.pad(places, (0, 0, *[pad] * 4)).unfold(1, side, 1).unfold(2, side, 1)
        places = windows.movedim(3, -1).flatten(3)
    matrix = weight.permute(0, 2, 3, 1).flatten(1)
    return _multiply(places, matrix, bias).permute(0, 3, 1, 2)


class ProductLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return _multiply(x, self.weight, self.bias)


class ProductConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return _convolve(x, self.weight, self.bias)


class FoldedUpsample(Upsample2D):  # type: ignore[misc]
    """A 2x upsample and 3x3 convolution, computed as four 2x2 convolutions of the input, one for
    each corner of a doubled pixel: 4/9 of the arithmetic."""

    _folded_from: tuple[int, int] | None = None

    def forward(self, x: Tensor, output_size: Any = None) -> Any:
        count, channels, height, width = x.shape
        doubles = output_size is None or tuple(output_size) == (2 * height, 2 * width)
        if not doubles or channels < MIN_PRODUCT_CHANNELS or torch.is_grad_enabled():
            return super().forward(x, output_size)
        out = x.new_empty(count, 2 * height, 2 * width, self.out_channels).permute(0, 3, 1, 2)
        for (down, across), kernel in self._kernels().items():
            whole = _convolve(x, kernel, self.conv.bias)
            out[..., down::2, across::2] = whole[..., down : down + height, across : across + width]
        return out

    def _kernels(self) -> dict[tuple[int, int], Tensor]:
        weight = self.conv.weight
        if self._folded_from != (now := (weight.data_ptr(), weight._version)):  # a LoRA's merge
            self._folded_from = now
            self._folded = {
                (down, across): _fold(_fold(weight, 2, down), 3, across).contiguous(
                    memory_format=torch.channels_last
                )
                for down, across in itertools.product((0, 1), repeat=2)
            }
        return self._folded


def _fold(weight: Tensor, axis: int, corner: int) -> Tensor:
    """Sum the two of a kernel's three taps that fall on the same input pixel."""
    parts = weight.tensor_split([1 + corner], axis)
    return torch.cat([part.sum(axis, keepdim=True) for part in parts], axis)
