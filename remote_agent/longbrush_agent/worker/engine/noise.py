"""A CPU generator for each picture makes its noise independent of batch, device and host."""

import math

import torch
from torch import Tensor

from longbrush_agent.contract.recipe import Variation
from longbrush_agent.worker.device import upload


class BatchNoise:
    def __init__(self, seeds: list[int], shape: tuple[int, ...], device: torch.device) -> None:
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self._shape, self._device = shape, device

    def __call__(self) -> Tensor:
        return self.with_variations([()] * len(self._generators))

    def with_variations(self, variations: list[tuple[Variation, ...]]) -> Tensor:
        batch = []
        for generator, its_variations in zip(self._generators, variations, strict=True):
            noise = torch.randn(self._shape, generator=generator)
            for each in its_variations:
                other = torch.randn(self._shape, generator=torch.Generator().manual_seed(each.seed))
                noise = _slerp(noise, other, each.strength)
            batch.append(noise)
        return upload(torch.stack(batch), self._device)


def _slerp(start: Tensor, end: Tensor, share: float) -> Tensor:
    """Interpolate spherically, since a linear mix of two noises has too little variance."""
    cosine = float(torch.cosine_similarity(start.flatten(), end.flatten(), dim=0))
    if cosine > 0.9995:
        return start.lerp(end, share)
    angle = math.acos(cosine)
    return (start * math.sin((1 - share) * angle) + end * math.sin(share * angle)) / math.sin(angle)
