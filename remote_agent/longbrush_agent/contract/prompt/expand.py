"""Making a template's choices. A seed gives the same words on any machine, for good."""

import bisect
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.template import (
    Choice,
    Node,
    Nodes,
    Variable,
    Wildcard,
    every_node,
    parse_template,
)
from longbrush_agent.contract.prompt.text import Span, Text
from longbrush_agent.contract.recipe import MAX_PROMPT_CHARS

MAX_WILDCARD_DEPTH = 32
MAX_FROZEN_CHARS = 16_000_000  # of the wildcards that one prompt can reach
_MAX_LEVELS = 128  # choices, wildcards and variables inside one another
_MAX_WORK = 10 * MAX_PROMPT_CHARS  # characters and choices, those that come to nothing too

Lines = dict[str, tuple[str, ...]]  # by each wildcard's key
Pick = Callable[[int, Sequence[float] | None], int]  # one of so many, which may have weights


def by_seed(seed: int) -> Pick:
    chance = random.Random(seed).random  # the one method whose numbers Python promises to keep

    def pick(count: int, weights: Sequence[float] | None) -> int:
        if weights is None:
            return int(chance() * count)
        totals = list(itertools.accumulate(weights))
        return min(count - 1, bisect.bisect(totals, chance() * totals[-1]))

    return pick


def in_turn(turn: int) -> Pick:
    """Always that option, so that a few turns show the editor every option."""
    return lambda count, weights: turn % count


def every_way() -> Iterator[Pick]:
    """One for each combination of choices, like an odometer. Use each before taking the next."""
    wheels: list[list[int]] = []  # each choice so far, and how many options it has

    def pick(count: int, weights: Sequence[float] | None) -> int:
        if (at := next(places)) == len(wheels):
            wheels.append([0, count])
        return wheels[at][0]

    while True:
        places = itertools.count()
        yield pick
        while wheels and wheels[-1][0] + 1 >= wheels[-1][1]:
            wheels.pop()
        if not wheels:
            return
        wheels[-1][0] += 1


def fewest_ways(typed: str, lines: Lines) -> int:
    """`every_way` gives at least so many. It counts only the outermost, so it is quick."""
    ways = 1
    for node in parse_template(typed).nodes:
        if isinstance(node, Wildcard):
            ways *= len(lines.get(node.name, ())) or 1
        elif isinstance(node, Choice) and node.most != 0:
            ways *= sum(map(bool, node.weights)) or 1
    return ways


def wildcards_in(text: str) -> list[Wildcard]:
    nodes = parse_template(text).nodes if "__" in text else ()
    return [node for node in every_node(nodes) if isinstance(node, Wildcard)]


class Gathering:
    """The lines of every wildcard that some texts can reach, whatever the seed."""

    def __init__(self, look_up: Callable[[str], tuple[str, ...]]) -> None:
        self._look_up = look_up
        self._heights: dict[str, int] = {}
        self._chars = 0
        self.lines: Lines = {}
        self.unknown: dict[str, str] = {}  # each name, and the wildcard that uses it, if any

    def add(self, texts: Iterable[str], path: tuple[str, ...] = ()) -> int:
        """Return how deep their wildcards go."""
        found = (wildcard for text in texts for wildcard in wildcards_in(text))
        return max((self.follow(wildcard, path) for wildcard in found), default=0)

    def follow(self, wildcard: Wildcard, path: tuple[str, ...] = ()) -> int:
        name = wildcard.name
        if name in path:
            between = ", ".join(f"__{each}__" for each in path[path.index(name) + 1 :])
            through = f", through {between}" if between else ""
            message = f"The wildcard __{name}__ refers to itself{through}."
            raise LongbrushError("bad_wildcard", message, "Take that line out of its file.")
        if len(path) + self._heights.get(name, 1) > MAX_WILDCARD_DEPTH:
            message = f"The wildcard __{path[0]}__ goes more than {MAX_WILDCARD_DEPTH} files deep."
            raise LongbrushError("bad_wildcard", message, "Join some of its files.")
        if name not in self._heights:
            lines = self._look_up(name)
            self._chars += sum(map(len, lines))
            if self._chars > MAX_FROZEN_CHARS:
                message = f"With __{name}__ the wildcards pass {MAX_FROZEN_CHARS:,} characters."
                raise LongbrushError("bad_wildcard", message, "Use fewer or shorter files.")
            self._heights[name] = 1 + self.add(lines, (*path, name))
            self.lines |= {name: lines} if lines else {}
        if name not in self.lines and not wildcard.glued:
            self.unknown.setdefault(name, path[-1] if path else "")
        return self._heights[name]


class Expansion:
    """One picture's choices. Its prompt's variables are known to its negative prompt."""

    def __init__(self, lines: Mapping[str, Sequence[str]], pick: Pick) -> None:
        self._lines, self._pick = lines, pick
        self._variables: dict[str, Nodes] = {}
        self._work = 0
        self.spans: list[Span] = []  # what was wrong in the last text

    def of(self, typed: str) -> Text:
        """What a wildcard or a variable brings in has the origin of its first character."""
        self._work, self.spans = 0, []
        text = self._sequence(parse_template(typed).nodes, 0)
        if len(text.chars) > MAX_PROMPT_CHARS:
            raise _too_large()
        return text

    def _sequence(self, nodes: Nodes, level: int) -> Text:
        if level > _MAX_LEVELS:
            message = f"Choices, wildcards and variables go more than {_MAX_LEVELS} deep."
            raise LongbrushError("bad_prompt", message, "See whether a variable uses itself.")
        return Text.joined([self._node(node, level + 1) for node in nodes])

    def _node(self, node: Node, level: int) -> Text:
        self._spend(len(node.chars) if isinstance(node, Text) else 1)
        if isinstance(node, Text):
            return node
        if isinstance(node, Choice):
            return self._choice(node, level)
        if isinstance(node, Variable):
            return self._variable(node, level)
        if lines := self._lines.get(node.name):
            line = lines[self._pick(len(lines), None)]
            return self._brought_in(parse_template(line).nodes, node.whole, level)
        self._spend(len(node.whole.chars))
        return node.whole

    def _choice(self, choice: Choice, level: int) -> Text:
        only = [n for n in choice.options[0] if not isinstance(n, Text) or n.chars.strip()]
        lone = only[0] if len(choice.options) == len(only) == 1 else None
        if isinstance(lone, Wildcard) and (lines := self._lines.get(lone.name)):
            chosen = self._several(choice, list(range(len(lines))), None)
            texts = [
                self._brought_in(parse_template(lines[at]).nodes, lone.whole, level)
                for at in chosen
            ]
        else:
            self._spend(len(choice.options))
            possible = [at for at, weight in enumerate(choice.weights) if weight]
            chosen = self._several(choice, possible, [choice.weights[at] for at in possible])
            texts = [self._sequence(choice.options[at], level) for at in chosen]
        joiner = _placed(choice.joiner, choice.whole)
        self._spend(len(choice.joiner) * len(texts))
        return Text.joined([piece for text in texts for piece in (joiner, text)][1:])

    def _several(self, choice: Choice, left: list[int], weights: list[float] | None) -> list[int]:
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

    def _variable(self, node: Variable, level: int) -> Text:
        if node.sign.startswith("="):
            now = node.sign == "=!"
            self._variables[node.name] = (self._sequence(node.value, level),) if now else node.value
            return Text("", [])
        if node.name in self._variables:
            return self._brought_in(self._variables[node.name], node.whole, level)
        if node.sign == ":":
            return self._sequence(node.value, level)
        message = f"The variable {node.name} is not set before it is used, so it is read as text."
        self.spans.append(node.whole.span(0, len(node.whole.chars), "warning", message))
        return node.whole

    def _brought_in(self, nodes: Nodes, place: Text, level: int) -> Text:
        before = len(self.spans)
        chars = self._sequence(nodes, level).chars
        self.spans[before:] = [
            place.span(0, len(place.chars), span.kind, span.message) for span in self.spans[before:]
        ]
        return _placed(chars, place)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise _too_large()


def expand(prompt: str, negative: str, lines: Lines, seed: int) -> tuple[str, str]:
    expansion = Expansion(lines, by_seed(seed))
    return expansion.of(prompt).chars, expansion.of(negative).chars


def _placed(chars: str, place: Text) -> Text:
    return Text(chars, [place.origins[0]] * len(chars))


def _too_large() -> LongbrushError:
    message = (
        f"With its choices and wildcards the prompt grows past {MAX_PROMPT_CHARS:,} characters."
    )
    return LongbrushError("bad_prompt", message, "Use fewer wildcards, or shorter lines.")
