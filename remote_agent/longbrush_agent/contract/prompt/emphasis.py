"""Brackets and BREAK, to runs of text with weights. Each kind of bracket has its own stack."""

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


def weigh(text: Text, spans: list[Span]) -> tuple[Run, ...]:
    """Add what there is to show to `spans`. Any text has an answer."""
    runs: list[Run] = []
    opened: dict[str, list[tuple[int, int]]] = {"(": [], "[": []}  # first run, and position

    def close(bracket: str, factor: float) -> None:
        first = opened[bracket].pop()[0]
        runs[first:] = [(words, weight * factor) for words, weight in runs[first:]]

    at = 0
    for token in _TOKEN.finditer(text.chars):
        if token.start() > at:
            runs.append((text.chars[at : token.start()], 1.0))
        at, mark = token.end(), token[0]
        place = token.start(), token.end()
        if token["escaped"] is not None:
            runs += [(token["escaped"], 1.0)] if token["escaped"] else []
            spans.append(text.span(*place, "escape"))
        elif token["cut"] or token["next_cut"]:
            runs += [("", 1.0)] * (not runs or runs[-1] == BREAK) + [BREAK]
            spans.append(text.span(*token.span("cut" if token["cut"] else "next_cut"), "keyword"))
            if opened["("] or opened["["]:
                message = "BREAK inside brackets is read as the word, at a negative weight."
                spans.append(text.span(*place, "warning", message))
        elif mark in opened:
            if len(opened[mark]) >= MAX_NESTING:
                message = f"Brackets are nested more than {MAX_NESTING} deep."
                spans.append(text.span(*place, "error", message))
                return ((text.chars, 1.0),)
            opened[mark].append((len(runs), token.start()))
            spans.append(text.span(*place, "bracket"))
        elif not opened[bracket := "[" if mark == "]" else "("]:
            runs.append((mark, 1.0))
            message = f"A {mark[-1]} closes no bracket, so it is read as text."
            spans.append(text.span(at - 1, at, "warning", message))
        elif token["weight"] is None:
            close(bracket, FACTOR if bracket == "(" else 1 / FACTOR)
            spans.append(text.span(*place, "bracket"))
        elif (weight := _weight(token, text, spans)) is None:
            runs.append((mark[:-1], 1.0))
            close("(", FACTOR)
        else:
            close("(", weight)
    if at < len(text.chars) or (runs and runs[-1] == BREAK):
        runs.append((text.chars[at:], 1.0))
    for bracket, factor in (("(", FACTOR), ("[", 1 / FACTOR)):
        while opened[bracket]:
            message = f"A {bracket} is never closed, so it weighs the rest of the prompt."
            spans.append(
                text.span(opened[bracket][-1][1], opened[bracket][-1][1] + 1, "warning", message)
            )
            close(bracket, factor)
    return _merged(runs)


def _weight(token: re.Match[str], text: Text, spans: list[Span]) -> float | None:
    spans.append(text.span(token.end() - 1, token.end(), "bracket"))
    place = token.span("weight")
    try:
        weight = float(token["weight"])
    except ValueError:
        spans.append(
            text.span(
                *place, "warning", f"{token['weight']} is not a number, so it is read as text."
            )
        )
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
