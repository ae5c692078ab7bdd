"""The prompt parser, shared by the editor and the engine. No typed text makes it raise.

The order is A1111's: comments, tags, AND, schedules, and then emphasis.
"""

import functools
import re
from dataclasses import dataclass, field

from longbrush_agent.contract.prompt.emphasis import Run, parse_emphasis
from longbrush_agent.contract.prompt.schedule import (
    StepCounts,
    Switch,
    parse_schedule,
    timeline,
    walk,
)
from longbrush_agent.contract.prompt.tags import LoraTag, take_tags, warn_about_tags
from longbrush_agent.contract.prompt.text import Span, Text
from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.contract.samplers import SAMPLERS

MAX_TEXTS = 100  # each is encoded, and held in memory
# A1111 has no way to write a # that is not a comment; here \# is one.
_COMMENT = re.compile(r"(?<!\\)#[^\n]*\n?")
_AND = re.compile(r"\bAND\b")
_PART_WEIGHT = re.compile(r":\s*([+-]?(?:\d+\.?\d*|\.\d+))\Z")


@dataclass(frozen=True)
class ScheduledText:
    """The text that a sub-prompt has up to `last_step` of its schedule."""

    last_step: int
    text: str
    runs: tuple[Run, ...]
    origins: list[int] = field(compare=False, repr=False)  # of the runs' characters


@dataclass(frozen=True)
class SubPrompt:
    """One of the sub-prompts that AND separates."""

    text: str
    weight: float
    stretches: tuple[ScheduledText, ...]

    def at_call(self, call: int) -> ScheduledText:
        """Return the text for a network call. A1111 counts calls from 0 and schedules from 1, so
        the first text lasts one extra call. That is kept, because prompts were tuned for it."""
        return next((s for s in self.stretches if call <= s.last_step), self.stretches[-1])


@dataclass(frozen=True)
class Prompt:
    text: str  # without comments and tags
    parts: tuple[SubPrompt, ...]
    loras: tuple[LoraTag, ...]
    spans: tuple[Span, ...]

    @property
    def runs(self) -> tuple[Run, ...]:
        """The emphasis of the whole text, with no regard to AND or schedules."""
        return parse_emphasis(Text.typed(self.text), [])

    def all_runs(self) -> set[tuple[Run, ...]]:
        return {stretch.runs for part in self.parts for stretch in part.stretches}

    def messages(self, kind: str) -> list[str]:
        return list(dict.fromkeys(span.message for span in self.spans if span.kind == kind))


def parse_prompt(
    typed: str,
    steps: int = 20,
    *,
    negative: bool = False,
    first_steps: int = 0,
    hires_steps: int = 0,
) -> Prompt:
    """Parse a prompt. `steps` counts network calls. `first_steps` is set in a hires pass, and
    `hires_steps` in a pass that hires fix follows."""
    spans: list[Span] = []
    clock = StepCounts(steps, first_steps)
    last_pass = StepCounts(hires_steps, steps) if hires_steps else clock
    text = _without_comments(typed, spans)
    loras: list[tuple[Span, LoraTag]] = []
    if negative:
        warn_about_tags(text, spans)
        pieces = [(text, 1.0)]
    else:
        text, loras = take_tags(text, spans)
        pieces = _split_on_and(text, spans)
    texts: set[str] = set()
    parts = tuple(_part(piece, weight, clock, last_pass, spans, texts) for piece, weight in pieces)
    if len(texts) > MAX_TEXTS:
        message = f"With its ANDs and schedules the prompt makes over {MAX_TEXTS} different texts."
        spans.append(Span(0, len(typed), "error", message))
    return Prompt(text.chars, parts, tuple(tag for _, tag in loras), tuple(sorted(set(spans))))


def parse_recipe(recipe: Recipe) -> tuple[Prompt, Prompt]:
    """Parse a recipe's prompt and negative prompt, counting steps as its sampler does."""
    calls = SAMPLERS[recipe.sampler].calls
    steps, first = recipe.steps * calls, (recipe.source.first_steps if recipe.source else 0) * calls
    later = recipe.hires.steps * calls if recipe.hires else 0
    parse = functools.partial(parse_prompt, steps=steps, first_steps=first, hires_steps=later)
    return parse(recipe.prompt), parse(recipe.negative, negative=True)


def placed_loras(typed: str) -> list[tuple[Span, LoraTag]]:
    """Find a prompt's well-formed LoRA tags, without the cost of parsing the rest."""
    return take_tags(_without_comments(typed, []), [])[1]


def encoder_text(*prompts: Prompt) -> str:
    """Join all the text that the text encoder is given at any step."""
    return "\n".join(run[0] for each in prompts for runs in each.all_runs() for run in runs)


def recipe_text(recipe: Recipe) -> str:
    """Join all the text that the text encoder is given in any pass of a recipe."""
    return encoder_text(*(prompt for each in recipe.passes() for prompt in parse_recipe(each)))


def ends_in_comment(typed: str) -> bool:
    return _COMMENT.search(typed.rpartition("\n")[2]) is not None


def _without_comments(typed: str, spans: list[Span]) -> Text:
    text, comments = Text.typed(typed), list(_COMMENT.finditer(typed))
    kept = text.split(comments)
    for at, comment in enumerate(comments):
        spans.append(Span(*comment.span(), "comment"))
        kept[at] = Text.joined([kept[at], Text("\n", [comment.end() - 1])])
        if word := re.match(r"#\w+", comment[0]):
            message = (
                f"{word[0]} starts a comment, so the rest of its line is left out. Write \\# to "
                "keep it."
            )
            spans.append(Span(comment.start(), comment.start() + word.end(), "warning", message))
    return Text.joined(kept)


def _split_on_and(text: Text, spans: list[Span]) -> list[tuple[Text, float]]:
    ands = list(_AND.finditer(text.chars))
    spans.extend(text.span(*match.span(), "keyword") for match in ands)
    pieces = []
    for piece in text.split(ands):
        weight = 1.0
        if match := _PART_WEIGHT.search(piece.chars.rstrip()):
            weight = float(match[1])
            spans.append(piece.span(*match.span(1), "number"))
            if not ands or abs(weight) > 1e6:
                message = (
                    f"The {match[0]} at the end is read as the whole prompt's weight. If it is not "
                    "one, put a comma after it."
                )
                is_error = abs(weight) > 1e6
                spans.append(piece.span(*match.span(), "error" if is_error else "warning", message))
            piece = piece.cut(0, match.start())
        pieces.append((piece.cut(0, len(piece.chars.rstrip())), weight))
    return pieces


def _part(
    text: Text,
    weight: float,
    clock: StepCounts,
    last_pass: StepCounts,
    spans: list[Span],
    texts: set[str],
) -> SubPrompt:
    """Parse a sub-prompt, adding its texts to `texts`. Past `MAX_TEXTS` it keeps only one."""
    nodes = parse_schedule(text, spans)
    for node in walk(nodes):
        if isinstance(node, Switch) and node.after and node.last_step(last_pass) >= last_pass.steps:
            message = (
                f"{node.whole.chars[:60]} is a schedule that never starts in this pass. For a "
                "weight, use round brackets."
            )
            spans.append(node.whole.span(0, len(node.whole.chars), "warning", message))
    timed = []
    for last_step, each in timeline(nodes, clock):
        texts.add(each.chars)
        if len(texts) > MAX_TEXTS:  # weighing thousands would take minutes
            timed = [(clock.steps, each)]
            break
        timed.append((last_step, each))
    weighed: dict[str, tuple[tuple[Run, ...], list[int]]] = {}
    stretches = []
    for last_step, each in timed:
        if each.chars not in weighed:
            origins: list[int] = []
            weighed[each.chars] = parse_emphasis(each, spans, origins), origins
        stretches.append(ScheduledText(last_step, each.chars, *weighed[each.chars]))
    return SubPrompt(text.chars, weight, tuple(stretches))
