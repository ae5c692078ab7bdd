"""Text that changes from step to step: `[a:b:when]` and `[a|b]`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from longbrush_agent.contract.prompt.text import MAX_NESTING, Span, Text

_TOKEN = re.compile(r"(?:\\.|[^\[\]():|])+|.", re.S)
_NUMBER = re.compile(r"\s*([+-]?(?:\d{1,9}(?:\.\d*)?|\.\d+))\s*")


class StepCounts(NamedTuple):
    """A pass's step count. In a hires pass `first_steps` is above 0, and fractions start at 1.0."""

    steps: int
    first_steps: int = 0


class Switch(NamedTuple):
    before: "list[Node]"
    after: "list[Node]"
    when: str
    whole: Text

    def last_step(self, clock: StepCounts) -> int:
        """Return the last step, counted from 1, that uses `before`."""
        if "." in self.when:
            return int((float(self.when) - (1 if clock.first_steps else 0)) * clock.steps)
        return int(self.when) - clock.first_steps


class Cycle(NamedTuple):
    options: "list[list[Node]]"


Node = Text | Switch | Cycle


@dataclass
class _OpenBracket:
    """An open bracket: the marks so far, and the nodes that follow each."""

    marks: list[Text]
    start: int = 0
    fields: list[list[Node]] = field(default_factory=lambda: [[]])

    def literal(self) -> list[Node]:
        pairs = zip(self.marks, self.fields, strict=True)
        return [node for mark, nodes in pairs for node in (mark, *nodes)]


def parse_schedule(text: Text, spans: list[Span]) -> list[Node]:
    nodes: list[Node] = []
    frames: list[_OpenBracket] = []
    marks: list[Span] = []
    stray_bars: list[Text] = []

    def give_up_frames() -> None:
        """Treat all open brackets as text, since the innermost is not a schedule."""
        for frame in frames:
            stray_bars.extend(mark for mark in frame.marks if mark.chars == "|")
            nodes.extend(frame.literal())
        frames.clear()

    for token in _TOKEN.finditer(text.chars):
        piece = text.cut(*token.span())
        if piece.chars in ("(", "["):
            if len(frames) >= MAX_NESTING:
                return [text]  # the emphasis parser reports the error
            frames.append(_OpenBracket([piece], token.start()))
        elif piece.chars in (":", "|") and frames:
            frames[-1].marks.append(piece)
            frames[-1].fields.append([])
        elif piece.chars in (")", "]") and frames:
            closed = _close(frames[-1], piece, text.cut(frames[-1].start, token.end()), marks)
            if closed is None:
                give_up_frames()
            else:
                frames.pop()
            (frames[-1].fields[-1] if frames else nodes).extend(closed or [piece])
        else:
            if piece.chars == "|":
                stray_bars.append(piece)
            (frames[-1].fields[-1] if frames else nodes).append(piece)
    give_up_frames()
    if stray_bars and marks:
        message = "A | outside [a|b] turns every schedule in the prompt into plain text."
        spans.append(stray_bars[0].span(0, 1, "warning", message))
        return [text]
    spans.extend(marks)
    return nodes


def _close(frame: _OpenBracket, closer: Text, whole: Text, spans: list[Span]) -> list[Node] | None:
    shape, last = "".join(mark.chars for mark in (*frame.marks, closer)), frame.fields[-1]
    text = last[0] if len(last) == 1 and isinstance(last[0], Text) else None
    number = _NUMBER.fullmatch(text.chars) if text else None
    node: Node
    if shape in ("()", "(:)", "[]"):
        return [*frame.literal(), closer]
    if re.fullmatch(r"\[\|+\]", shape):
        node = Cycle(frame.fields)
    elif shape in ("[:]", "[::]") and text and number:
        before = frame.fields[0] if shape == "[::]" else []
        node = Switch(before, frame.fields[-2], number[1], whole)
        spans.append(text.span(*number.span(1), "number"))
    else:
        return None
    spans.extend(mark.span(0, 1, "keyword") for mark in (*frame.marks, closer))
    return [node]


def walk(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, Switch):
            yield from walk([*node.before, *node.after])
        elif isinstance(node, Cycle):
            yield from walk([inner for option in node.options for inner in option])


def _pieces(nodes: list[Node], step: int, clock: StepCounts) -> Iterator[Text]:
    for node in nodes:
        if isinstance(node, Text):
            yield node
        elif isinstance(node, Cycle):
            yield from _pieces(node.options[(step - 1) % len(node.options)], step, clock)
        else:
            active = node.before if step <= node.last_step(clock) else node.after
            yield from _pieces(active, step, clock)


def timeline(nodes: list[Node], clock: StepCounts) -> Iterator[tuple[int, Text]]:
    """Yield each scheduled text with the last step, counted from 1, that uses it."""
    ends = {clock.steps}
    for node in walk(nodes):
        if isinstance(node, Cycle):
            ends.update(range(1, clock.steps))
        elif isinstance(node, Switch) and 1 <= node.last_step(clock) < clock.steps:
            ends.add(node.last_step(clock))
    texts: dict[str, Text] = {}  # a cycle repeats its few texts
    for end in sorted(ends):
        pieces = list(_pieces(nodes, end, clock))
        if (chars := "".join(piece.chars for piece in pieces)) not in texts:
            texts[chars] = Text.joined(pieces)
        yield end, texts[chars]
