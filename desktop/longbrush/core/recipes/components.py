"""Chooses the separate text encoder and VAE files for a job."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from longbrush.core.library.models.components import (
    ChosenComponents,
    assign,
    choose_missing,
    fits,
    listed,
    missing_components,
)
from longbrush.core.library.models.known import KnownModel
from longbrush.core.library.models.models import Models
from longbrush.core.library.models.shapes import VAE, component_title
from longbrush.core.recipes.checkpoints import complete_manifest
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import family_labels
from longbrush_agent.contract.probe.file import ModelKind
from longbrush_agent.contract.probe.header import SUFFIXES
from longbrush_agent.contract.progress import OnProgress
from longbrush_agent.contract.recipe import Encoder, FileRef, Recipe


class JobComponents(NamedTuple):
    """A job's separate component files. `notes` say which were chosen automatically."""

    chosen: ChosenComponents
    notes: list[str]
    warnings: list[str]


def vae_beside(model: KnownModel) -> str | None:
    """Find the `name.vae.pt` or similar beside `name.safetensors`, as A1111 does."""
    for suffix in SUFFIXES if model.files.main else ():
        if (path := Path(model.source).with_suffix(f".vae{suffix}")).is_file():
            return str(path)
    return None


def component_sources(models: Models, recipe: Recipe) -> tuple[str | None, tuple[str, ...]]:
    """Return the sources of a recipe's VAE and text encoders; raise if one has left the library."""

    def source_of(ref: FileRef | Encoder) -> str:
        if found := models.with_hash(ref.sha256):
            return found.source
        message = f"{ref.name}, which drew this picture, is not in the library."
        raise LongbrushError("missing_model", message, "Add its file to your models.")

    return source_of(recipe.vae) if recipe.vae else None, tuple(map(source_of, recipe.encoders))


def choose_components(
    models: Models,
    model: KnownModel,
    named: tuple[KnownModel, ...],
    from_library: bool,
    on_hashing: OnProgress | None,
) -> JobComponents:
    """Assign the files that the user `named`, then fill what the model lacks from the library."""
    library = []
    if from_library and missing_components(model):
        library = [*models.of_kind(ModelKind.ENCODER), *models.of_kind(ModelKind.VAE)]
        library = [each for each in library if not each.is_local or Path(each.source).exists()]
    if not named and not library:
        return JobComponents({}, [], [])
    with contextlib.suppress(LongbrushError):  # it is raised again, with all that is lacking
        complete_manifest(models, replace(model, holds=tuple(model.family.components)), on_hashing)
    needs = models.component_shapes(model)
    chosen = assign(model, needs, named)
    found = choose_missing(model, needs, chosen, library)
    found = {component: models.refreshed(each, on_hashing) for component, each in found.items()}
    assign(model, needs, found.values())  # a file may have been replaced since it was listed
    notes, warnings = [], []
    if found:
        names = listed(
            f"{found[c].name} ({component_title(model, c)})" for c in needs if c in found
        )
        notes.append(f"{model.name} draws with {names} from your library.")
    chosen = {c: each for c in needs if (each := chosen.get(c) or found.get(c))}
    if (vae := chosen.get(VAE)) and not vae.fits(model.family.name):
        warnings.append(
            f"The VAE {vae.name} seems to be for {family_labels(vae.families)}, and "
            f"{model.name} is {model.family.label}, so its colours may be wrong."
        )
    unknown = [e.name for e in library if e.vae and not e.families and fits(e, needs[VAE])]
    if unknown and VAE in missing_components(model) and not vae:
        warnings.append(
            f"The VAE {unknown[0]} does not say which family it is for, so it is not used. If it "
            f"is for {model.family.label}, choose it as the VAE."
        )
    return JobComponents(chosen, notes, warnings)
