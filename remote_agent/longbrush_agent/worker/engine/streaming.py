"""Streaming the blocks that do not fit on a card: each is fetched while the ones before it run."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from longbrush_agent.worker.device import Hardware, free_ram_bytes, is_out_of_memory, upload
from longbrush_agent.worker.loading import sources

MAX_PINNED_BYTES = 4 << 30
PINNED_SHARE = 0.5  # of free RAM
SLAB_BYTES = 512 << 20  # PyTorch rounds each pinned allocation up to a power of two
_ALIGNMENT = 256


class Uploader:
    """Copies weights to the device, and counts the bytes."""

    def __init__(self, hardware: Hardware) -> None:
        self._device = hardware.device
        self._pinned: dict[int, tuple[Tensor, Tensor]] = {}  # the file's tensor, and its copy
        self._slab, self._slab_bytes = torch.empty(0, dtype=torch.uint8), 0
        self.uploaded_bytes = 0

    def move(self, tensor: Tensor) -> Tensor:
        """Copy straight from the file's mapping, and wait for it."""
        self._count(tensor)
        return sources.mover(self._device)(tensor)

    def move_without_waiting(self, tensor: Tensor) -> Tensor:
        self._count(tensor)
        _, pinned = self._pinned.get(id(tensor), (tensor, tensor))
        return upload(sources.to_supported_dtype(self._device, pinned).contiguous(), self._device)

    def pin(self, blocks: list[Any]) -> None:
        """Copy these blocks' weights to pinned RAM, as far as it can be spared. The GPU reads that
        directly, whereas other weights are first copied by the CPU at every step."""
        if self._device.type != "cuda":
            return
        spare = (free_ram_bytes() + self._slab_bytes) * PINNED_SHARE
        for tensor in itertools.chain.from_iterable(map(_stored_tensors, blocks)):
            if id(tensor) in self._pinned or not 0 < tensor.nbytes <= SLAB_BYTES:
                continue
            if tensor.nbytes > len(self._slab) and not self._add_slab(min(spare, MAX_PINNED_BYTES)):
                return
            copy = self._slab[: tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)
            self._slab = self._slab[tensor.nbytes + -tensor.nbytes % _ALIGNMENT :]
            self._pinned[id(tensor)] = tensor, copy

    def is_pinned(self, block: Any) -> bool:
        return all(id(each) in self._pinned or not each.nbytes for each in _stored_tensors(block))

    def unpin(self) -> None:
        self._pinned.clear()
        self._slab, self._slab_bytes = torch.empty(0, dtype=torch.uint8), 0
        # Otherwise PyTorch keeps the slabs, and they count as used when the next model is pinned.
        if self._device.type == "cuda" and hasattr(torch._C, "_host_emptyCache"):
            torch._C._host_emptyCache()

    def _add_slab(self, most_bytes: float) -> bool:
        if self._slab_bytes + SLAB_BYTES > most_bytes:
            return False
        try:
            self._slab = torch.empty(SLAB_BYTES, dtype=torch.uint8, pin_memory=True)
        except RuntimeError as error:  # Windows limits what may be pinned
            if not is_out_of_memory(error):
                raise
            return False
        self._slab_bytes += SLAB_BYTES
        return True

    def _count(self, tensor: Tensor) -> None:
        if tensor.device.type != self._device.type:
            self.uploaded_bytes += tensor.nbytes


def _stored_tensors(block: Any) -> Iterator[Tensor]:
    for layer in sources.layers_of(block):
        for source in sources.source_of(layer).tensors.values():
            yield from source.tensors()


class Streamer:
    """Loads each of one network's streamed blocks before its call, and unloads it afterwards.

    At most two are on the card: the running one, and the one that followed it last time. A network
    that `repeats`, as a denoiser does, prefetches its first block after its last. `stream` is the
    CUDA stream to copy on, or None on another device.
    """

    def __init__(self, blocks: list[Any], repeats: bool, uploader: Uploader, stream: Any) -> None:
        self._repeats, self._uploader, self._stream = repeats, uploader, stream
        self._next = dict(itertools.pairwise([*blocks, blocks[0]] if repeats else blocks))
        self._last: Any = None
        self._fetched: Any = None
        self._hooks = [block.register_forward_pre_hook(self._before) for block in blocks]
        self._hooks += [b.register_forward_hook(self._after, always_call=True) for b in blocks]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._drop_fetched()

    def _before(self, block: Any, inputs: Any) -> None:
        if self._repeats and self._last is not None:
            self._next[self._last] = block
        if self._fetched is not block:
            self._drop_fetched()
            self._fetch(block)
        self._last, self._fetched = block, None
        if self._stream is not None:
            torch.cuda.current_stream().wait_stream(self._stream)
        if (following := self._next.get(block, block)) is not block:
            self._fetch(following)

    def _after(self, block: Any, inputs: Any, output: Any) -> None:
        sources.unload(block)

    def _fetch(self, block: Any) -> None:
        self._fetched = block
        if self._stream is not None and not self._uploader.is_pinned(block):
            # Such a block passes through pinned RAM of its own until its copy has finished. The
            # card has work queued meanwhile, and the CPU cannot fill the RAM by running ahead.
            self._stream.synchronize()
        try:
            with self._on_the_copy_stream():
                sources.load(block, self._uploader.move_without_waiting)
        except BaseException:
            self._drop_fetched()
            raise

    def _drop_fetched(self) -> None:
        if self._fetched is not None:
            sources.unload(self._fetched)
            self._fetched = None

    def _on_the_copy_stream(self) -> contextlib.AbstractContextManager[Any]:
        """Switch to the copy stream, after the queued work: a copy reuses the memory of unloaded
        blocks. The wait also keeps it from running more than one block ahead."""
        if self._stream is None:
            return contextlib.nullcontext()
        self._stream.wait_stream(torch.cuda.current_stream())
        return torch.cuda.stream(self._stream)
