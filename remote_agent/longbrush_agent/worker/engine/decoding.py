"""Running the VAE in the memory that there is."""

from collections.abc import Callable

import torch
from torch import Tensor

from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.model import Model, Size
from longbrush_agent.worker.engine.placement import Placement

Retry = Callable[[Callable[[], Tensor], Callable[[], bool]], Tensor]  # (attempt, economise)


class VaeRunner:
    def __init__(self, model: Model, placement: Placement, hardware: Hardware) -> None:
        self._model, self._placement, self._hardware = model, placement, hardware
        self._tiled_sizes: set[Size] = set()  # that have run out

    def run(self, work: Callable[[], Tensor], size: Size, retry: Retry) -> tuple[Tensor, bool]:
        """The work's result, and whether it was done in tiles.

        After running out, idle networks go first, since that changes no picture. Tiles come next,
        and the denoiser's blocks last, since those would be streamed at every step.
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

        def economise() -> bool:
            if placement.evict_idle():
                return True
            if can_tile and not vae.use_tiling:
                self._tiled_sizes.add(size)
                return True
            return placement.offload_more()

        return retry(attempt, economise), vae.use_tiling
