"""The size and the name of an exported picture, from the text that the user gives."""

import re
from datetime import datetime
from pathlib import Path

from longbrush.core.library.metadata.generation import GenerationMetadata
from longbrush_agent.contract.errors import LongbrushError

DEFAULT_NAME = "{name}"
NAME_FIELDS = ("name", "n", "prompt", "seed", "model", "date", "width", "height")
MAX_PROMPT_CHARS, MAX_NAME_BYTES = 60, 200
_FIELD = re.compile(r"\{([^{}]*)\}")
_FORBIDDEN = re.compile('[\0-\x1f<>:"/\\\\|?*\ud800-\udfff]')  # on Windows, and so everywhere
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(?=\s*(\.|$))", re.IGNORECASE)
_SIZE = re.compile(r"([0-9]{1,6})(?:\s*[x×]\s*([0-9]{1,6}))?(?:\s*px)?")


def parse_export_size(text: str) -> tuple[int, int] | None:
    """Parse a longest side, or a width and height, into a box to fit in. Empty text gives None."""
    if not (text := text.strip().lower()):
        return None
    if (found := _SIZE.fullmatch(text)) and min(box := (int(found[1]), int(found[2] or found[1]))):
        return box
    remedy = "Give the longest side in pixels, such as 2048, or a box such as 1920x1080."
    raise LongbrushError("bad_value", f"{text} is not a size to export at.", remedy)


def fitted_size(size: tuple[int, int], box: tuple[int, int] | None) -> tuple[int, int]:
    """Shrink a size until it fits in `box`, keeping its shape. It is never enlarged."""
    scale = min(1, box[0] / max(size[0], 1), box[1] / max(size[1], 1)) if box else 1
    return size if scale == 1 else (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))


def check_name_pattern(pattern: str) -> None:
    fields = ", ".join(f"{{{name}}}" for name in NAME_FIELDS)
    literal = _FIELD.sub("", pattern)
    if unknown := [each for each in _FIELD.findall(pattern) if each not in NAME_FIELDS]:
        message = f"The name pattern has no field {{{unknown[0]}}}."
    elif odd := _FORBIDDEN.search(literal) or re.search("[{}]", literal):
        message = f"The name pattern cannot hold {odd[0]!a}."
    elif not pattern.strip(" ."):
        message = "The name pattern is empty."
    else:
        return
    raise LongbrushError("bad_value", message, f"Use plain text and {fields}.")


def export_name(
    pattern: str,
    source: Path,
    facts: GenerationMetadata,
    size: tuple[int, int],
    number: str,
    made_at: datetime,
) -> str:
    """Fill in a checked pattern. A field that the picture does not state is left empty."""
    if pattern == DEFAULT_NAME:
        return source.stem
    values = {
        "name": source.stem,
        "n": number,
        "prompt": " ".join(re.sub("<[^<>]*>", " ", facts.prompt or "").split())[:MAX_PROMPT_CHARS],
        "seed": "" if facts.seed is None else facts.seed,
        "model": facts.model or "",
        "date": f"{made_at:%Y-%m-%d}",
        "width": size[0],
        "height": size[1],
    }
    name = _FIELD.sub(lambda field: _FORBIDDEN.sub("_", str(values[field[1]])), pattern)
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip(" .")
    return f"_{name}" if _DEVICE.match(name) else name or source.stem
