"""Resolving a template's choices. A seed must give the same text on any machine and version."""

import functools
import re
from collections.abc import Mapping, Sequence

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.picks import Pick, SamplerAwarePick
from longbrush_agent.contract.prompt.template import (
    LINE_WEIGHT,
    ChoiceNode,
    Node,
    Nodes,
    Variable,
    Wildcard,
    Wrap,
    is_plain,
    lone_wildcard,
    parse_template,
    split_weight,
    wildcard_key,
)
from longbrush_agent.contract.prompt.text import Span, Text
from longbrush_agent.contract.recipe import MAX_PROMPT_CHARS

_MAX_LEVELS = 128  # choices, wildcards and variables inside one another
_MAX_WORK = 10 * MAX_PROMPT_CHARS  # characters and choices, including those that yield no text
_ELLIPSIS = re.compile("[\u1801\u2026\u22ee-\u22f1\ufe19]+|\\.{3,}")
_NOTHING = Text("", [])

# By each wildcard's key. Lines with a weight, as in `9::oak`, come first.
WildcardLines = dict[str, tuple[str, ...]]


class _VariableScope:
    """The variables of the prompts, of one wildcard's parameters, or of one of its lines."""

    def __init__(self) -> None:
        self.values: dict[str, Nodes] = {}
        self.ahead: dict[str, Variable] = {}  # assignments that an earlier use may call for
        self.made_early: set[str] = set()

    def look_ahead(self, nodes: Nodes) -> None:
        self.ahead = {n.name: n for n in nodes[::-1] if isinstance(n, Variable) and "=" in n.sign}


class Expansion:
    """The expansion of one picture's prompts. The negative prompt sees the prompt's variables."""

    def __init__(
        self, lines: Mapping[str, Sequence[str]], pick: Pick, bare_choices: bool = True
    ) -> None:
        self._lines, self._picker, self._bare_choices = lines, pick, bare_choices
        self._sampler, self._turn = "", pick.turn if isinstance(pick, SamplerAwarePick) else 0
        self._scopes = [_VariableScope()]
        self._left_over: dict[str, Nodes] = {}  # the variables of lines that have ended
        self._work = 0
        self.spans: list[Span] = []  # the warnings about the last text

    def expand(self, typed: str) -> Text:
        """Expand a text. Characters from a wildcard or a variable map to where it starts."""
        self._work, self.spans = 0, []
        del self._scopes[1:]  # a text that raised leaves its scopes behind
        self._scopes[0].look_ahead(nodes := parse_template(typed, self._bare_choices).nodes)
        text = self._sequence(nodes, 0)
        if len(text.chars) > MAX_PROMPT_CHARS:
            raise _too_large()
        return text

    def _sequence(self, nodes: Nodes, level: int) -> Text:
        if level > _MAX_LEVELS:
            message = f"Choices, wildcards and variables go more than {_MAX_LEVELS} deep."
            remedy = "See whether a variable or a wildcard uses itself."
            raise LongbrushError("bad_prompt", message, remedy)
        texts, outer = [], (self._sampler, self._turn)
        for node in nodes:
            texts.append(self._node(node, level + 1))
            self._sampler, self._turn = outer  # a sampler holds only inside its own node
        return texts[0] if len(texts) == 1 else Text.joined(texts)

    def _node(self, node: Node, level: int) -> Text:
        self._spend(len(node.chars) if isinstance(node, Text) else 1)
        if isinstance(node, Text):
            return node
        if isinstance(node, ChoiceNode):
            return self._choice(node, level)
        if isinstance(node, Wrap):
            return self._wrap(node, level)
        if isinstance(node, Wildcard):
            return self._wildcard(node, None, level)
        return self._assignment(node, level) if "=" in node.sign else self._use(node, level)

    def _use_sampler(self, sampler: str) -> None:
        """Switch to a node's sampler. `!` (combinatorial) is ignored: the picker decides that."""
        self._sampler = sampler.strip("!") or self._sampler

    def _pick(self, count: int, weights: Sequence[float] | None) -> int:
        if not (self._sampler and isinstance(self._picker, SamplerAwarePick)):
            return self._picker(count, weights)
        if self._sampler == "~":
            return self._picker.random(count, weights)
        self._turn, at = divmod(self._turn, count)  # nested choices advance once per cycle
        return at

    def _choice(self, choice: ChoiceNode, level: int) -> Text:
        self._use_sampler(choice.sampler)
        if choice.bare:
            return self._sequence(choice.options[0], level)
        lone = lone_wildcard(choice.options)
        if lone and (lone.path or self._lines.get(lone.name)):
            return self._wildcard(lone, choice, level)
        self._spend(len(choice.options))
        possible = [at for at, weight in enumerate(choice.weights) if weight]
        chosen = self._pick_several(choice, possible, [choice.weights[at] for at in possible])
        return self._joined(choice, [self._sequence(choice.options[at], level) for at in chosen])

    def _pick_several(
        self, choice: ChoiceNode, left: list[int], weights: list[float] | None
    ) -> list[int]:
        most = len(left) if choice.most is None else min(choice.most, len(left))
        least = min(choice.least, most)
        count = least + (self._pick(most - least + 1, None) if most > least else 0)
        self._spend(count + len(left) // 1000)
        chosen = []
        for _ in range(count):
            chosen.append(left.pop(at := self._pick(len(left), weights)))
            if weights:
                self._spend(len(weights) // 10)
                del weights[at]
        return chosen

    def _joined(self, choice: ChoiceNode, texts: list[Text]) -> Text:
        joiner = _text_at(choice.joiner, choice.whole)
        self._spend(len(choice.joiner) * len(texts))
        return Text.joined([piece for text in texts for piece in (joiner, text)][1:])

    def _wildcard(self, node: Wildcard, choice: ChoiceNode | None, level: int) -> Text:
        """Expand to one of the wildcard's lines, or as many as the enclosing `choice` asks for."""
        key, typed = self._name(node, level)
        if not (lines := self._lines.get(key)):
            if node.path and not node.glued:  # other names are checked before any choice is made
                self._warn(node.whole, unknown_wildcard(key))
            self._spend(len(typed.chars))
            return typed
        self._use_sampler(node.sampler)
        weights = _weights(tuple(lines)) if LINE_WEIGHT.match(lines[0]) else None
        if choice:
            left = list(range(len(lines)))
            chosen = self._pick_several(choice, left, [*weights] if weights else None)
        else:
            chosen = [self._pick(len(lines), weights)]
        texts = []
        for at in chosen:  # a comprehension would take a stack frame at each of the levels
            texts.append(self._line(split_weight(lines[at])[1], node, level))
        return self._joined(choice, texts) if choice else texts[0]

    def _line(self, line: str, wildcard: Wildcard, level: int) -> Text:
        if is_plain(line):
            self._spend(len(line))
            return _text_at(line, wildcard.whole)
        self._spend(len(wildcard.parameters))
        parameters, own = _VariableScope(), _VariableScope()
        parameters.values = {each.name: each.value for each in wildcard.parameters}
        own.look_ahead(nodes := parse_template(line, self._bare_choices).nodes)
        self._scopes += [parameters, own]
        text = self._expand_at(nodes, wildcard.whole, level)
        del self._scopes[-2:]
        self._left_over |= own.values
        return text

    def _name(self, node: Wildcard, level: int) -> tuple[str, Text]:
        """Return a wildcard's key, and the text to keep if the key is unknown."""
        if not node.path:
            return node.name, node.whole
        parts = [(isinstance(n, Text), self._sequence((n,), level).chars) for n in node.path]
        key = wildcard_key("".join(chars if typed else chars.strip() for typed, chars in parts))
        return key, _text_at(f"__{''.join(chars for _, chars in parts)}__", node.whole)

    def _wrap(self, node: Wrap, level: int) -> Text:
        wrapper, inner = self._sequence(node.wrapper, level), self._sequence(node.inner, level)
        if not (gap := _ELLIPSIS.search(wrapper.chars)):
            message = "A wrap has no ... before its $$, so its words go at the end. Add the dots."
            self._warn(node.whole, message)
            return Text.joined([wrapper, inner])
        return Text.joined([wrapper.cut(0, gap.start()), inner, wrapper.cut(gap.end())])

    def _assignment(self, node: Variable, level: int) -> Text:
        scope = self._scopes[-1]
        if scope.ahead.get(node.name) is node:
            del scope.ahead[node.name]
        elif node.name in scope.made_early:
            scope.made_early.remove(node.name)
            return _NOTHING
        if not (node.sign.startswith("?") and self._scope_of(node.name, level)):
            now = node.sign.endswith("!")
            scope.values[node.name] = (self._sequence(node.value, level),) if now else node.value
        return _NOTHING

    def _scope_of(self, name: str, level: int) -> _VariableScope | None:
        """Find the innermost scope that sets a variable, running a later assignment early."""
        scopes = self._scopes
        for depth, scope in reversed(list(enumerate(scopes, 1))):
            if name in scope.ahead and name not in scope.values:
                self._scopes = scopes[:depth]
                self._sequence((scope.ahead[name],), level)
                self._scopes = scopes
                scope.made_early.add(name)
            if name in scope.values:
                return scope
        return None

    def _use(self, node: Variable, level: int) -> Text:
        if scope := self._scope_of(node.name, level):
            value = scope.values[node.name]
            if scope is not self._scopes[0]:  # in `__toy(size=${size})__` it is the outer one
                del scope.values[node.name]
            text = self._expand_at(value, node.whole, level)
            scope.values.setdefault(node.name, value)
            return text
        if node.sign == ":":
            return self._sequence(node.value, level)
        if node.name in self._left_over:
            return self._expand_at(self._left_over[node.name], node.whole, level)
        self._warn(node.whole, f"The variable {node.name} is not set, so it is read as text.")
        return node.whole

    def _expand_at(self, nodes: Nodes, place: Text, level: int) -> Text:
        before = len(self.spans)
        chars = self._sequence(nodes, level).chars
        self.spans[before:] = [
            place.span(0, len(place.chars), span.kind, span.message) for span in self.spans[before:]
        ]
        return _text_at(chars, place)

    def _warn(self, place: Text, message: str) -> None:
        self.spans.append(place.span(0, len(place.chars), "warning", message))

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise _too_large()


def unknown_wildcard(key: str, user: str = "", is_empty: bool = False) -> str:
    """Word the warning for a wildcard with no lines. `user` is the wildcard that refers to it."""
    fault = "has no lines" if is_empty else "is in none of your wildcard folders"
    used = f", which __{user}__ uses," if user else ""
    return f"The wildcard __{key}__{used} {fault}, so it is read as text."


@functools.lru_cache(maxsize=16)
def _weights(lines: tuple[str, ...]) -> list[float]:
    return [split_weight(line)[0] for line in lines]


def _text_at(chars: str, place: Text) -> Text:
    return Text(chars, [place.origins[0]] * len(chars))


def _too_large() -> LongbrushError:
    limit = f"{MAX_PROMPT_CHARS:,} characters"
    message = f"With its choices and wildcards the prompt grows past {limit}."
    return LongbrushError("bad_prompt", message, "Use fewer wildcards, or shorter lines.")
