"""`<lora:name:weight>` and its relatives."""

import math
import re
from typing import NamedTuple

from longbrush_agent.contract.prompt.text import Span, Text

# A decimal comma (0,8) is matched so that it can be refused; otherwise the weight would be 0.
_AMOUNT = r": ?(?:(?:te|unet|dyn)=)?[+-]?(?>0,\d+|\d+(?:\.\d+)?|\.\d+)"
_WORD = r"[^\s:,<>()\[\]]{1,200}"
# Text copied from web pages may have lost its angle brackets, or have them escaped.
_TAG = re.compile(
    r"(?:<|&lt;)(?P<kind>\w+):(?P<arguments>[^<>]{1,400}?)(?:>|&gt;)"
    r"|<?(?<![^\W\d])(?i:lora|lyco):"
    rf"(?P<bare>{_WORD}(?: {_WORD}){{0,8}}(?:{_AMOUNT})+|(?![-+.\d]+(?![\w.-])){_WORD})>?"
)


class LoraTag(NamedTuple):
    """A parsed tag. `weight` is the denoiser's; in the tag, the text encoder's is written first."""

    name: str
    weight: float
    text_weight: float
    rank: int | None = None

    def __str__(self) -> str:
        amounts = [self.text_weight]
        if self.rank or self.weight != self.text_weight:
            amounts += [self.weight, *([self.rank] if self.rank else [])]
        return f"<lora:{self.name}:{':'.join(f'{amount:g}' for amount in amounts)}>"


def take_tags(text: Text, spans: list[Span]) -> tuple[Text, list[tuple[Span, LoraTag]]]:
    matches, loras = list(_TAG.finditer(text.chars)), []
    for match in matches:
        if (match["kind"] or "lora").lower() not in ("lora", "lyco"):
            message = f"Longbrush does not know {match[0]}, and leaves it out."
            spans.append(text.span(*match.span(), "warning", message))
            continue
        spans.append(place := text.span(*match.span(), "lora"))
        try:
            loras.append((place, _read(match["arguments"] or match["bare"])))
        except ValueError as error:
            message = f"{match[0]} {error}: write it like <lora:name:0.8>."
            spans.append(text.span(*match.span(), "error", message))
    return Text.joined(text.split(matches)), loras


def warn_about_tags(text: Text, spans: list[Span]) -> None:
    for match in _TAG.finditer(text.chars):
        message = f"{match[0]} is plain text in the negative prompt; LoRAs go in the prompt."
        spans.append(text.span(*match.span(), "warning", message))


def _read(arguments: str) -> LoraTag:
    name, *amounts = (part.strip() for part in arguments.split(":"))
    values: dict[str, float] = {}
    unnamed = iter(("te", "unet", "dyn"))
    for amount in filter(None, amounts):
        key, _, number = amount.rpartition("=")
        key = key or next(unnamed, "")
        try:
            values[key] = float(number)
        except ValueError:
            values[key] = math.nan
        if key not in ("te", "unet", "dyn") or not abs(values[key]) < 1e4:
            raise ValueError(f"has {amount}, which Longbrush cannot use")
    if not name or values.get("dyn", 1) < 1:
        raise ValueError("has a rank below 1" if name else "has no name")
    text_weight = values.get("te", 1.0)
    rank = int(values["dyn"]) if "dyn" in values else None
    return LoraTag(name, values.get("unet", text_weight), text_weight, rank)
