"""Puts LoRAs into a model's layers, and takes them out again.

A dense layer is loaded again from its file and merged on its device, so that a step costs nothing
more. Subtracting a change would not do: in bf16 it drifts by 1.7% over a hundred swaps. A layer
that is not loaded gets its LoRAs when it is.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from longbrush_agent.worker.adapters.lora_file import LoraEdit, weight_shape
from longbrush_agent.worker.adapters.weight_delta import WeightDelta
from longbrush_agent.worker.loading import sources
from longbrush_agent.worker.loading.packed import Factors
from longbrush_agent.worker.loading.sources import Move

RANK_STEP = 8  # half-precision products are fastest in multiples of this


class LayerPatch:
    """The edits that reach one layer. An edit may span several layers, whose rows it stacks."""

    def __init__(self, layer: Any, edits: list[LoraEdit]) -> None:
        self._layer, self.edits = layer, edits
        self.is_low_rank = all(edit.change.is_low_rank for edit in edits)

    @property
    def nbytes(self) -> int:
        """The device memory needed where the LoRAs are kept apart from the weight."""
        if self.is_low_rank:
            rank = sum(len(edit.change.tensors["down"]) for edit in self.edits)
            return 2 * (rank + -rank % RANK_STEP) * sum(weight_shape(self._layer))
        return sum(each.nbytes for edit in self.edits for each in edit.change.tensors.values())

    def moved(self, move: Move) -> "LayerPatch":
        edits = [replace(edit, change=edit.change.map(move)) for edit in self.edits]
        return LayerPatch(self._layer, edits)

    def factors(self, move: Move, dtype: torch.dtype) -> Factors:
        """Concatenate all the edits into one pair of down and up matrices."""
        downs, ups = zip(*(self._factors(edit, move) for edit in self.edits), strict=True)
        down, up, pad = torch.cat(downs), torch.cat(ups, 1), torch.nn.functional.pad
        spare = -len(down) % RANK_STEP
        return pad(down, (0, 0, 0, spare)).to(dtype), pad(up, (0, spare)).to(dtype)

    def add_to_weight(self, matrix: Tensor, move: Move) -> Tensor:
        """Change `matrix`, which is the layer's own weight in fp32, in place."""
        for edit in self.edits:
            if edit.change.is_low_rank:
                down, up = self._factors(edit, move)
                matrix.addmm_(up, down)
            else:
                change = edit.change.map(move)
                delta = change.delta(self._stacked(edit, change, matrix, move))
                matrix.add_(self._own_rows(delta, edit), alpha=edit.strength)
        return matrix

    def add_to_bias(self, bias: Tensor, move: Move) -> Tensor:
        for edit in self.edits:
            if (shift := edit.change.bias()) is not None:
                bias.add_(move(self._own_rows(shift, edit)), alpha=edit.strength)
        return bias

    def _factors(self, edit: LoraEdit, move: Move) -> Factors:
        down, up = edit.change.tensors["down"], self._own_rows(edit.change.tensors["up"], edit)
        moved = edit.change.tensors | {"up": move(up), "down": move(down)}
        up, down, scale = replace(edit.change, tensors=moved).factors(moved["up"].device)
        return down, up * (scale * edit.strength)

    def _stacked(self, edit: LoraEdit, change: WeightDelta, like: Tensor, move: Move) -> Tensor:
        """Return the fused weight as the LoRA sees it. Only DoRA reads more than its shape."""
        if "dora_scale" not in change.tensors:
            return like.new_zeros(()).expand(change.rows, change.columns)
        stacked = torch.cat([sources.original_matrix(each, move) for each in edit.modules])
        return _in_model_order(stacked, edit)

    def _own_rows(self, rows: Tensor, edit: LoraEdit) -> Tensor:
        before = edit.modules[: edit.modules.index(self._layer)]
        start = sum(weight_shape(each)[0] for each in before)
        return _in_model_order(rows, edit)[start : start + weight_shape(self._layer)[0]]


class LoraMerger:
    def __init__(self) -> None:
        self._edits: dict[Any, list[LoraEdit]] = {}  # by layer

    def merge(self, edits: list[LoraEdit]) -> None:
        """Make these the only edits in the model. If that fails, it is left with none."""
        by_layer = defaultdict(list)
        for edit in edits:
            for layer in edit.modules:
                by_layer[layer].append(edit)
        try:
            self._restore(self._edits.keys() - by_layer.keys())
            for layer, its_edits in by_layer.items():
                if [*map(id, self._edits.get(layer, ()))] != [*map(id, its_edits)]:
                    self._edits[layer] = its_edits
                    self._write(layer, its_edits)
        except BaseException:
            self._restore(set(self._edits))
            raise

    def _restore(self, layers: set[Any]) -> None:
        for layer in layers:
            sources.source_of(layer).patch = None
            sources.refresh(layer)
            del self._edits[layer]

    def _write(self, layer: Any, edits: list[LoraEdit]) -> None:
        sources.source_of(layer).patch = LayerPatch(layer, edits)
        sources.refresh(layer)


def _in_model_order(rows: Tensor, edit: LoraEdit) -> Tensor:
    return rows.roll(len(rows) // 2, 0) if edit.swapped else rows
