"""From what the user asked for to a job, with every default and random choice frozen into it."""

import re
import secrets
from dataclasses import dataclass

from longbrush.core.library.jobs import StoredJob
from longbrush.core.library.library import Library
from longbrush.core.library.models import KnownModel, OnHashing
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import MAX_COUNT, Job, Plan
from longbrush_agent.contract.recipe import Recipe, check_range
from longbrush_agent.contract.samplers import resolve_sampler

RANDOM_SEED = -1
_RANDOM_SEEDS = 4294967294  # as in A1111, whose seed boxes hold 32 bits
_A1111_SYNTAX = re.compile(
    r"\([^()]*:\s*[-+]?[\d.]+\s*\)|\(\(|\[[^\[\]]*[:|][^\[\]]*\]|\bBREAK\b|\bAND\b"
)
_NETWORK_TAG = re.compile(r"<(?:lora|lyco|hypernet):[^>]*>?")


@dataclass(frozen=True)
class Request:
    """What is None comes from the model's preset."""

    prompt: str
    negative: str = ""
    model: str | None = None
    size: tuple[int, int] | None = None
    steps: int | None = None
    cfg: float | None = None
    sampler: str | None = None
    seed: int = RANDOM_SEED
    count: int = 1


@dataclass(frozen=True)
class Draft:
    """A job that has been checked and is not yet stored."""

    job: Job
    model: KnownModel
    warnings: tuple[str, ...]


def parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX×*]\s*(\d{1,9})\s*", text)
    if not match:
        message = f"The size {text!r} is not a width and a height."
        raise LongbrushError("bad_size", message, "Write it like 512x768.")
    return int(match[1]), int(match[2])


def parse_seed(text: str) -> int:
    if not re.fullmatch(r"\s*(-?\d{1,30})?\s*", text):
        message = f"The seed {text!r} is not a whole number."
        raise LongbrushError("bad_value", message, "Leave it empty for a random one.")
    return int(text) if text.strip() else RANDOM_SEED


def draft_job(library: Library, request: Request, on_hashing: OnHashing | None = None) -> Draft:
    check_range("The count", request.count, 1, MAX_COUNT)
    model = library.models.resolve(request.model, on_hashing)
    plan = Plan(_recipe(request, model), request.count)
    plan.check()
    job = Job(secrets.token_hex(8), library.id, plan, model.files)
    return Draft(job, model, _warnings(plan.recipe, model))


def draft_download(library: Library, source: str, on_hashing: OnHashing | None = None) -> Draft:
    """A job with no pictures, which brings a model to a host."""
    model = library.models.resolve(source, on_hashing)
    plan = Plan(_recipe(Request("", seed=0), model), 0)
    return Draft(Job(secrets.token_hex(8), library.id, plan, model.files), model, ())


def store_job(library: Library, draft: Draft, host: str) -> StoredJob:
    if draft.job.plan.count:
        library.models.remember_use(draft.model)
    return library.jobs.add(draft.job, host, draft.warnings)


def _recipe(request: Request, model: KnownModel) -> Recipe:
    preset = model.preset
    width, height = request.size or (preset.side, preset.side)
    sampler, schedule = resolve_sampler(
        preset.sampler if request.sampler is None else request.sampler
    )
    return Recipe(
        model=model.ref,
        prompt=request.prompt,
        negative=request.negative,
        width=width,
        height=height,
        steps=preset.steps if request.steps is None else request.steps,
        cfg=preset.cfg if request.cfg is None else float(request.cfg),
        sampler=sampler,
        schedule=schedule,
        seed=secrets.randbelow(_RANDOM_SEEDS) if request.seed == RANDOM_SEED else request.seed,
    )


def _warnings(recipe: Recipe, model: KnownModel) -> tuple[str, ...]:
    """Whatever in the recipe will not do what its author probably means."""
    if tag := _NETWORK_TAG.search(recipe.prompt):
        message = f"The prompt asks for {tag[0]}, and Longbrush does not load LoRAs."
        raise LongbrushError("unsupported_prompt", message, "Take the tag out.")
    warnings = []
    if syntax := _A1111_SYNTAX.search(f"{recipe.prompt}\n{recipe.negative}"):
        warnings.append(
            f"Prompt syntax such as {syntax[0]} is read as plain words, with no weight."
        )
    if recipe.cfg == 1 and recipe.negative.strip():
        warnings.append("The negative prompt has no effect at CFG 1, which turns guidance off.")
    side = model.preset.side
    if model.is_practice and (recipe.width, recipe.height) != (side, side):
        warnings.append(
            f"The practice model was trained at {side}x{side} and draws other sizes poorly."
        )
    return tuple(warnings)
