"""Choices, wildcards and variables, in the syntax of the Dynamic Prompts extension.

Whatever is not one of them is text, so any prompt parses. `expand.py` makes the choices.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from longbrush_agent.contract.prompt.text import Span, Text

MAX_BRACES = 32
WILDCARD_NAME = r"(?:[^\W_]|\*)(?:[^\n{}|<>:,#$\[\]()]{0,200}?[^\s_{}|<>:,#$\[\]()])??"
_SKIPPED = r"\\.|(?P<comment>#[^\n]*)"
_MARK = re.compile(rf"{_SKIPPED}|[{{}}\[\]|]", re.S)
_TOKEN = re.compile(
    rf"{_SKIPPED}|\$?\{{|__(?P<name>{WILDCARD_NAME})__|(?P<built>__[\w/]*)(?=\$?\{{[^\n{{}}]*}}\w*__)",
    re.S,
)
_SEVERAL = re.compile(r"\s*(?=[\d-])(\d{0,4})(?:(-)(\d{0,4}))?\$\$(?:([^$|{}]*)\$\$)?")
_WEIGHT = re.compile(r"\s*(\d{1,9}(?:\.\d*)?|\.\d+)::")
_LONE_WILDCARD = re.compile(rf"\s*__{WILDCARD_NAME}__\s*")
_VARIABLE = re.compile(r"\$\{\s*(\w+)\s*(=!?|:|(?=}))")


class Wildcard(NamedTuple):
    """One that is `glued` to a word, as in `my__ink__v2`, is seldom meant as a wildcard."""

    name: str
    whole: Text
    glued: bool


class Choice(NamedTuple):
    """From `least` to `most` different options; with no `most`, up to all of them."""

    options: "tuple[Nodes, ...]"
    weights: tuple[float, ...]
    least: int
    most: int | None
    joiner: str
    whole: Text


class Variable(NamedTuple):
    """`sign` is `=!` to choose now, `=` to choose at each use, `:` for a use with a default."""

    name: str
    sign: str
    value: "Nodes"
    whole: Text


Node = Text | Wildcard | Choice | Variable
Nodes = tuple[Node, ...]


class Template(NamedTuple):
    nodes: Nodes
    spans: tuple[Span, ...]


def wildcard_key(name: str) -> str:
    """The same for every spelling of a name that Windows or macOS takes for one file."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").strip().casefold()


@functools.lru_cache(maxsize=256)
def parse_template(typed: str) -> Template:
    parser = _Parser(typed)
    nodes = parser.sequence(0, len(typed)) if parser.pair_braces() else (parser.text,)
    return Template(nodes, tuple(parser.spans))


def every_node(nodes: Nodes) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, Choice):
            for option in node.options:
                yield from every_node(option)
        elif isinstance(node, Variable):
            yield from every_node(node.value)


class _Parser:
    def __init__(self, typed: str) -> None:
        self.text = Text.typed(typed)
        self.spans: list[Span] = []
        self._edges: dict[int, list[int]] = {}  # by a closed `{`: it, its bars, and its `}`

    def pair_braces(self) -> bool:
        """The bar in `{[a|b]|c}` is the alternation's, so square brackets are paired too."""
        chars = self.text.chars
        frames: list[list[int]] = []
        depth = 0
        for token in _MARK.finditer(chars):
            mark, at = token[0], token.start()
            if mark == "{" or (mark == "[" and frames):
                frames.append([at])
                if (depth := depth + (mark == "{")) > MAX_BRACES:
                    message = f"Braces are nested more than {MAX_BRACES} deep."
                    self.spans.append(Span(at, at + 1, "error", message))
                    return False
            elif mark == "|" and frames:
                frames[-1].append(at)
            elif mark == "]" and frames and chars[frames[-1][0]] == "[":
                frames.pop()
            elif mark == "}" and frames:
                bars: list[int] = []
                while chars[frames[-1][0]] == "[":
                    bars += frames.pop()[1:]
                edges, depth = frames.pop(), depth - 1
                self._edges[edges[0]] = [*edges, *sorted(bars), at]
        message = "A { is never closed, so it is read as text and nothing is chosen."
        self.spans += [
            Span(f[0], f[0] + 1, "warning", message) for f in frames if chars[f[0]] == "{"
        ]
        return True

    def sequence(self, start: int, end: int, inner: bool = False) -> Nodes:
        nodes: list[Node] = []
        plain_from = at = start
        while token := _TOKEN.search(self.text.chars, at, end):
            at = token.end()
            if token["comment"] and inner:  # left in, it would swallow what follows the choice
                self.spans.append(Span(*token.span(), "comment"))
                nodes.append(self.text.cut(plain_from, token.start()))
                plain_from = at
            elif node := self._node(token):
                nodes += [self.text.cut(plain_from, node.whole.origins[0]), node]
                plain_from = at = node.whole.origins[-1] + 1
        nodes.append(self.text.cut(plain_from, end))
        return tuple(node for node in nodes if not isinstance(node, Text) or node.chars)

    def _node(self, token: re.Match[str]) -> Wildcard | Choice | Variable | None:
        start, brace = token.start(), token.end() - 1
        if token["name"]:
            glued = start > 0 and self.text.chars[start - 1].isalnum()
            return Wildcard(wildcard_key(token["name"]), self.text.cut(*token.span()), glued)
        if token["built"]:
            message = "A wildcard's name cannot be built from choices. Write {__a__|__b__}."
            self.spans.append(Span(*token.span(), "warning", message))
        if token[0] not in ("{", "${") or brace not in self._edges:
            return None
        if head := _VARIABLE.match(self.text.chars, start):
            close = self._edges[brace][-1]
            self.spans += [Span(*head.span(), "choice"), Span(close, close + 1, "choice")]
            value = self.sequence(head.end(), close, inner=True)
            return Variable(head[1], head[2], value, self.text.cut(start, close + 1))
        return self._choice(self._edges[brace])

    def _choice(self, edges: list[int]) -> Choice | None:
        chars = self.text.chars
        several = _SEVERAL.match(chars, edges[0] + 1, edges[1])
        if len(edges) == 2 and not (
            several or _LONE_WILDCARD.fullmatch(chars, edges[0] + 1, edges[1])
        ):
            return None  # `{glass}` is text in A1111, and emphasis in NovelAI
        starts = [several.end() if several else edges[0] + 1, *(bar + 1 for bar in edges[1:-1])]
        options, weights = [], []
        for edge, start, end in zip(edges, starts, edges[1:], strict=False):
            weight = _WEIGHT.match(chars, start, end)
            start = weight.end() if weight else start
            self.spans.append(Span(edge, start, "choice"))
            options.append(self.sequence(*self._without_layout(start, end), inner=True))
            weights.append(float(weight[1]) if weight else 1.0)
        self.spans.append(Span(edges[-1], edges[-1] + 1, "choice"))
        least, most = _how_many(several)
        joiner = several[4] if several and several[4] is not None else ","
        whole = self.text.cut(edges[0], edges[-1] + 1)
        return Choice(tuple(options), tuple(weights), least, most, joiner, whole)

    def _without_layout(self, start: int, end: int) -> tuple[int, int]:
        """Options may be set out a line each. A plain space is kept: `a{ big|} cat` needs it."""
        option = self.text.chars[start:end]
        if "\n" not in option:
            return start, end
        start += len(option) - len(option.lstrip())
        return start, start + len(option.strip())


def _how_many(several: re.Match[str] | None) -> tuple[int, int | None]:
    if several is None:
        return 1, 1
    least = int(several[1] or 1)
    if several[2] and not several[3]:
        return least, None
    most = int(several[3] or least)
    return min(least, most), max(least, most)
