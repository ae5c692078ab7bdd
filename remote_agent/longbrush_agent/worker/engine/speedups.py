"""Switches the GPU speed-ups on and off for one batch."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor

from longbrush_agent.worker.device import Hardware
from longbrush_agent.worker.engine.compiler import BlockRunner, run_directly
from longbrush_agent.worker.engine.graphs import GraphCache
from longbrush_agent.worker.engine.pipeline import LoadedPipeline
from longbrush_agent.worker.loading.packed import PRODUCT_STEP, PackedLinear, eight_bit_product

MAX_GRAPH_PIXELS = 4 * 512 * 512  # a larger batch keeps the card busy without, and needs the memory


class Speedup(StrEnum):
    """The speed-ups, in the order in which they are checked. Values are their names in messages."""

    COMPILE = "Compiling"
    EIGHT_BITS = "Multiplying in 8 bits"
    FP16_SUMS = "Adding up in fp16"
    GRAPHS = "Replaying CUDA graphs"


class SpeedupSwitches:
    """Gives the model `run` and `replay`, which apply whichever speed-ups are switched on."""

    def __init__(
        self, kit: LoadedPipeline, hardware: Hardware, compiled: BlockRunner, graphs: GraphCache
    ) -> None:
        self._pipeline, self._hardware = kit, hardware
        self._compiled, self._graphs = compiled, graphs
        layers = (layer for network in kit.denoisers() for layer in network.modules())
        self._packed = [layer for layer in layers if isinstance(layer, PackedLinear)]
        self._is_unet = not kit.model.parts.family.flow
        self._on: frozenset[Speedup] = frozenset()

    def possible(self, is_fast: bool, graph_pixels: int | None) -> list[Speedup]:
        """List the speed-ups that apply. `graph_pixels` is the batch's area; None bars graphs."""
        hardware, kinds = self._hardware, {layer.product_kind for layer in self._packed}
        is_tuned, network = hardware.is_tuned, self._pipeline.model.network
        suits = {
            Speedup.COMPILE: self._compiled is not run_directly,
            Speedup.EIGHT_BITS: is_tuned and not kinds.isdisjoint(hardware.product_kinds),
            Speedup.FP16_SUMS: is_tuned and is_fast and network.dtype == torch.half,
            # A graph would keep the tensors of a LoRA that is added at each use, past its swap.
            Speedup.GRAPHS: is_tuned
            and self._is_unet
            and graph_pixels is not None
            and graph_pixels <= MAX_GRAPH_PIXELS
            and not self._pipeline.placement.streamed_bytes
            and not any(layer.change for layer in self._packed),
        }
        return [speedup for speedup, is_possible in suits.items() if is_possible]

    @contextlib.contextmanager
    def switched_on(self, speedups: Iterable[Speedup]) -> Iterator[None]:
        self._switch(frozenset(speedups))
        try:
            yield
        finally:
            self._switch(frozenset())

    def worst_product_error(self, plain_pass: Callable[[], object]) -> float:
        """Return the largest relative error that 8-bit products would cause in any layer, on this
        pass's inputs. Comparing whole passes would hide it, since blocks are residual."""
        errors = [torch.zeros((), device=self._hardware.device)]

        def compare(layer: PackedLinear, inputs: tuple[Tensor]) -> None:
            rows = inputs[0].flatten(0, -2)
            if layer.product_kind in self._hardware.product_kinds and len(rows) > PRODUCT_STEP:
                plain = (rows @ layer.packed.unpack(rows.dtype).T).float()
                wrong = eight_bit_product(rows, layer.packed, None) - plain
                errors.append(wrong.norm() / plain.norm().clamp(min=1e-12))

        with contextlib.ExitStack() as hooks:
            for layer in self._packed:
                hooks.enter_context(layer.register_forward_pre_hook(compare))
            plain_pass()
        return float(torch.stack(errors).max())

    def run(self, block: Any, *arguments: Any, **options: Any) -> Any:
        """Run a block, compiled unless it is streamed: its loading hook cannot be compiled."""
        placement = self._pipeline.placement
        is_streamed = placement.streamed_bytes if self._is_unet else placement.is_streamed(block)
        if Speedup.COMPILE in self._on and not is_streamed:
            return self._compiled(block, *arguments, **options)
        return block(*arguments, **options)

    def replay(self, function: Callable[..., Any], key: Hashable, *arguments: Any) -> Any:
        if Speedup.GRAPHS in self._on:
            return self._graphs.replay(function, (key, self._on), *arguments)
        return function(*arguments)

    def _switch(self, speedups: frozenset[Speedup]) -> None:
        self._on = speedups
        kinds = self._hardware.product_kinds if Speedup.EIGHT_BITS in speedups else ()
        for layer in self._packed:
            layer.in_eight_bits = layer.product_kind in kinds
        if self._hardware.is_tuned:
            torch.backends.cuda.matmul.allow_fp16_accumulation = Speedup.FP16_SUMS in speedups
        if Speedup.GRAPHS in speedups:
            self._graphs.clear_if_moved(self._pipeline.denoisers())
