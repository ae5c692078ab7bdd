"""Checks each speed-up against the plain path, once on a host, before a picture depends on it.

A check makes a few passes through the real model with the batch's own prompts. A speed-up that
fails, gives another result or is slower is turned off, with a note.
"""

import functools
import logging
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import torch
from torch import Tensor

from longbrush_agent.worker.device import Hardware, is_out_of_memory
from longbrush_agent.worker.engine.speedups import Speedup, SpeedupSwitches
from longbrush_agent.worker.engine.verdicts import Verdict, VerdictCache

# The largest relative error that each speed-up may cause in the predicted noise.
TOLERANCES = {
    Speedup.COMPILE: 0.02,
    Speedup.EIGHT_BITS: 0.04,
    Speedup.FP16_SUMS: 0.03,
    Speedup.GRAPHS: 0.005,
}
# The same for one layer's result. Rounding its inputs causes about 1% in int8, and 3% in fp8.
PRODUCT_TOLERANCE = 0.1
MIN_RATIO = 0.97  # of the speed without it; a smaller loss is within the noise of timing
TIMING_S, MAX_TIMED_PASSES = 0.5, 5
MAX_UNFINISHED = 2  # one may be a cancel, or a machine that was stopped
log = logging.getLogger(__name__)

Probe = Callable[[int], Tensor]  # a seed -> the model's prediction for the latents that it gives


class _Measurement(NamedTuple):
    result: Tensor
    seconds: float


class SpeedupChoice(NamedTuple):
    """The speed-ups to use, each with the case that its verdict is kept under, and any notes."""

    cases: dict[Speedup, str]
    notes: list[str]


class Tuner:
    def __init__(self, hardware: Hardware) -> None:
        self._hardware, self._verdicts = hardware, VerdictCache(hardware)

    def verdicts(self) -> list[Verdict]:
        return self._verdicts.used()

    def choose(
        self,
        cases: dict[Speedup, str],
        switches: SpeedupSwitches,
        probe: Probe,
        on_check: Callable[[], None],
    ) -> SpeedupChoice:
        """Choose among the speed-ups in `cases`, whose texts name what each verdict depends on.
        Each is checked on top of those before it. `on_check` may raise to stop."""
        choice = SpeedupChoice({}, [])

        @functools.cache
        def measure(*speedups: Speedup) -> _Measurement:
            with switches.switched_on(speedups):
                return self._measure(probe)

        def are_layers_right(speedup: Speedup) -> bool:
            if speedup != Speedup.EIGHT_BITS:
                return True
            return switches.worst_product_error(lambda: probe(1)) <= PRODUCT_TOLERANCE

        for speedup, its_case in cases.items():
            case = f"{speedup} with {[*choice.cases]} for {its_case}"
            verdict = self._verdicts.get(case) or Verdict(speedup, False)
            if not verdict.is_on and not verdict.note:
                on_check()
                measure(), measure(*choice.cases)  # a failure of these is not the speed-up's
                others = tuple(choice.cases)
                verdict = self._check(case, verdict, speedup, others, measure, are_layers_right)
                if not verdict.is_on:
                    choice.notes.append(verdict.note)
            if verdict.is_on:
                choice.cases[speedup] = case
        return choice

    def disable_after_failure(self, choice: SpeedupChoice, has_failed: bool) -> list[str]:
        """Turn off speed-ups after a batch failed, or gave NaNs that the plain path did not. NaNs
        are blamed on the speed-ups that round, if any are on. Return the notes."""
        rounding = [it for it in choice.cases if it in (Speedup.EIGHT_BITS, Speedup.FP16_SUMS)]
        suspects = rounding if rounding and not has_failed else choice.cases
        reason = "it spoilt a picture, which was drawn again"
        return [self._turn_off(choice.cases[each], each, reason).note for each in suspects]

    def _check(
        self,
        case: str,
        earlier: Verdict,
        speedup: Speedup,
        others: tuple[Speedup, ...],
        measure: Callable[..., _Measurement],
        are_layers_right: Callable[[Speedup], bool],
    ) -> Verdict:
        if earlier.unfinished >= MAX_UNFINISHED:
            return self._turn_off(case, speedup, "its check stopped the engine")
        self._verdicts.put(case, Verdict(speedup, False, unfinished=earlier.unfinished + 1))
        try:
            tried, is_right = measure(*others, speedup), are_layers_right(speedup)
        except Exception as error:
            if is_out_of_memory(error):
                self._verdicts.put(case, earlier)
                raise
            log.exception("%s failed", speedup)
            return self._turn_off(case, speedup, "it failed when it was tried")
        plain, before = measure().result, measure(*others)
        error_share = float((tried.result - plain).norm() / plain.norm())
        ratio = before.seconds / tried.seconds
        log.info("%s: off by %.2f%%, %.2f times as fast", speedup, 100 * error_share, ratio)
        if not plain.isfinite().all():  # the model itself is at fault, and will be reported
            self._verdicts.put(case, earlier)
            return Verdict(speedup, False, f"{speedup} could not be checked, and is not used.")
        if not (is_right and error_share <= sum(TOLERANCES[each] for each in (*others, speedup))):
            return self._turn_off(case, speedup, "it changed the result too much", ratio)
        if ratio < MIN_RATIO:
            return self._turn_off(case, speedup, f"it took {1 / ratio:.2f} times as long", ratio)
        self._verdicts.put(case, verdict := Verdict(speedup, True, ratio=ratio))
        return verdict

    def _turn_off(
        self, case: str, speedup: Speedup, reason: str, ratio: float | None = None
    ) -> Verdict:
        note = f"{speedup} is turned off for this model on this machine, because {reason}."
        log.warning(note)
        self._verdicts.put(case, verdict := Verdict(speedup, False, note, ratio))
        return verdict

    @torch.no_grad()
    def _measure(self, probe: Probe) -> _Measurement:
        """Time the probe, after a warm-up on other latents, so that a stale result would show."""
        probe(0)
        self._hardware.synchronize()
        times: list[float] = []
        while sum(times) < TIMING_S and len(times) < MAX_TIMED_PASSES:
            started_at = perf_counter()
            result = probe(1)
            self._hardware.synchronize()
            times.append(perf_counter() - started_at)
        return _Measurement(result, min(times))
