"""Text that tracks where each character was typed, and the spans that the parser reports."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

MAX_NESTING = 100
Kind = Literal[
    "comment", "lora", "keyword", "bracket", "number", "escape", "choice", "warning", "error"
]


class Span(NamedTuple):
    """Characters `start` to `end` of the prompt as typed. A warning or an error has a message."""

    start: int
    end: int
    kind: Kind
    message: str = ""


class Text(NamedTuple):
    chars: str
    origins: Sequence[int]

    @staticmethod
    def typed(chars: str) -> "Text":
        return Text(chars, range(len(chars)))

    @staticmethod
    def joined(pieces: Iterable["Text"]) -> "Text":
        listed = list(pieces)
        return Text("".join(p.chars for p in listed), [at for p in listed for at in p.origins])

    def cut(self, start: int, end: int | None = None) -> "Text":
        return Text(self.chars[start:end], self.origins[start:end])

    def split(self, matches: Iterable[re.Match[str]]) -> list["Text"]:
        """Return the pieces between the matches."""
        edges = [0, *(edge for match in matches for edge in match.span()), len(self.chars)]
        return [self.cut(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def span(self, start: int, end: int, kind: Kind, message: str = "") -> Span:
        return Span(self.origins[start], self.origins[end - 1] + 1, kind, message)
