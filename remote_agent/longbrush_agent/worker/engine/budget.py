"""Sharing a device's memory out between a picture's work and the blocks of the networks.

Memory goes first to the VAE and to one picture's work, then to the denoiser's blocks, then to the
text encoders, and last to the model that was used before. A text encoder runs once for a prompt,
so streaming it costs no more than loading it would, and the denoiser never has to make way.
"""

from typing import Any, NamedTuple

# The share of the denoiser's resident bytes that stays, after running out this many times.
KEPT_SHARES = (1, 1, 0.85, 0.6, 0.3, 0)
SMALL_BLOCK_BYTES = 1 << 18  # streaming one saves too little to repay its calls

Sizes = dict[Any, int]  # the bytes of each block, with those to keep first


class Demand(NamedTuple):
    """Generous estimates of the working memory for pictures of this many pixels: for a step of
    one, for decoding one, and for a step of the largest batch that is of use."""

    pixels: int = 0
    step_bytes: int = 0
    decode_bytes: int = 0
    batch_bytes: int = 0


class Shares(NamedTuple):
    """The blocks to stream, the memory that streaming the denoiser's needs, and what is left."""

    streamed: set[Any]
    buffer_bytes: int
    left_bytes: float


def in_keeping_order(sizes: Sizes) -> Sizes:
    """Of one network's blocks. Sorting by the reversed bits of their numbers spreads any tail of
    the list evenly through the network, which gives each copy the most work to hide behind."""
    numbers = {block: f"{number:016b}"[::-1] for number, block in enumerate(sizes)}
    order = sorted(sizes, key=lambda block: (sizes[block] >= SMALL_BLOCK_BYTES, numbers[block]))
    return {block: sizes[block] for block in order}


def least_bytes(demand: Demand, denoising: Sizes, encoding: Sizes) -> int:
    """With every block streamed. Half of a generous estimate is what a step surely needs."""
    return max(demand.step_bytes // 2 + _buffer_bytes(denoising), _buffer_bytes(encoding))


def share_out(
    room_bytes: float, demand: Demand, denoising: Sizes, encoding: Sizes, shortages: int
) -> Shares:
    """`shortages` is how often memory has run out for pictures of this size."""
    whole, kept_share = sum(denoising.values()), KEPT_SHARES[shortages]
    budget, buffer_bytes = room_bytes - max(demand.step_bytes, _buffer_bytes(encoding)), 0
    if whole > budget or kept_share < 1:
        buffer_bytes = _buffer_bytes(denoising)
        budget = min(whole, budget, room_bytes - demand.step_bytes - buffer_bytes) * kept_share
    streamed = beyond(budget, denoising)
    left = room_bytes - sum(size for block, size in denoising.items() if block not in streamed)

    working = max(demand.step_bytes + buffer_bytes, demand.decode_bytes)
    if shortages:
        streamed |= encoding.keys()
    elif sum(encoding.values()) > left - working:
        streamed |= beyond(left - max(working, _buffer_bytes(encoding)), encoding)
    left -= sum(size for block, size in encoding.items() if block not in streamed)
    return Shares(streamed, buffer_bytes, left)


def beyond(budget_bytes: float, sizes: Sizes) -> set[Any]:
    """The blocks that are left over once the first ones have used the budget up."""
    for number, size in enumerate(sizes.values()):
        budget_bytes -= size
        if budget_bytes < 0:
            return set(list(sizes)[number:])
    return set()


def _buffer_bytes(sizes: Sizes) -> int:
    """Streaming holds the block at work and the next."""
    return 2 * max(sizes.values(), default=0)
