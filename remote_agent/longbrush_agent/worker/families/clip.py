"""Prompts of any length for CLIP, which reads 77 tokens at a time."""

from typing import Any

import torch
from torch import Tensor


def chunk_ids(tokenizer: Any, texts: list[str], pad_id: int) -> Tensor:
    """[texts, chunks, window] token ids. Shorter texts are filled out with empty chunks."""
    window = min(tokenizer.model_max_length, 77)
    room = window - 2
    encoded = tokenizer(texts, add_special_tokens=False, verbose=False).input_ids
    longest = max(1, *map(len, encoded))

    def chunk(ids: list[int]) -> list[int]:
        return [tokenizer.bos_token_id, *ids, tokenizer.eos_token_id, *[pad_id] * (room - len(ids))]

    starts = range(0, longest, room)
    return torch.tensor([[chunk(ids[at : at + room]) for at in starts] for ids in encoded])


def join_chunks(states: Tensor, ids: Tensor) -> Tensor:
    """[texts * chunks, window, width] encoder output to [texts, chunks * window, width]."""
    return states.reshape(len(ids), -1, states.shape[-1])
