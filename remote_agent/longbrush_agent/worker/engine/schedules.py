"""Noise schedules: the sigmas at which a sampler evaluates the model."""

import numpy as np
from diffusers.schedulers import AysSchedules
from numpy.typing import NDArray

Levels = NDArray[np.float64]
KARRAS_RHO = 7
BETA = 0.6
AYS_LOWEST = 0.029


def schedule_levels(schedule: str, steps: int, trained: Levels, ays_table: str = "") -> Levels:
    """Return `steps` descending noise levels. `trained` holds the model's own, ascending."""
    low, high, top = trained[0], trained[-1], len(trained) - 1
    if steps == 1:
        return trained[-1:]
    if schedule == "Karras":
        return np.linspace(high ** (1 / KARRAS_RHO), low ** (1 / KARRAS_RHO), steps) ** KARRAS_RHO
    if schedule == "Exponential":
        return np.geomspace(high, low, steps)
    if schedule == "KL Optimal":
        return np.tan(np.linspace(np.arctan(high), np.arctan(low), steps))
    if schedule == "Beta":
        return np.asarray(low + (high - low) * _beta_quantiles(np.linspace(1, 0, steps)))
    if schedule == "Align Your Steps":
        table = np.log([*AysSchedules[ays_table][:-1], AYS_LOWEST])
        positions = np.linspace(0, len(table) - 1, steps)
        return np.exp(np.interp(positions, np.arange(len(table)), table))
    times = {
        "Uniform": np.linspace(top, 0, steps),
        "SGM Uniform": np.linspace(top, 0, steps + 1)[:-1],
        "Simple": top - np.round(np.arange(steps) * len(trained) / steps),
        "DDIM": np.arange(steps)[::-1] * (len(trained) // steps) + 1.0,
    }[schedule]
    return np.asarray(np.interp(times, np.arange(len(trained)), trained))


def to_sigmas(levels: Levels) -> list[float]:
    """Append the final 0, and make the levels strictly descending: solvers divide by a step."""
    sigmas = [float(levels[0])]
    for level in levels[1:]:
        sigmas.append(min(float(level), sigmas[-1] * (1 - 1e-5)))
    return [*sigmas, 0.0]


def _beta_quantiles(shares: Levels) -> Levels:
    # Written as sin²(angle), the density has no poles, and can simply be summed.
    edges = np.linspace(0, np.pi / 2, 4097)
    density = np.sin(edges[1:] + edges[:-1]) ** (2 * BETA - 1)
    cumulative = np.concatenate([[0], density.cumsum() / density.sum()])
    return np.asarray(np.sin(np.interp(shares, cumulative, edges)) ** 2)
