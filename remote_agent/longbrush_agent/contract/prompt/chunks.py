"""Cutting a prompt's tokens into the chunks that CLIP reads, where A1111 cuts them."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from longbrush_agent.contract.prompt.emphasis import BREAK, Run

COMMA_BACKTRACK = 20


class WeightedToken(NamedTuple):
    """A weighted token. If `embedding` is set, `token` is the index of one of its vectors."""

    token: int
    weight: float
    embedding: str | None = None


def embedding_pattern(names: Iterable[str]) -> re.Pattern[str]:
    """Compile a regex for these embedding names, in any case, with or without ComfyUI's prefix."""
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<![^\W_])(?:embedding:)?({choices})(?![^\W_])", re.I)


def cut_into_chunks(
    runs: Iterable[Run],
    tokenize: Callable[[str], list[int]],
    embeddings: Mapping[str, int],
    room: int = 75,
) -> list[list[WeightedToken]]:
    """Tokenise into chunks of at most `room`. `embeddings` maps lower-case names to lengths."""
    chunks: list[list[WeightedToken]] = [[]]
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
                    if len(chunks[-1]) == room:
                        chunks.append([])
                    chunks[-1].append(WeightedToken(number, run[1], name))
                continue
            for token in tokenize(piece):
                if len(chunks[-1]) == room:
                    cut = room if token in commas else _after_last_comma(chunks[-1], commas)
                    chunks[-1:] = chunks[-1][:cut], chunks[-1][cut:]
                chunks[-1].append(WeightedToken(token, run[1]))
    return chunks[:-1] if len(chunks) > 1 and not chunks[-1] else chunks


def _after_last_comma(chunk: list[WeightedToken], commas: list[int]) -> int:
    near_the_end = reversed(range(max(0, len(chunk) - COMMA_BACKTRACK), len(chunk)))
    found = (at + 1 for at in near_the_end if chunk[at].token in commas and not chunk[at].embedding)
    return next(found, len(chunk))
