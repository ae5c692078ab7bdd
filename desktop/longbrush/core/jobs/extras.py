"""What a prompt calls on, LoRAs and embeddings, and what in it a family cannot honour."""

import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path

from longbrush.core.library.known import KnownModel
from longbrush.core.library.models import Models
from longbrush.core.library.reader import OnHashing
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import family_labels
from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.probe.file import Kind
from longbrush_agent.contract.probe.header import SUFFIXES
from longbrush_agent.contract.prompt.chunks import embedding_pattern
from longbrush_agent.contract.prompt.emphasis import BREAK
from longbrush_agent.contract.prompt.parse import Prompt
from longbrush_agent.contract.recipe import FileRef, Lora


@dataclass
class Extras:
    loras: list[Lora] = field(default_factory=list)
    embeddings: list[FileRef] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_extras(
    models: Models,
    model: KnownModel,
    prompt: Prompt,
    negative: Prompt,
    on_hashing: OnHashing | None,
) -> Extras:
    extras = Extras(warnings=_syntax_warnings(model, prompt, negative))
    known = models.of_kind(Kind.LORA) if prompt.loras else []
    for tag in prompt.loras:
        lora = models.refreshed(_lora_named(tag.name, known, model, extras.warnings), on_hashing)
        if not lora.fits(model.family.name):
            message = (
                f"{tag.name} is a LoRA for {family_labels(lora.families)}, and {model.name} is "
                f"{model.family.label}."
            )
            remedy = f"Use a LoRA made for {model.family.label}, or change the model."
            raise LongbrushError("lora_mismatch", message, remedy)
        extras.loras.append(
            Lora(
                lora.name, lora.files.sha256, tag.weight, tag.text_weight, tag.rank, lora.short_hash
            )
        )
        extras.manifests.append(lora.files)
    text = "\n".join(
        run[0] for each in (prompt, negative) for runs in each.all_runs() for run in runs
    )
    _find_embeddings(extras, models, model, text)
    return extras


def _lora_named(
    typed: str, known: list[KnownModel], model: KnownModel, warnings: list[str]
) -> KnownModel:
    """Of several files with one name, such as an SD 1.5 and an SDXL version, the one that fits."""
    *folders, name = re.split(r"[/\\]", typed.lower())
    names = {name, *(name.removesuffix(suffix) for suffix in SUFFIXES)}
    found = [lora for lora in known if names & {lora.name.lower(), *lora.aliases}]
    if not found:
        near = difflib.get_close_matches(typed, [lora.name for lora in known], 1)
        remedy = (
            f"Did you mean {near[0]}?" if near else "Add its file or folder to your models first."
        )
        raise LongbrushError("missing_lora", f"The LoRA {typed} is not in the library.", remedy)

    def distance(lora: KnownModel) -> tuple[bool, bool, bool]:
        place = [part.lower() for part in Path(lora.source).parent.parts]
        elsewhere = place[len(place) - len(folders) :] != folders
        only_inside = not names & {lora.name.lower(), lora.aliases[0]}  # its header's name
        return elsewhere, only_inside, not lora.fits(model.family.name)

    best, *others = sorted(found, key=distance)
    if any(distance(o) == distance(best) and o.files.sha256 != best.files.sha256 for o in others):
        warnings.append(f"More than one LoRA is called {typed}; {best.source} is used.")
    elif distance(best)[1]:
        warnings.append(f"{best.source} is used for the LoRA {typed}, the name in its header.")
    return best


def _find_embeddings(extras: Extras, models: Models, model: KnownModel, text: str) -> None:
    by_name: dict[str, KnownModel] = {}
    for each in sorted(models.of_kind(Kind.EMBEDDING), key=lambda e: e.fits(model.family.name)):
        by_name |= dict.fromkeys((each.aliases[0], each.name.lower()), each)
    for name in sorted(
        {found.lower() for found in embedding_pattern(by_name).findall(text)} & by_name.keys()
    ):
        if "embeddings" in model.family.abilities and by_name[name].fits(model.family.name):
            embedding = models.refreshed(by_name[name])
            extras.embeddings.append(FileRef(name, embedding.files.sha256))
            extras.manifests.append(embedding.files)
        else:
            extras.warnings.append(
                f"The {by_name[name].label} {name} does not fit {model.name}, so it is read as "
                "a plain word."
            )
    for name in re.findall(r"\bembedding:([\w-]+)", embedding_pattern(by_name).sub("", text)):
        extras.warnings.append(
            f"The embedding {name} is not in the library, so it is read as a plain word."
        )


def _syntax_warnings(model: KnownModel, prompt: Prompt, negative: Prompt) -> list[str]:
    for each in (prompt, negative):
        for message in each.messages("error"):
            raise LongbrushError("bad_prompt", message)
    family, warnings = model.family, prompt.messages("warning")
    warnings += [f"In the negative prompt: {message}" for message in negative.messages("warning")]
    runs = {run for each in (prompt, negative) for runs in each.all_runs() for run in runs}
    if "weights" not in family.abilities and any(run != BREAK and run[1] != 1 for run in runs):
        warnings.append(
            f"{family.label} takes no weights, so emphasis brackets are dropped and have no effect."
        )
    if "break" not in family.abilities and BREAK in runs:
        warnings.append(f"{family.label} reads a prompt whole, so BREAK has no effect.")
    return warnings
