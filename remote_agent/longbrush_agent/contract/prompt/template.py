"""The parser of choices, wildcards, variables and wraps, in Dynamic Prompts' syntax.

Anything else is text, so any prompt parses. Text that resembles this syntax gets a warning.
`expand.py` makes the choices.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from longbrush_agent.contract.prompt.text import Span, Text

MAX_BRACES = 32
VARIABLE_NAME = r"[\w-]+"
_NAME_START = r"(?=[^\W_]|[*?/\[{$])"
_NAME_RUN = r"(?:(?!__)[^\n{}|<>:#$\[\]()]|\[[^\s{}|<>:#$\[\]()_]{1,40}\]){0,202}+"
WILDCARD_NAME = rf"{_NAME_START}{_NAME_RUN}(?<=[^\s_,])"
_NUMBER = r"(\d{1,9}(?:\.\d*)?|\.\d+)"
_GAP = r"(?:\s|#[^\n]*)*+"
_SKIPPED = r"\\.|(?P<comment>#[^\n]*)"

_MARK = re.compile(rf"{_SKIPPED}|[{{}}\[\]|]", re.S)
_TOKEN = re.compile(
    rf"{_SKIPPED}|(?P<brace>[$%]?\{{)|(?P<underscores>__(?!_))|(?P<bound>\$\$(?!\{{))"
    r"|(?P<weight>(?<=\d) ?::(?![^\[\]<>]{0,40}[\]>])|::[\d.]+\s*\Z)"
    r"|(?P<slashes>(?<![^\n}_])[ \t]*//|(?<![^\s}])/\*)",
    re.S,
)
_HEAD = re.compile(
    rf"(?:{_GAP}(?P<sampler>[~!@]))?(?P<several>{_GAP}(?=[\d-])(?P<least>\d{{0,4}})"
    r"(?:(?P<dash>-)(?P<most>\d{0,4}))?\$\$(?:(?P<joiner>[^${}]*)\$\$)?)?"
)
_WEIGHT = re.compile(rf"{_GAP}{_NUMBER}::")
LINE_WEIGHT = re.compile(rf"{_NUMBER}::(?![^{{\[]*::)")  # `1.5::red::` is NovelAI's emphasis
_VARIABLE = re.compile(rf"\$\{{{_GAP}({VARIABLE_NAME})\s*(\??=!?|:|(?=}}))")
_OPENING = re.compile(rf"__([~!@]?){_NAME_START}")
_NAME = re.compile(_NAME_RUN)
_CLOSING = re.compile(
    rf"(?<=[^\s_,])__|\((?P<parameters>\s*{VARIABLE_NAME}\s*=(?:[^()]|\([^()]*+\))*+)\)__"
)
_PARAMETER = re.compile(rf"\{{|\([^()]*\)|(?:,|(?<=\())\s*(?P<sought>{VARIABLE_NAME})\s*=\s*")
_WRAP_DIVIDER = re.compile(r"\{|(?P<sought>\$\$\s*)")
_HALF_WILDCARD = re.compile(
    r"(?<![^\s,({\[|:=])__(?:\S[\w/-]*| +\w[^\n_]{0,80}__)|(?<=[^\W_])__(?![^\s,)])"
)
_JINJA = re.compile(r"\{%(?!\{).*%\}|\{\{[^|$]*\}\}|\{\{ .* \}\}", re.S)
_JSON = re.compile(r'\{\s*"[^"\n]*"\s*:')

_WARNINGS = {
    "underscores": "This __ is not part of a wildcard, so it is read as text. Write __name__ or "
    "__name(variable=value)__.",
    "bound": "This $$ is read as text. For several options, write {2$$a|b|c} or {1-2$$ and $$a|b}.",
    "weight": "This :: is read as text. A weight is a plain number at the start of an option or "
    "of a wildcard's line, as in {2::a|b}.",
    "slashes": "// and /* are read as text. Start a comment with #.",
    "${": "This is not a variable, so it is read as text. Write ${name=value} or ${name}.",
    "%{": "This is not a wrap, so it is read as text. Write %{before ... after$$words}.",
    "jinja": "Jinja templates and NovelAI's double braces are read as text. Write {a|b} for a "
    "choice, and (words:1.1) for a weight.",
    "{": "A { is never closed, so it is read as text and nothing is chosen.",
    "}": "A } closes nothing, so it is read as text. Take it out, or add its {.",
    "wide bar": "A full-width ｜ is read as text. Put | between the options.",
    "zeros": "Every option has a weight of 0, so none is chosen. Give one a higher weight.",
}


class Wildcard(NamedTuple):
    """A `__name__` node. If `glued` to a word, as in `my__ink__v2`, it is probably plain text.

    `path` is set if the name is built from choices or variables."""

    name: str
    whole: Text
    glued: bool
    sampler: str = ""
    path: "Nodes" = ()
    parameters: "tuple[Variable, ...]" = ()


class ChoiceNode(NamedTuple):
    """An `{a|b}` node, which picks `least` to `most` different options; with no `most`, up to all.

    A `bare` choice, such as `{a}`, has only one option."""

    options: "tuple[Nodes, ...]"
    weights: tuple[float, ...]
    least: int
    most: int | None
    joiner: str
    whole: Text
    sampler: str = ""
    bare: bool = False


class Variable(NamedTuple):
    """A `${name}` node. `sign` is `=!` to assign a value chosen once, `=` to choose at each use,
    or `:` for a use with a default. A leading `?` assigns only if the variable is unset."""

    name: str
    sign: str
    value: "Nodes"
    whole: Text


class Wrap(NamedTuple):
    """A `%{wrapper$$inner}` node, in which `inner` replaces the ellipsis in `wrapper`."""

    wrapper: "Nodes"
    inner: "Nodes"
    whole: Text


Node = Text | Wildcard | ChoiceNode | Variable | Wrap
Nodes = tuple[Node, ...]


class Template(NamedTuple):
    nodes: Nodes
    spans: tuple[Span, ...]


def wildcard_key(name: str) -> str:
    """Normalise a name, so that spellings which Windows or macOS treat as one file are equal."""
    path = re.sub(r"[\\/]+", "/", unicodedata.normalize("NFC", name))
    return path.strip().strip("/").casefold()


def split_weight(line: str) -> tuple[float, str]:
    """Split a wildcard's line, such as `9::oak`, into its weight and its text."""
    head = LINE_WEIGHT.match(line)
    return (float(head[1]), line[head.end() :].lstrip()) if head else (1.0, line)


def is_plain(typed: str) -> bool:
    """Test quickly, without parsing, that a text has no template syntax and no warning."""
    return not any(map(typed.__contains__, ("{", "}", "__", "$$", "::", "//", "/*")))


@functools.lru_cache(maxsize=256)
def parse_template(typed: str, bare_choices: bool = True) -> Template:
    """Parse a template. Without `bare_choices`, the braces of `{a}` are text."""
    if is_plain(typed):
        return Template((Text.typed(typed),) if typed else (), ())
    parser = _TemplateParser(typed, bare_choices)
    nodes = parser.sequence(0, len(typed)) if parser.pair_braces() else (parser.text,)
    return Template(nodes, tuple(parser.spans))


def every_node(nodes: Nodes) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, ChoiceNode):
            for option in node.options:
                yield from every_node(option)
        elif isinstance(node, Variable):
            yield from every_node(node.value)
        elif isinstance(node, Wildcard):
            yield from every_node((*node.path, *node.parameters))
        elif isinstance(node, Wrap):
            yield from every_node(node.wrapper + node.inner)


def lone_wildcard(options: tuple[Nodes, ...]) -> Wildcard | None:
    """Return the wildcard whose lines are a choice's options, as in `{2$$__colour__}`, if any."""
    only = [node for node in options[0] if not isinstance(node, Text) or node.chars.strip()]
    return only[0] if len(options) == len(only) == 1 and isinstance(only[0], Wildcard) else None


class _TemplateParser:
    def __init__(self, typed: str, bare_choices: bool) -> None:
        self.text = Text.typed(typed)
        self.spans: list[Span] = []
        self._edges: dict[int, list[int]] = {}  # by a closed `{`: it, its bars, and its `}`
        self._bare_from = 0 if bare_choices else len(typed)  # before it, `{a}` is text

    def pair_braces(self) -> bool:
        """Match braces; False if too deep. Square brackets count too, for `{[a|b]|c}`."""
        chars = self.text.chars
        frames: list[list[int]] = []
        depth = escaped = 0
        for token in _MARK.finditer(chars):
            mark, at = token[0], token.start()
            escaped += mark == "\\{"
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
            elif mark == "}" and not escaped:
                self._warn(at, at + 1, "}")
        for at in (frame[0] for frame in frames if chars[frame[0]] == "{"):
            self._warn(at, at + 1, "{")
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
            elif node := self._node(token, end, inner):
                nodes += [self.text.cut(plain_from, node.whole.origins[0]), node]
                plain_from = at = node.whole.origins[-1] + 1
        nodes.append(self.text.cut(plain_from, end))
        return tuple(node for node in nodes if not isinstance(node, Text) or node.chars)

    def _node(
        self, token: re.Match[str], end: int, inner: bool
    ) -> Wildcard | ChoiceNode | Variable | Wrap | None:
        chars, start, kind = self.text.chars, token.start(), token.lastgroup
        if kind == "brace":
            edges = self._edges.get(token.end() - 1)
            return self._braced(token[0], edges) if edges and edges[-1] < end else None
        if kind == "underscores":
            wildcard = self._wildcard(start, end)
            if not wildcard and (half := _HALF_WILDCARD.match(chars, start, end)):
                self._warn(*half.span(), kind)
            return wildcard
        is_price = kind == "bound" and not (inner or chars[start - 1 : start].isdigit())
        if kind in _WARNINGS and not is_price:
            self._warn(*token.span(), kind)
        return None

    def _braced(self, mark: str, edges: list[int]) -> ChoiceNode | Variable | Wrap | None:
        """Parse what is in braces. `${5|10}` and `50%{a|b}` are choices after a literal sign."""
        start, close = edges[0] + 1 - len(mark), edges[-1]
        whole = self.text.cut(start, close + 1)
        if head := _VARIABLE.match(self.text.chars, start):
            self._mark(*head.span())
            self._mark(close, close + 1)
            return Variable(head[1], head[2], self.sequence(head.end(), close, inner=True), whole)
        if mark == "{" or len(edges) > 2:
            return self._choice(edges)
        if mark == "%{" and (dividers := self._outside_braces(_WRAP_DIVIDER, start + 2, close)):
            before, after = dividers[0].span()
            first = before - len(self.text.chars[start + 2 : before].lstrip())
            for place in ((start, first), (before, after), (close, close + 1)):
                self._mark(*place)
            wrapper = self.sequence(first, before, inner=True)
            return Wrap(wrapper, self.sequence(after, close, inner=True), whole)
        self._bare_from = max(self._bare_from, close)
        if not (choice := self._choice(edges)):
            self._warn(start, close + 1, mark)
        return choice

    def _choice(self, edges: list[int]) -> ChoiceNode | None:
        chars, first, close = self.text.chars, edges[0], edges[-1]
        is_jinja = first >= self._bare_from and _JINJA.fullmatch(chars, first, close + 1)
        if is_jinja:
            self._warn(first, close + 1, "jinja")
        if is_jinja or _JSON.match(chars, first):
            self._bare_from = max(self._bare_from, close)
        head = _HEAD.match(chars, first + 1, close)
        assert head
        bars = [bar for bar in edges[1:-1] if bar >= head.end()]  # the others are the joiner's
        is_bare = not (bars or head["several"] or self._is_wildcard(head.end(), close))
        if is_bare and first < self._bare_from:
            return None
        if is_bare and "｜" in chars[first:close]:
            self._warn(first, close + 1, "wide bar")
        options, weights = [], []
        starts = [head.end(), *(bar + 1 for bar in bars)]
        for edge, start, end in zip([first, *bars], starts, [*bars, close], strict=True):
            weight = _WEIGHT.match(chars, start, end)
            start = weight.end() if weight else start
            self._mark(edge, start)
            options.append(self.sequence(*self._without_layout(start, end), inner=True))
            weights.append(float(weight[1]) if weight else 1.0)
        self._mark(close, close + 1)
        if not (any(weights) or is_bare):
            self._warn(first, close + 1, "zeros")
        joiner = "," if head["joiner"] is None else head["joiner"]
        whole, sampler = self.text.cut(first, close + 1), head["sampler"] or ""
        least, most = _how_many(head)
        return ChoiceNode(
            tuple(options), tuple(weights), least, most, joiner, whole, sampler, is_bare
        )

    def _wildcard(self, start: int, end: int) -> Wildcard | None:
        if not (ends := self._wildcard_ends(start, end)):
            return None
        opening, closing = ends
        name = self.text.chars[opening.end() : closing.start()]
        path = self.sequence(opening.end(), closing.start(), True) if "{" in name else ()
        path = tuple(map(_with_name_as_default, path))
        parameters = self._parameters(*closing.span("parameters")) if closing["parameters"] else ()
        whole, glued = self.text.cut(start, closing.end()), self._is_glued(start)
        return Wildcard(wildcard_key(name), whole, glued, opening[1], path, parameters)

    def _wildcard_ends(self, start: int, end: int) -> tuple[re.Match[str], re.Match[str]] | None:
        """Match the opening and closing of the wildcard that begins at `start`."""
        chars = self.text.chars
        if not (opening := _OPENING.match(chars, start, end)):
            return None
        at = opening.end()
        while run := _NAME.match(chars, at, end):
            at = run.end()
            edges = self._edges.get(at + chars.startswith("$", at))
            if not edges or edges[-1] >= end:
                break
            at = edges[-1] + 1
        if at == opening.end() or (self._is_glued(start) and "," in chars[start:at]):
            return None  # `o__o, my__ink` is two tags
        closing = _CLOSING.match(chars, at, end)
        return (opening, closing) if closing else None

    def _is_wildcard(self, start: int, end: int) -> bool:
        start, end = self._stripped(start, end)
        ends = self._wildcard_ends(start, end)
        return ends is not None and ends[1].end() == end

    def _is_glued(self, start: int) -> bool:
        return self.text.chars[start - 1 : start].isalnum()

    def _parameters(self, start: int, end: int) -> tuple[Variable, ...]:
        heads = self._outside_braces(_PARAMETER, start, end)
        stops = [*(head.start() for head in heads[1:]), end]
        parameters = []
        for head, stop in zip(heads, stops, strict=True):
            value = self.sequence(*self._stripped(head.end(), stop), inner=True)
            whole = self.text.cut(head.start(), stop)
            parameters.append(Variable(head["sought"], "=", value, whole))
        return tuple(parameters)

    def _outside_braces(self, pattern: re.Pattern[str], at: int, end: int) -> list[re.Match[str]]:
        """Find the group `sought` outside any braces. The pattern must also match each `{`."""
        found = []
        while match := pattern.search(self.text.chars, at, end):
            at = self._edges[match.start()][-1] if match.start() in self._edges else match.end()
            if match["sought"]:
                found.append(match)
        return found

    def _without_layout(self, start: int, end: int) -> tuple[int, int]:
        """Strip a multi-line option. Others keep their spaces, which `a{ big|} cat` needs."""
        return self._stripped(start, end) if "\n" in self.text.chars[start:end] else (start, end)

    def _stripped(self, start: int, end: int) -> tuple[int, int]:
        chars = self.text.chars[start:end]
        start += len(chars) - len(chars.lstrip())
        return start, start + len(chars.strip())

    def _mark(self, start: int, end: int) -> None:
        self.spans.append(Span(start, end, "choice"))
        for token in _MARK.finditer(self.text.chars, start, end):
            if token["comment"]:
                self.spans.append(Span(*token.span(), "comment"))

    def _warn(self, start: int, end: int, fault: str) -> None:
        self.spans.append(Span(start, end, "warning", _WARNINGS[fault]))


def _with_name_as_default(node: Node) -> Node:
    """Default an unset variable in a wildcard's name to its own name, as Dynamic Prompts does."""
    if isinstance(node, Variable) and not node.sign:
        name = Text(node.name, [node.whole.origins[0]] * len(node.name))
        return node._replace(sign=":", value=(name,))
    return node


def _how_many(head: re.Match[str]) -> tuple[int, int | None]:
    least = int(head["least"] or 1)
    if head["dash"] and not head["most"]:
        return least, None
    most = int(head["most"] or least)
    return min(least, most), max(least, most)
