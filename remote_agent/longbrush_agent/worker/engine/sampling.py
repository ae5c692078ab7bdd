"""Noise schedules and the solvers that walk down them.

A picture at noise level sigma is `clean + sigma * noise`. Levels are Python floats, so a step
never waits for the device. Each solver yields its guess at the clean picture once a step, and
the last guess is the result.
"""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Denoiser = Callable[[Tensor, float], Tensor]  # (noisy latents, sigma) -> clean latents
Noise = Callable[[], Tensor]
Solver = Callable[[Denoiser, Tensor, list[float], Noise], Iterator[Tensor]]

KARRAS_RHO = 7


def schedule_sigmas(schedule: str, steps: int, trained: NDArray[np.float64]) -> list[float]:
    """`steps` falling levels and a final 0. `trained` holds the model's own levels, rising."""
    low, high = trained[0], trained[-1]
    if schedule == "Karras":
        ends = high ** (1 / KARRAS_RHO), low ** (1 / KARRAS_RHO)
        sigmas = np.linspace(*ends, steps) ** KARRAS_RHO
    elif schedule == "Exponential":
        sigmas = np.geomspace(high, low, steps)
    else:
        times = np.linspace(len(trained) - 1, 0, steps)
        sigmas = np.interp(times, np.arange(len(trained)), trained)
    return [*map(float, sigmas), 0.0]


def _toward(clean: Tensor, x: Tensor, kept: float) -> Tensor:
    """Move `x` to the level at which the share `kept` of its noise is left."""
    return clean.lerp(x, kept)


def euler(denoise: Denoiser, x: Tensor, sigmas: list[float], noise: Noise) -> Iterator[Tensor]:
    for now, then in itertools.pairwise(sigmas):
        clean = denoise(x, now)
        x = _toward(clean, x, then / now)
        yield clean


def euler_ancestral(
    denoise: Denoiser, x: Tensor, sigmas: list[float], noise: Noise
) -> Iterator[Tensor]:
    for now, then in itertools.pairwise(sigmas):
        clean = denoise(x, now)
        if then:
            ratio = then / now
            x = _toward(clean, x, ratio**2) + noise() * (then * math.sqrt(1 - ratio**2))
        yield clean


def heun(denoise: Denoiser, x: Tensor, sigmas: list[float], noise: Noise) -> Iterator[Tensor]:
    for now, then in itertools.pairwise(sigmas):
        clean = denoise(x, now)
        if then:
            trial = _toward(clean, x, then / now)
            slopes = (x - clean) / now + (trial - denoise(trial, then)) / then
            x = x + slopes * ((then - now) / 2)
        yield clean


def _multistep(stochastic: bool) -> Solver:
    """DPM-Solver++(2M): extrapolate the guess from the step before, in log sigma."""

    def solve(denoise: Denoiser, x: Tensor, sigmas: list[float], noise: Noise) -> Iterator[Tensor]:
        before: tuple[Tensor, float] | None = None
        for now, then in itertools.pairwise(sigmas):
            clean = denoise(x, now)
            if then:
                ratio, stride = then / now, math.log(now / then)
                aim = clean + (clean - before[0]) * (stride / before[1] / 2) if before else clean
                x = _toward(aim, x, ratio**2 if stochastic else ratio)
                if stochastic:
                    x = x + noise() * (then * math.sqrt(1 - ratio**2))
                before = clean, stride
            yield clean

    return solve


SOLVERS: dict[str, Solver] = {
    "Euler": euler,
    "Euler a": euler_ancestral,
    "Heun": heun,
    "DPM++ 2M": _multistep(stochastic=False),
    "DPM++ 2M SDE": _multistep(stochastic=True),
}
