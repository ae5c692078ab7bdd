"""What is said about a model: by its header, by other tools, by a site, and by the user."""

import re
from collections.abc import Iterable

import msgspec

from longbrush_agent.contract.errors import printable

MAX_WEIGHT = 10.0
# A phrase ends at a comma, a semicolon or a line's end, but not inside brackets.
_PHRASE = re.compile(r"(?:\([^()\n]*\)|\[[^\[\]\n]*\]|\{[^{}\n]*\}|[^,;\n，；、])+")
_LORA_TAG = re.compile(r"<(?:lora|lyco):[^<>]*>", re.I)


class About(msgspec.Struct, frozen=True, omit_defaults=True):
    """`base` is the model that it was trained on, in its maker's words. `suggestions` are frequent
    words of its training captions. `preview` is absolute, or relative to Longbrush's folder."""

    title: str = ""
    base: str = ""
    triggers: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()
    negative: str = ""
    weight: float | None = None
    notes: str = ""
    description: str = ""
    page: str = ""
    preview: str = ""


class Edits(msgspec.Struct, frozen=True, omit_defaults=True):
    """The user's own word, which outranks the others. None leaves a matter to them."""

    triggers: tuple[str, ...] | None = None
    weight: float | None = None
    notes: str | None = None
    cover: str = ""
    favourite: bool = False


def merged(abouts: Iterable[About]) -> About:
    """For each matter, the first that says something."""
    answers = zip(*map(msgspec.structs.astuple, [*abouts, About()]), strict=True)
    return About(*(next(filter(None, each), each[-1]) for each in answers))


def clean(text: str) -> str:
    """Text from a file or a site, cut short and without control characters or half an emoji."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    return printable(lines).encode(errors="replace").decode()


def phrases(texts: Iterable[str]) -> tuple[str, ...]:
    """Trigger words, one by one. Makers often list the LoRA's own tag among them."""
    found: dict[str, str] = {}
    for text in texts:
        for phrase in _PHRASE.findall(_LORA_TAG.sub(",", clean(text))):
            if words := " ".join(phrase.split()):
                found.setdefault(words.casefold(), words)
    return tuple(found.values())
