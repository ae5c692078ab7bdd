"""Rules for which pictures can share a batch."""

from collections.abc import Iterable

from msgspec.structs import asdict

from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.prompt.parse import parse_recipe
from longbrush_agent.contract.recipe import Recipe

# These fields may differ within a batch. Every other field must be equal.
_PER_PICTURE_FIELDS = {"prompt", "negative", "template", "seed", "cfg", "variations", "parent"}


def batch_key(recipe: Recipe) -> tuple[object, ...]:
    shared = [value for name, value in asdict(recipe).items() if name not in _PER_PICTURE_FIELDS]
    # A scheduled prompt change resets the feature cache for the whole batch, and a picture must
    # not depend on the others in its batch.
    if recipe.speed == "fast" and "[" in recipe.prompt + recipe.negative:
        for number, one_pass in enumerate(recipe.passes()):
            parts = [part for prompt in parse_recipe(one_pass) for part in prompt.parts]
            changes = {each.last_step for part in parts for each in part.stretches[:-1]}
            shared += [(number, step) for step in sorted(changes)]
    return tuple(shared)


def files_agree(manifests: Iterable[Manifest]) -> bool:
    """Return False if two manifests give the same checkpoint different configs."""
    digests: dict[str, str] = {}
    return all(digests.setdefault(each.sha256, each.digest) == each.digest for each in manifests)
