"""Encodes a job for a host, and validates the results that come back."""

import io

import msgspec
from PIL import Image

from longbrush.core.hosts.store import LOCAL
from longbrush.core.library.library import Library
from longbrush.core.library.pictures.images import record_in
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.indices import IndexSet
from longbrush_agent.contract.picture import PNG, LoraEffect
from longbrush_agent.contract.plan import Job
from longbrush_agent.contract.training import STATE_PATH


def job_body(job: Job, host: str) -> bytes:
    """Encode a job for a host. Only the local agent is given paths, to read models in place.

    A training state is uploaded even to that agent, since the next state replaces it here."""
    in_place = host == LOCAL
    return msgspec.json.encode(
        job.with_local_paths(lambda f: f.local if in_place and f.path != STATE_PATH else None)
    )


def lora_effects(png: bytes) -> tuple[LoraEffect, ...]:
    return record.loras if (record := record_in(png)) else ()


def result_fault(result: p.Result, job: Job) -> str | None:
    """Say why a result does not match its job, or return None if it does."""
    if result.index >= job.plan.count or (job.training and job.training.is_weights(result.index)):
        return "a picture that was not asked for"
    if hash_bytes(result.data) != result.sha256:
        return "a picture with the wrong checksum"
    recipe = job.recipe_at(result.index)
    try:
        with Image.open(io.BytesIO(result.data), formats=["PNG"]) as picture:
            picture.verify()
    except (OSError, SyntaxError, ValueError, IndexError, Image.DecompressionBombError):
        return "a file that is not a picture"
    if result.media_type != PNG or picture.size != (recipe.width, recipe.height):
        return "a picture of the wrong kind or size"
    return None


def received_indices(library: Library, job_id: str) -> IndexSet:
    """Return the indices of the job's pictures and checkpoints that the library has."""
    have = IndexSet(library.images.spans(job_id))
    have.update((index, index + 1) for index in library.trained.indices(job_id))
    return have
