"""Mapping other tools' sampler and schedule names to Longbrush's."""

from typing import NamedTuple

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.samplers import resolve_sampler

# What the engine's own aliases lack.
_SAMPLERS = {"ddim_v3": "DDIM"}
_NEAREST = {"dpmpp_2s": "DPM++ 2S a", "dpmpp_3m": "DPM++ 3M SDE"}
_SCHEDULES = {"native": "Uniform", "default": "Uniform"}


class Sampling(NamedTuple):
    """A sampler and schedule. None leaves the choice to the model's preset."""

    sampler: str | None = None
    schedule: str | None = None
    remarks: tuple[str, ...] = ()


def sampling(sampler: str | None, schedule: str | None, flow: bool) -> Sampling:
    named = _sampler(sampler, schedule is not None, flow) if sampler else Sampling()
    if not schedule or schedule.lower() == "automatic":
        return named
    try:
        wanted = _SCHEDULES.get(schedule.lower(), schedule)
        choice = resolve_sampler(named.sampler or "Euler", wanted, flow)
    except LongbrushError:
        remark = f"Longbrush has no {schedule} schedule, so the usual one takes its place."
        return named._replace(remarks=(*named.remarks, remark))
    return Sampling(named.sampler, choice.schedule, (*named.remarks, *choice.warnings))


def _sampler(text: str, states_schedule: bool, flow: bool) -> Sampling:
    name = text.removeprefix("sample_").removeprefix("k_")  # early ComfyUI's, and NovelAI's
    stem = name.removesuffix("_k")  # InvokeAI's mark for Karras
    ours = (_SAMPLERS | _NEAREST).get(stem, stem) + name[len(stem) :]
    try:
        choice = resolve_sampler(ours, flow=flow)
    except LongbrushError:
        remark = f"Longbrush has no {text} sampler, so the model's usual one takes its place."
        return Sampling(remarks=(remark,))
    remarks, schedule = choice.warnings, choice.schedule
    if stem in _NEAREST:
        remarks += (f"Longbrush has no {text} sampler, so {choice.sampler} takes its place.",)
    if not states_schedule and schedule in ("Karras", "Exponential"):
        # A tool that states no schedule puts it in the name, and a bare name means Uniform.
        schedule = resolve_sampler(ours, flow=True).schedule
    return Sampling(choice.sampler, schedule, remarks)
