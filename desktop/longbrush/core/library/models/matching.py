"""Finding the file that a picture names in the user's library: by hash, and then by name."""

import re
from pathlib import Path
from typing import NamedTuple

from longbrush.core.library.metadata.infotext import civitai_air
from longbrush.core.library.metadata.model_info import ModelInfo
from longbrush.core.library.metadata.values import bare_name
from longbrush.core.library.models.known import KIND_LABELS, KnownModel
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.probe.file import ModelKind

_EMPTY_HASH = hash_bytes(b"")  # which real pictures give as the hash of their LoRAs
_SHORT_DIGITS = 12
_OLD_DIGITS, _OLD_START, _OLD_BYTES = 8, 0x100000, 0x10000


class ModelMatch(NamedTuple):
    """A matched model. `remark` tells the user if it is not simply the file that was named."""

    model: KnownModel | None
    remark: str | None = None


class MissingModel(NamedTuple):
    """A file that a picture used and the library lacks, with all that may identify it."""

    kind: ModelKind
    name: str
    hash: str = ""
    civitai_version: int | None = None
    hub_id: str | None = None

    @property
    def is_identified(self) -> bool:
        return bool(self.hash or self.civitai_version or self.hub_id)

    @property
    def title(self) -> str:
        return f"{KIND_LABELS[self.kind]} {' '.join(self.name.split())[:80]}".strip()


def missing_model(
    found: KnownModel | None,
    kind: ModelKind,
    name: str | None,
    stated_hash: str | None,
    version: int | None = None,
) -> MissingModel | None:
    """Describe the file that a picture names, unless `found` is that file, or may well be."""
    digits, version = _digits(stated_hash), version or civitai_air(name)[1]
    if found:
        if (digits and _has_hash(found, digits)) or (version and version == _version_of(found)):
            return None
        is_other_file = _is_comparable(kind, stated_hash) and found.hashed and found.files.main
        if not is_other_file and not (version and _version_of(found)):
            return None
    return MissingModel(kind, bare_name(name or ""), digits, version)


def has_site_hash(about: ModelInfo, digits: str) -> bool:
    """Tell whether a site lists this hash. It cuts a hash of the tensors alone to 12 digits."""
    return digits in about.hashes or digits[:_SHORT_DIGITS] in about.hashes


def match_model(
    known: list[KnownModel],
    kind: ModelKind,
    name: str | None,
    stated_hash: str | None,
    version: int | None = None,
) -> ModelMatch:
    """Find a model by hash, Civitai's version id or name. `known` is in order of preference."""
    match = _best(known, kind, name, stated_hash, version or civitai_air(name)[1])
    if (model := match.model) and model.is_local and not Path(model.source).exists():
        remark = f"The {KIND_LABELS[kind]} {model.name} is no longer at {model.source}."
        return ModelMatch(None, remark)
    return match


def _best(
    known: list[KnownModel],
    kind: ModelKind,
    name: str | None,
    stated_hash: str | None,
    version: int | None,
) -> ModelMatch:
    label, wanted = KIND_LABELS[kind], bare_name(name or "")
    digits = _digits(stated_hash)
    candidates = [model for model in known if model.kind == kind]
    named = [model for model in candidates if wanted.lower() == model.name.lower()]
    named += [model for model in candidates if wanted and wanted.lower() in model.aliases]
    same = [model for model in candidates if digits and _has_hash(model, digits)]
    same = [model for model in same if not model.missing] or ([] if named else same)
    if both := [model for model in named if model in same]:
        return ModelMatch(both[0])
    if same and (len(digits) > _OLD_DIGITS or (len(same) == 1 and not named)):  # short ones collide
        remark = f"Your {label} {same[0].name} is used for {wanted}: it has the same hash."
        return ModelMatch(same[0], remark if wanted else None)
    for model in candidates if version else ():
        if _version_of(model) == version and not model.missing:
            return ModelMatch(model)
    if not named:
        called = " ".join(filter(None, [wanted, f"(hash {digits[:12]})" if digits else ""]))
        return ModelMatch(None, f"The {label} {called or stated_hash} is not in the library.")
    model = named[0]
    if not _is_comparable(kind, stated_hash) or not model.files.main:
        return ModelMatch(model)
    doubt = "is not the same file as the picture's: its hash differs"
    if not model.hashed:
        doubt = "is matched by its name alone: it has not been hashed yet"
    return ModelMatch(model, f"Your {label} {model.name} {doubt}.")


def _is_comparable(kind: ModelKind, stated_hash: str | None) -> bool:
    """Tell whether Longbrush computes this kind of hash. It lacks InvokeAI's BLAKE3, and SwarmUI's
    0x… leaves out a file's header, as only our LoRAs' short hashes do."""
    others = ("blake3:",) if kind == ModelKind.LORA else ("blake3:", "0x")
    return bool(_digits(stated_hash)) and not str(stated_hash).lower().startswith(others)


def _version_of(model: KnownModel) -> int | None:
    version = re.search(r"modelVersionId=([0-9]{1,12})\Z", model.info.page)
    return int(version[1]) if version else None


def _digits(stated_hash: str | None) -> str:
    """Return a hash's hex digits, or "" for an unusable one."""
    digits = re.sub(r"\A(0x|sha256:|blake3:)", "", (stated_hash or "").lower())
    usable = re.fullmatch("[0-9a-f]{8,64}", digits) and not _EMPTY_HASH.startswith(digits)
    return digits if usable else ""


def _has_hash(model: KnownModel, digits: str) -> bool:
    if model.files.sha256.startswith(digits) or has_site_hash(model.info, digits):
        return True
    if model.kind == ModelKind.LORA:
        return bool(model.short_hash) and model.short_hash.startswith(digits[:_SHORT_DIGITS])
    return len(digits) == _OLD_DIGITS and bool(model.files.main) and _old_hash(model) == digits


def _old_hash(model: KnownModel) -> str | None:
    try:
        with Path(model.source).open("rb") as file:
            file.seek(_OLD_START)
            return hash_bytes(file.read(_OLD_BYTES))[:_OLD_DIGITS]
    except OSError:
        return None
