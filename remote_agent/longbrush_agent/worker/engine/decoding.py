"""Runs the VAE, falling back to tiles or to fp32 when it must."""

from collections.abc import Callable

import torch
from torch import Tensor

from longbrush_agent.worker.device import Hardware
from longbrush_agent.worker.engine.model import Model, Size
from longbrush_agent.worker.engine.placement import Placement

Retry = Callable[[Callable[[], Tensor], Callable[[], bool]], Tensor]  # (attempt, reduce_memory)


class VaeRunner:
    def __init__(self, model: Model, placement: Placement, hardware: Hardware) -> None:
        self._model, self._placement, self._hardware = model, placement, hardware
        self._tiled_sizes: set[Size] = set()  # sizes that ran out of memory untiled

    def run(self, work: Callable[[], Tensor], size: Size, retry: Retry) -> tuple[Tensor, bool]:
        """Run `work`; return its result, and whether the VAE was tiled.

        When memory runs out, idle networks are evicted first, since that changes no picture. Tiling
        comes next, and offloading the denoiser last, since that slows every step.
        """
        vae, placement = self._model.vae, self._placement
        can_tile = max(size) > vae.tile_sample_min_size
        # Without a GPU, running out raises nothing: the system kills the process.
        is_short = self._hardware.device.type == "cpu" and (
            self._model.decode_bytes(size) > self._hardware.free_bytes()
        )

        def attempt() -> Tensor:
            vae.use_tiling = can_tile and (is_short or size in self._tiled_sizes)
            result = work()
            if vae.dtype != torch.float32 and not result.isfinite().all():
                vae.float()  # half precision overflowed
                result = work()
            return result

        def reduce_memory() -> bool:
            if placement.evict_idle():
                return True
            if can_tile and not vae.use_tiling:
                self._tiled_sizes.add(size)
                return True
            return placement.offload_more()

        return retry(attempt, reduce_memory), vae.use_tiling
