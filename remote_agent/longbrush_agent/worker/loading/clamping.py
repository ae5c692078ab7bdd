"""Lets a transformer that was trained in bf16 run in fp16, on a card without bf16."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

FP16_LARGEST = torch.finfo(torch.float16).max


def clamped(tensor: Tensor) -> Tensor:
    return tensor.clamp(-FP16_LARGEST, FP16_LARGEST)


def clamp_activations(network: Any) -> None:
    """Turn an overflow into fp16's largest number, before a norm makes NaNs of it.

    Overflows come from matrix products, from the gated product before a narrowing layer, and from
    a block's residual sum.
    """
    stacks = [each for each in network.children() if isinstance(each, nn.ModuleList)]
    linears = [each for each in network.modules() if isinstance(each, nn.Linear)]
    for module in (*linears, *(block for stack in stacks for block in stack)):
        module.register_forward_hook(lambda _, inputs, out: tree_map_only(Tensor, clamped, out))
    for layer in linears:
        if layer.in_features > layer.out_features:
            layer.register_forward_pre_hook(lambda _, inputs: clamped(inputs[0]))
