"""A job with no pictures, which brings a model of any kind to a host."""

import dataclasses

from msgspec.structs import replace

from longbrush.core.library.library import Library
from longbrush.core.library.models.known import PRACTICE, KnownModel
from longbrush.core.recipes.draft import JobDraft, draft_download
from longbrush_agent.contract.plan import Plan
from longbrush_agent.contract.progress import OnProgress


def draft_fetch(
    library: Library, model: KnownModel, on_hashing: OnProgress | None = None
) -> JobDraft:
    """Draft a model's transfer. A single file goes alone; its configs follow with its first job."""
    if model.files.main is None:
        return draft_download(library, model.source, on_hashing)
    if not model.files.main.url:
        model = library.models.refreshed(model, on_hashing)
    # Every job has a recipe. Nothing is drawn from this one, so it only lends the job its title.
    draft = draft_download(library, PRACTICE)
    recipe = draft.job.plan.recipe
    title = replace(recipe.model, name=model.name, sha256=model.files.sha256)
    job = replace(draft.job, plan=Plan(replace(recipe, model=title), 0), manifests=(model.files,))
    return dataclasses.replace(draft, job=job, model=model)
