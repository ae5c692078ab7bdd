"""Other tools' prompts, rewritten in A1111's syntax so that they keep their meaning."""

import re

from longbrush.core.library.metadata.generation import (
    COMFYUI,
    DRAW_THINGS,
    EASY_DIFFUSION,
    FOOOCUS,
    INVOKEAI,
    LONGBRUSH,
    NOVELAI,
    RUINED_FOOOCUS,
    STABILITY_MATRIX,
    SWARMUI,
)
from longbrush_agent.contract.prompt.parse import placed_loras
from longbrush_agent.contract.prompt.template import parse_template
from longbrush_agent.contract.prompt.text import Text

_OWN_BRACKETS = (COMFYUI, DRAW_THINGS, FOOOCUS, RUINED_FOOOCUS, SWARMUI)
_WITHOUT_AND = (*_OWN_BRACKETS, INVOKEAI, NOVELAI)
_NOVELAI_MARK = re.compile(r"((?<![\w.])-?\d{0,3}\.?\d{1,4}::|::|[{}\[\]])")
_NOVELAI_STEPS = {"{": 1, "]": 1, "}": -1, "[": -1}
_COMPEL_AMOUNT = r"(\+{1,20}|-{1,20}|\d{0,3}\.?\d{1,4})(?![\w+-])"
_COMPEL_GROUP = re.compile(rf"(?<!\\)\){_COMPEL_AMOUNT}")
_COMPEL_WORD = re.compile(r"(?<![\w'-])(\w++(?:['-]\w++)*+)(\+{1,20}|-{1,20})(?![\w+-])")


def to_a1111_syntax(typed: str, tool: str | None) -> tuple[str, list[str]]:
    """Translate a tool's prompt; return it with a warning for each way it will act differently."""
    if tool == LONGBRUSH:
        return typed, []
    prompt = typed = typed.replace("\r\n", "\n")
    remarks = []
    if tool == NOVELAI:
        prompt = _from_novelai(typed)
    elif tool in (INVOKEAI, EASY_DIFFUSION):
        prompt = _from_compel(typed)
    elif tool in _OWN_BRACKETS and re.search(r"(?<!\\)[(\[]", typed):
        remarks.append(f"Brackets weigh words as in A1111, which is not quite as in {tool}.")
    if _NOVELAI_MARK.search(typed) if tool == NOVELAI else prompt != typed:
        remarks.append(
            f"{tool}'s weights are rewritten like (this:1.2), and act a little differently."
        )
    if tool in _WITHOUT_AND and re.search(r"\bAND\b", prompt):
        remarks.append(
            f"AND was a plain word in {tool}; here it divides the prompt, unless in lower case."
        )
    if tool != STABILITY_MATRIX:  # the others have no comments, or drop them before they save
        prompt = re.sub(r"(?<!\\)#", r"\\#", prompt)
    return prompt, remarks


def has_choices(prompt: str) -> bool:
    return any(not isinstance(node, Text) for node in parse_template(prompt).nodes)


def escape_templates(prompt: str) -> str:
    """Escape what looks like a choice or a wildcard, so that it stays literal text."""
    if not has_choices(prompt):
        return prompt
    tags = {at for span, _ in placed_loras(prompt) for at in range(span.start, span.end)}

    def escaped(mark: re.Match[str]) -> str:
        return mark[0] if mark[0][0] == "\\" or mark.start() in tags else f"\\{mark[0]}"

    return re.sub(r"(?s)\\.|\{|_(?=_)", escaped, prompt)


def _from_novelai(prompt: str) -> str:
    """Convert NovelAI's weights: a brace is 5%, `1.5::words::` explicit, round brackets text."""
    pieces, level, factor = [], 0, 1.0
    for at, piece in enumerate(_NOVELAI_MARK.split(prompt)):
        if at % 2 == 0:
            words = re.sub(r"[()\\]", r"\\\g<0>", piece)
            weight = round(factor * 1.05 ** max(-50, min(level, 50)), 3)
            pieces.append(f"({words}:{weight:g})" if words.strip() and weight != 1 else words)
        elif piece in _NOVELAI_STEPS:
            level += _NOVELAI_STEPS[piece]
        else:  # a bare :: closes any open braces too
            level, factor = (0, 1.0) if piece == "::" else (level, float(piece[:-2]))
    return "".join(pieces)


def _from_compel(prompt: str) -> str:
    """Convert Compel's weights: `word++`, `(some words)-` and `(some words)1.3`."""

    def weight(amount: str) -> str:
        base = {"+": 1.1, "-": 0.9}.get(amount[0])
        return f"{round(base ** len(amount), 3):g}" if base else amount

    prompt = _COMPEL_GROUP.sub(lambda match: f":{weight(match[1])})", prompt)
    return _COMPEL_WORD.sub(lambda match: f"({match[1]}:{weight(match[2])})", prompt)
