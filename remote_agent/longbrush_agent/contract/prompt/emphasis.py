"""Parsing brackets and BREAK into weighted runs of text. Each bracket type has its own stack."""

import math
import re

from longbrush_agent.contract.prompt.text import MAX_NESTING, Span, Text

Run = tuple[str, float]
BREAK: Run = ("BREAK", -1.0)
FACTOR = 1.1
SUSPICIOUS_WEIGHT = 4
_TOKEN = re.compile(
    r"\\(?P<escaped>[()\[\]\\]?)"
    r"|:\s*(?P<weight>[+-]?[.\d]+)\s*\)"
    r"|[()\[\]]"
    r"|(?<!\s)\s*\b(?P<cut>BREAK)\b\s*|\b(?P<next_cut>BREAK)\b\s*"
)


def parse_emphasis(
    text: Text, spans: list[Span], origins: list[int] | None = None
) -> tuple[Run, ...]:
    """Parse emphasis into weighted runs; any text is accepted. Append highlights and warnings to
    `spans`, and each kept character's position in the typed prompt to `origins`."""
    runs: list[Run] = []
    kept = [] if origins is None else origins
    opened: dict[str, list[tuple[int, int]]] = {"(": [], "[": []}  # first run, and position

    def keep(start: int, end: int, weight: float = 1.0) -> None:
        runs.append((text.chars[start:end], weight))
        kept.extend(text.origins[start:end])

    def close(bracket: str, factor: float) -> None:
        first = opened[bracket].pop()[0]
        runs[first:] = [(words, weight * factor) for words, weight in runs[first:]]

    at = 0
    for token in _TOKEN.finditer(text.chars):
        if token.start() > at:
            keep(at, token.start())
        at, mark = token.end(), token[0]
        place = token.start(), token.end()
        if token["escaped"] is not None:
            if token["escaped"]:
                keep(*token.span("escaped"))
            spans.append(text.span(*place, "escape"))
        elif token["cut"] or token["next_cut"]:
            if not runs or runs[-1] == BREAK:
                runs.append(("", 1.0))
            word = token.span("cut" if token["cut"] else "next_cut")
            keep(*word, BREAK[1])
            spans.append(text.span(*word, "keyword"))
            if opened["("] or opened["["]:
                message = "BREAK inside brackets is read as the word, at a negative weight."
                spans.append(text.span(*place, "warning", message))
        elif mark in opened:
            if len(opened[mark]) >= MAX_NESTING:
                message = f"Brackets are nested more than {MAX_NESTING} deep."
                spans.append(text.span(*place, "error", message))
                kept[:] = text.origins
                return ((text.chars, 1.0),)
            opened[mark].append((len(runs), token.start()))
            spans.append(text.span(*place, "bracket"))
        elif not opened[bracket := "[" if mark == "]" else "("]:
            keep(*place)
            message = f"A {mark[-1]} closes no bracket, so it is read as text."
            spans.append(text.span(at - 1, at, "warning", message))
        elif token["weight"] is None:
            close(bracket, FACTOR if bracket == "(" else 1 / FACTOR)
            spans.append(text.span(*place, "bracket"))
        elif (weight := _weight(token, text, spans)) is None:
            keep(token.start(), at - 1)
            close("(", FACTOR)
        else:
            close("(", weight)
    if at < len(text.chars) or (runs and runs[-1] == BREAK):
        keep(at, len(text.chars))
    for bracket, factor in (("(", FACTOR), ("[", 1 / FACTOR)):
        while opened[bracket]:
            message = f"A {bracket} is never closed, so it weighs the rest of the prompt."
            position = opened[bracket][-1][1]
            spans.append(text.span(position, position + 1, "warning", message))
            close(bracket, factor)
    if not all(math.isfinite(run[1]) for run in runs):
        message = "Its weights multiply to a number that is too large."
        spans.append(text.span(0, len(text.chars), "error", message))
    return _merged(runs)


def _weight(token: re.Match[str], text: Text, spans: list[Span]) -> float | None:
    spans.append(text.span(token.end() - 1, token.end(), "bracket"))
    place = token.span("weight")
    try:
        weight = float(token["weight"])
    except ValueError:
        message = f"{token['weight']} is not a number, so it is read as text."
        spans.append(text.span(*place, "warning", message))
        return None
    spans.append(text.span(*place, "number"))
    if abs(weight) > SUSPICIOUS_WEIGHT:
        message = (
            f"{token['weight']} is read as a weight. If it is not one, write the brackets \\( \\)."
        )
        spans.append(text.span(*place, "error" if abs(weight) > 1e6 else "warning", message))
    return weight


def _merged(runs: list[Run]) -> tuple[Run, ...]:
    merged: list[Run] = []
    for words, weight in runs:
        if merged and merged[-1][1] == weight and BREAK not in (merged[-1], (words, weight)):
            merged[-1] = (merged[-1][0] + words, weight)
        else:
            merged.append((words, weight))
    return tuple(merged) or (("", 1.0),)
