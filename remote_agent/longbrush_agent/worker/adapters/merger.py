"""Merges LoRAs into a model's weights, so that a step costs nothing more.

Every merge starts from a copy of the untouched weight, kept on the CPU. Subtracting a change again
would not do: in bf16 it drifts by 1.7% over a hundred swaps.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from longbrush_agent.worker.adapters.lora_file import Edit, weight_shape
from longbrush_agent.worker.loading.packed import Packed, PackedLinear


class _Original(NamedTuple):
    weight: Tensor | Packed
    bias: Tensor | None

    def matrix(self, device: torch.device) -> Tensor:
        weight = self.weight
        dense = (
            weight.copied_to(device).unpack(torch.float32) if isinstance(weight, Packed) else weight
        )
        return dense.to(device, torch.float32).reshape(len(dense), -1)


class Merger:
    def __init__(self) -> None:
        self._originals: dict[Any, _Original] = {}

    @torch.no_grad()
    def merge(self, edits: list[Edit]) -> None:
        """Make these the only edits in the model. If that fails, it is left with none."""
        by_module = defaultdict(list)
        for edit in edits:
            for module in edit.modules:
                by_module[module].append(edit)
        self._restore(self._originals.keys() - by_module.keys())
        try:
            for module in by_module.keys() - self._originals.keys():
                self._originals[module] = _copy_of(module)
            for module, its_edits in by_module.items():
                self._write(module, its_edits)
        except BaseException:
            self._restore(set(self._originals))
            raise

    def _restore(self, modules: set[Any]) -> None:
        for module in modules:
            weight, bias = self._originals.pop(module)
            if isinstance(weight, Packed):
                module.store(weight.copied_to(module.data.device))
            else:
                module.weight.copy_(weight)
            if bias is not None:
                module.bias.copy_(bias)

    def _write(self, module: Any, edits: list[Edit]) -> None:
        original, packed = self._originals[module], isinstance(module, PackedLinear)
        target = module.data if packed else module.weight
        device, in_place = target.device, target.dtype == torch.float32 and target.is_contiguous()
        start = original.matrix(device)
        total = target.view(len(target), -1) if in_place else torch.empty_like(start)
        bias = None if original.bias is None else original.bias.to(torch.float32, copy=True)
        for edit in edits:
            rows, change = _rows_of(module, edit), edit.change
            if change.is_low_rank:
                up, down, scale = change.factors(device)
                up = _in_model_order(up, edit)[rows]
                torch.addmm(start, up, down, alpha=scale * edit.strength, out=total)
            else:
                stacked = torch.cat([self._originals[each].matrix(device) for each in edit.modules])
                delta = change.delta(_in_model_order(stacked, edit))
                torch.add(start, _in_model_order(delta, edit)[rows], alpha=edit.strength, out=total)
            start = total
            if bias is not None and (shift := change.bias()) is not None:
                bias.add_(_in_model_order(shift, edit)[rows], alpha=edit.strength)
        if packed:
            module.store(Packed.of(total))
        elif not in_place:
            target.copy_(total.view(target.shape))
        if bias is not None:
            module.bias.copy_(bias)


def _copy_of(module: Any) -> _Original:
    bias = None if getattr(module, "bias", None) is None else module.bias.to("cpu", copy=True)
    if isinstance(module, PackedLinear):
        return _Original(module.packed.copied_to("cpu"), bias)
    return _Original(
        module.weight.to("cpu", copy=True, memory_format=torch.contiguous_format), bias
    )


def _rows_of(module: Any, edit: Edit) -> slice:
    start = sum(weight_shape(each)[0] for each in edit.modules[: edit.modules.index(module)])
    return slice(start, start + weight_shape(module)[0])


def _in_model_order(rows: Tensor, edit: Edit) -> Tensor:
    return rows.roll(len(rows) // 2, 0) if edit.swapped else rows
