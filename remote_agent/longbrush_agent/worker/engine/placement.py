"""Which weights stay on the device, and which are streamed to it from their files.

Memory goes first to the VAE and to one picture's work, then to the denoiser's blocks, then to the
text encoders, and last to the model that was used before. A text encoder runs once for a prompt,
so streaming it costs no more than loading it would, and the denoiser never has to make way.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import format_size
from longbrush_agent.worker.engine.device import Hardware, ram_bytes
from longbrush_agent.worker.engine.streaming import Streamer, Uploader
from longbrush_agent.worker.loading import sources

WEIGHTS_SHARE = 0.96  # of the device's memory; the rest is for kernels, texts and fragmentation
# The share of the denoiser's resident bytes that stays, after running out this many times.
KEPT_SHARES = (1, 1, 0.85, 0.6, 0.3, 0)
SMALL_BLOCK_BYTES = 1 << 18  # streaming one saves too little to repay its calls


class Offload(IntEnum):
    NONE = 0
    NETWORKS = 1  # text encoders are streamed
    LAYERS = 2  # so are some of the denoiser's blocks


class Demand(NamedTuple):
    """Generous estimates of the working memory for pictures of this many pixels: for a step of
    one, for decoding one, and for a step of the largest batch that is of use."""

    pixels: int = 0
    step_bytes: int = 0
    decode_bytes: int = 0
    batch_bytes: int = 0


_NO_DEMAND = Demand()


def has_own_memory(device: torch.device) -> bool:
    return device.type != "cpu"


def size_bytes(network: Any) -> int:
    return sum(tensor.nbytes for tensor in chain(network.parameters(), network.buffers()))


def loaded_bytes(networks: Iterable[Any]) -> int:
    layers = {layer for network in networks for layer in sources.layers_of(network)}
    return sum(sources.layer_bytes(layer) for layer in layers if sources.is_loaded(layer))


def blocks_of(network: Any) -> list[Any]:
    """The modules that are streamed whole, in their order. A UNet's are its single layers, because
    `UNetPass` calls into the middle of its blocks."""
    is_unet, found = hasattr(network, "down_blocks"), []

    def look_in(module: Any) -> None:
        if isinstance(module, nn.Linear | nn.Conv2d | nn.Embedding):
            found.append(module)
        elif isinstance(module, nn.ModuleList) and not is_unet:
            found.extend(module)
        else:
            for child in module.children():
                look_in(child)

    look_in(network)
    return list(dict.fromkeys(found))


class Placement:
    """`spare` are another model's networks, which stay on the device while there is room."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._uploader = Uploader(hardware)
        self._streamers: list[Streamer] = []
        self._streamed: set[Any] = set()
        self._shortages: dict[int, int] = {}  # times that memory ran out, by a picture's pixels
        self._networks: tuple[Any, ...] = ()
        self._encoders: tuple[Any, ...] = ()
        self._whole: tuple[Any, ...] = ()
        self._demand, self._is_arranged = _NO_DEMAND, False
        self.spare: Sequence[Any] = ()
        self.offload = Offload.NONE
        self.streamed_bytes = 0  # of the denoisers, for each whole pass
        self.buffer_bytes = 0  # of free memory that streaming needs

    @property
    def uploaded_bytes(self) -> int:
        return self._uploader.uploaded_bytes

    def is_streamed(self, block: Any) -> bool:
        return block in self._streamed

    def plan_for(
        self,
        networks: list[Any],
        encoders: Sequence[Any] = (),
        whole: Sequence[Any] = (),
        demand: Demand = _NO_DEMAND,
        on_load: Callable[[], None] = lambda: None,
    ) -> None:
        """Make these networks ready to run, moving as few weights as it can.

        `networks` are the denoisers, the most used first. Those in `whole` are never streamed.
        `on_load` is called before each block is loaded, and may raise to stop.
        """
        wanted = tuple(networks), tuple(encoders), tuple(whole), demand
        if wanted != (self._networks, self._encoders, self._whole, self._demand):
            if wanted[0] != self._networks:
                self._uploader.unpin()
            self._networks, self._encoders, self._whole, self._demand = wanted
            self._is_arranged = False
        if not self._is_arranged:
            self._arrange(on_load)

    def bring(self, *needed: Any, whole: bool = False) -> None:
        """Have these networks ready. Those that were planned for are so already."""
        known = (*self._networks, *self._encoders, *self._whole)
        new = [network for network in needed if network not in known]
        networks = [*self._networks, *([] if whole else new)]
        self.plan_for(
            networks, self._encoders, [*self._whole, *(new if whole else [])], self._demand
        )

    def evict_idle(self) -> bool:
        """After running out, give up the text encoders and the spare model, if any is there."""
        blocks = [block for each in self._encoders for block in blocks_of(each)]
        return (
            not self._shortage
            and bool(loaded_bytes([*blocks, *self._spare]))
            and self.offload_more()
        )

    def offload_more(self) -> bool:
        """After running out, keep less on the device, if there is anything left to give up. It
        holds for pictures of this size or larger, so a smaller one has its memory back."""
        if self._shortage == len(KEPT_SHARES) - 1:
            return False
        if not has_own_memory(self._hardware.device) and not loaded_bytes(self._spare):
            return False
        self._shortages[self._demand.pixels] = self._shortage + 1
        self._arrange()
        return True

    def suspend(self) -> None:
        """Stop streaming, so that layers can be changed or shared. What is resident stays."""
        for streamer in self._streamers:
            streamer.close()
        self._streamers, self._streamed, self._is_arranged = [], set(), False

    def release(self) -> None:
        """Also give the pinned RAM back, since another model takes over."""
        self.suspend()
        self._uploader.unpin()
        self.spare = ()

    @property
    def _shortage(self) -> int:
        times = (n for pixels, n in self._shortages.items() if pixels <= self._demand.pixels)
        return max(times, default=0)

    @property
    def _spare(self) -> list[Any]:
        return [network for network in self.spare if network not in self._encoders]

    @functools.cached_property
    def _copy_stream(self) -> Any:
        is_cuda = self._hardware.device.type == "cuda"
        return torch.cuda.Stream(self._hardware.device) if is_cuda else None  # type: ignore[no-untyped-call]

    def _arrange(self, on_load: Callable[[], None] = lambda: None) -> None:
        self.suspend()
        blocks = {network: blocks_of(network) for network in (*self._networks, *self._encoders)}
        streamed, evicted = self._choose(blocks)
        leaving = {layer for each in streamed for layer in sources.layers_of(each)}
        for layer in (*leaving, *evicted):
            if sources.is_loaded(layer):
                sources.unload_layer(layer)
        for network in (*self._whole, *blocks):
            for layer in sources.layers_of(network):
                if layer not in leaving and not sources.is_loaded(layer):
                    on_load()
                    sources.load_layer(layer, self._uploader.move)
        self.offload, self.streamed_bytes = Offload.NONE, 0
        for network, its_blocks in blocks.items():
            if own := [block for block in its_blocks if block in streamed]:
                repeats = network in self._networks
                self._streamers.append(Streamer(own, repeats, self._uploader, self._copy_stream))
                self.offload = max(self.offload, Offload.LAYERS if repeats else Offload.NETWORKS)
                if repeats:
                    self.streamed_bytes += sum(map(_bytes, own))
                    self._uploader.pin(own)
        self._streamed, self._is_arranged = streamed, True

    def _choose(self, blocks: dict[Any, list[Any]]) -> tuple[set[Any], list[Any]]:
        """The blocks to stream, and the spare model's layers to unload."""
        demand, everything = self._demand, (*self._whole, *blocks)
        sizes = {block: _bytes(block) for each in blocks.values() for block in each}
        fixed = sum(map(_bytes, everything)) - sum(sizes.values())
        room = self._hardware.free_bytes() + loaded_bytes([*everything, *self._spare])
        left, streamed, self.buffer_bytes = room * WEIGHTS_SHARE - fixed, set(), 0
        if has_own_memory(self._hardware.device):
            denoising, encoding = (
                [
                    block
                    for network in networks
                    for block in _by_keeping_order(blocks[network], sizes)
                ]
                for networks in (self._networks, sorted(self._encoders, key=_bytes))
            )
            buffers, encoder_buffers = (
                2 * max(map(sizes.__getitem__, each), default=0) for each in (denoising, encoding)
            )
            self._check_room(fixed + max(demand.step_bytes // 2 + buffers, encoder_buffers), room)
            whole = sum(map(sizes.__getitem__, denoising))
            budget = left - max(demand.step_bytes, encoder_buffers)
            if whole > budget or KEPT_SHARES[self._shortage] < 1:
                budget = min(whole, budget, left - demand.step_bytes - buffers)
                budget, self.buffer_bytes = budget * KEPT_SHARES[self._shortage], buffers
            streamed = _beyond(budget, denoising, sizes)
            left -= whole - sum(map(sizes.__getitem__, streamed))
            working = max(demand.step_bytes + self.buffer_bytes, demand.decode_bytes)
            if self._shortage or sum(map(sizes.__getitem__, encoding)) > left - working:
                budget = 0 if self._shortage else left - max(working, encoder_buffers)
                streamed |= _beyond(budget, encoding, sizes)
            left -= sum(sizes[block] for block in encoding if block not in streamed)
        else:
            self._check_room(fixed + sum(sizes.values()), ram_bytes())
            left -= sum(sizes.values())
        spare = [layer for each in self._spare for layer in sources.layers_of(each)]
        held = {layer: sources.layer_bytes(layer) for layer in spare if sources.is_loaded(layer)}
        budget = left - max(demand.batch_bytes, demand.decode_bytes)
        return streamed, [*_beyond(0 if streamed or self._shortage else budget, [*held], held)]

    def _check_room(self, needed_bytes: int, room_bytes: int) -> None:
        if needed_bytes <= room_bytes:
            return
        kind = "the GPU's memory" if has_own_memory(self._hardware.device) else "RAM"
        side = math.isqrt(self._demand.pixels)
        size = f" for a picture of about {side}x{side}" if side else ""
        message = (
            f"The model needs at least {format_size(needed_bytes)} of {kind}{size}, and the host "
            f"has {format_size(room_bytes)} for it."
        )
        remedy = "Choose a smaller size, a smaller or quantised model, or a host with more memory."
        raise LongbrushError("does_not_fit", message, remedy)


def _bytes(module: Any) -> int:
    return sum(map(sources.layer_bytes, sources.layers_of(module)))


def _by_keeping_order(blocks: list[Any], sizes: dict[Any, int]) -> list[Any]:
    """Those to keep first. Sorting by the reversed bits of their numbers spreads any tail of the
    list evenly through the network, which gives each copy the most work to hide behind."""
    numbers = {block: f"{number:016b}"[::-1] for number, block in enumerate(blocks)}
    return sorted(blocks, key=lambda block: (sizes[block] >= SMALL_BLOCK_BYTES, numbers[block]))


def _beyond(budget_bytes: float, blocks: list[Any], sizes: dict[Any, int]) -> set[Any]:
    """The blocks that are left over once the first ones have used the budget up."""
    for number, block in enumerate(blocks):
        budget_bytes -= sizes[block]
        if budget_bytes < 0:
            return set(blocks[number:])
    return set()
