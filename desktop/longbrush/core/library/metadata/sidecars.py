"""Reading model information from other tools' sidecar files, and from the model's header."""

import contextlib
import html
import json
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from longbrush.core.library.metadata import model_info
from longbrush.core.library.metadata.formats import PICTURE_SUFFIXES
from longbrush.core.library.metadata.model_info import ModelInfo, clean_text, split_triggers
from longbrush.core.text import Warn, decode_text

MAX_SIDECAR_BYTES = 8 << 20
MAX_SUGGESTIONS = 8
THUMBNAIL_KEY = "modelspec.thumbnail"
_PREVIEWS = tuple(middle + suffix for middle in (".preview", "") for suffix in PICTURE_SUFFIXES)


class LooseJson:
    """A JSON object whose keys may be in any letter case, and whose values may be of any type."""

    def __init__(self, value: object) -> None:
        pairs = value.items() if isinstance(value, dict) else ()
        self._values = {re.sub(r"[\W_]", "", key.lower()): each for key, each in pairs}

    def get(self, key: str) -> object:
        return self._values.get(key)

    def text(self, key: str) -> str:
        value = self.get(key)
        return clean_text(str(value)) if isinstance(value, str | int) else ""

    def items(self, key: str) -> list[object]:
        value = self.get(key)
        return value if isinstance(value, list) else [] if value is None else [value]

    def phrases(self, key: str) -> tuple[str, ...]:
        return split_triggers(str(each) for each in self.items(key) if isinstance(each, str | int))


class SidecarFinder:
    """Finds a model's sidecars in any letter case. A folder is listed once, for all its models."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, str]] = {}

    def find(self, model: Path, is_folder: bool = False) -> dict[str, Path]:
        """Return a model's sidecars by their lower-case endings."""
        folder, stem = model.parent, (model.name if is_folder else model.stem).lower()
        if folder not in self._listings:
            self._listings[folder] = {}
            with contextlib.suppress(OSError):  # a folder can be open and yet not be listed
                self._listings[folder] = {name.lower(): name for name in os.listdir(folder)}  # noqa: PTH208
        names = self._listings[folder]
        endings = (*_READERS, *_PREVIEWS, ".yaml")
        return {end: folder / names[stem + end] for end in endings if stem + end in names}


def read_sidecars(sidecars: dict[str, Path]) -> tuple[ModelInfo, tuple[str, ...]]:
    """Return the sidecars' merged information, and a warning for each unreadable one."""
    abouts, problems = [], list[str]()
    for ending, read in _READERS.items():
        if path := sidecars.get(ending):
            try:
                text = _text_of(path, problems.append)
                abouts.append(read(text, lambda fault: problems.append(f"{path} {fault}")))
            except OSError as error:
                problems.append(f"{path} cannot be read: {error.strerror}.")
            except ValueError as error:
                problems.append(f"{path} is passed over: {error}. Correct it, and rescan.")
    preview = next((str(sidecars[ending]) for ending in _PREVIEWS if ending in sidecars), "")
    return model_info.merge_info([*abouts, ModelInfo(preview=preview)]), tuple(problems)


def header_info(path: Path, metadata: dict[str, str]) -> ModelInfo:
    return ModelInfo(
        triggers=split_triggers([metadata.get("modelspec.trigger_phrase", "")]),
        suggestions=_frequent_words(metadata),
        description=clean_text(metadata.get("modelspec.description", "")),
        preview=str(path) if metadata.get(THUMBNAIL_KEY, "").startswith("data:image/") else "",
    )


def civitai_info(version: LooseJson) -> ModelInfo:
    """Read Civitai's record of a model version, which Civitai Helper saves unchanged."""
    model = LooseJson(version.get("model"))
    return ModelInfo(
        title=_title(model.text("name"), version.text("name")),
        base=version.text("basemodel"),
        triggers=version.phrases("trainedwords"),
        description=_strip_html(version.get("description"))
        or _strip_html(model.get("description")),
        page=_civitai_page(version.text("modelid"), version.text("id")),
    )


def _text_of(path: Path, warn: Warn) -> str:
    if path.stat().st_size > MAX_SIDECAR_BYTES:
        raise ValueError("it is too large to be notes on a model")
    return decode_text(path.read_bytes(), path, warn).lstrip("\ufeff").rstrip("\x1a\0")


def _object(text: str) -> LooseJson:
    try:
        value = json.loads(text, strict=False) if text.strip() else {}
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"it is not valid JSON ({error.msg}, {place})") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return LooseJson(value)


def _a1111(text: str, warn: Warn) -> ModelInfo:
    fields, weight = _object(text), None
    if said := str(fields.get("preferredweight") or "").strip():
        with contextlib.suppress(ValueError):
            weight = float(said.replace(",", ".").replace("\u2212", "-"))
        if weight is None or not abs(weight) <= model_info.MAX_WEIGHT:
            weight = None
            warn(f"gives the preferred weight {clean_text(said)[:40]!r}: write a number like 0.8.")
    return ModelInfo(
        triggers=fields.phrases("activationtext"),
        negative=fields.text("negativetext"),
        weight=weight or None,  # A1111 writes 0 for one that is not set
        notes=fields.text("notes"),
        description=fields.text("description"),
    )


def _stability_matrix(text: str, warn: Warn) -> ModelInfo:
    fields = _object(text)
    return ModelInfo(
        title=_title(fields.text("modelname"), fields.text("versionname")),
        base=fields.text("basemodel"),
        triggers=fields.phrases("trainedwords"),
        description=_strip_html(fields.get("modeldescription")),
        page=_civitai_page(fields.text("modelid"), fields.text("versionid")),
    )


# In the order of trust: what the user typed into another tool comes before what a site said.
_READERS: dict[str, Callable[[str, Warn], ModelInfo]] = {
    ".json": _a1111,
    ".cm-info.json": _stability_matrix,
    ".civitai.info": lambda text, warn: civitai_info(_object(text)),
    ".txt": lambda text, warn: ModelInfo(notes=clean_text(text)),
    ".description.txt": lambda text, warn: ModelInfo(description=clean_text(text)),
}


def _title(model: str, version: str) -> str:
    return " ".join(f"{model} · {version}".split()) if model and version else model


def _civitai_page(model: str, version: str) -> str:
    """Build a page's URL from numeric ids alone, so that no file can choose where a click leads."""
    page = f"https://civitai.com/models/{model}" if model.isdecimal() else ""
    return f"{page}?modelVersionId={version}" if page and version.isdecimal() else page


def _strip_html(markup: object) -> str:
    """Strip the HTML from a Civitai description."""
    text = markup[:50_000] if isinstance(markup, str) else ""
    text = re.sub(r"(?i)<br\s*/?>|</(?:p|div|li|h\d)>", "\n", text)
    text = re.sub(r"</?[a-zA-Z][a-zA-Z0-9]*(?:\s[^<>]*)?/?>", "", text)
    return clean_text(re.sub(r"\n\s*\n\s*", "\n\n", html.unescape(text)))


def _frequent_words(metadata: dict[str, str]) -> tuple[str, ...]:
    """Suggest triggers from kohya's tag counts, or else its folder names, like `10_name class`."""
    counts: Counter[str] = Counter()
    with contextlib.suppress(ValueError, AttributeError, TypeError, RecursionError, OverflowError):
        for tags in json.loads(metadata.get("ss_tag_frequency", "{}")).values():
            for tag, count in tags.items():
                counts[tag.strip()] += int(count)
        if not counts:
            folders = json.loads(metadata.get("ss_dataset_dirs", "{}"))
            counts.update(found[1] for name in folders if (found := re.match(r"\d+_(.+)", name)))
    frequent = (tag for tag, _ in counts.most_common(MAX_SUGGESTIONS) if len(tag) <= 60)
    # In a caption a bracket is a character, and in a prompt it is emphasis.
    return split_triggers(re.sub(r"(?<!\\)([()\[\]])", r"\\\1", tag) for tag in frequent)
