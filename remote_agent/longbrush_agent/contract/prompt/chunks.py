"""Cutting a prompt's tokens into the chunks that CLIP reads, where A1111 cuts them."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from longbrush_agent.contract.prompt.emphasis import BREAK, Run

COMMA_BACKTRACK = 20


class Slot(NamedTuple):
    """A token, or with a name the vector numbered `token` of that embedding."""

    token: int
    weight: float
    embedding: str | None = None


def embedding_pattern(names: Iterable[str]) -> re.Pattern[str]:
    """Finds embeddings by name, in any letter case, with or without ComfyUI's prefix."""
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<![^\W_])(?:embedding:)?({choices})(?![^\W_])", re.I)


def cut_into_chunks(
    runs: Iterable[Run],
    tokenize: Callable[[str], list[int]],
    embeddings: Mapping[str, int],
    room: int = 75,
) -> list[list[Slot]]:
    """`embeddings` gives the number of vectors for each lower-case name."""
    chunks: list[list[Slot]] = [[]]
    commas, pattern = tokenize(","), embedding_pattern(embeddings)
    for run in runs:
        if run == BREAK:
            chunks.append([])
            continue
        for at, piece in enumerate(pattern.split(run[0])):
            if at % 2 and (name := piece.lower()) in embeddings:
                if chunks[-1] and len(chunks[-1]) + embeddings[name] > room:
                    chunks.append([])
                for number in range(embeddings[name]):
                    chunks += [[]] if len(chunks[-1]) == room else []
                    chunks[-1].append(Slot(number, run[1], name))
                continue
            for token in tokenize(piece):
                if len(chunks[-1]) == room:
                    cut = room if token in commas else _after_last_comma(chunks[-1], commas)
                    chunks[-1:] = chunks[-1][:cut], chunks[-1][cut:]
                chunks[-1].append(Slot(token, run[1]))
    return chunks[:-1] if len(chunks) > 1 and not chunks[-1] else chunks


def _after_last_comma(chunk: list[Slot], commas: list[int]) -> int:
    near_the_end = reversed(range(max(0, len(chunk) - COMMA_BACKTRACK), len(chunk)))
    found = (at + 1 for at in near_the_end if chunk[at].token in commas and not chunk[at].embedding)
    return next(found, len(chunk))
