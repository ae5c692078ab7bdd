"""Which pictures and which noise each step gets.

Both follow from the seed and the step's number alone. A run's random state and its place in the
data are therefore saved with its step, and are the same on any host.
"""

import functools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import torch

from longbrush_agent.contract.training import Example


class Order:
    """Each pass over the examples is shuffled afresh. A batch comes from one bucket."""

    def __init__(self, examples: Sequence[Example], batch: int, seed: int) -> None:
        self._shown = [each for each in examples for _ in range(each.repeats)]
        self._batch, self._seed = batch, seed
        sizes = Counter(each.size for each in self._shown)
        self._in_a_pass = sum(math.ceil(count / batch) for count in sizes.values())
        self._pass = functools.lru_cache(1)(self._shuffled)

    def batch(self, number: int) -> list[Example]:
        which, place = divmod(number, self._in_a_pass)
        return self._pass(which)[place]

    def _shuffled(self, which: int) -> list[list[Example]]:
        dice, buckets = random.Random(f"{self._seed} {which}"), defaultdict(list)
        for example in dice.sample(self._shown, len(self._shown)):
            buckets[example.size].append(example)
        batches = []
        for bucket in buckets.values():
            count = math.ceil(len(bucket) / self._batch)
            batches += [bucket[start::count] for start in range(count)]  # as even as can be
        return dice.sample(batches, len(batches))


def dice_for(seed: int, step: int) -> torch.Generator:
    return torch.Generator().manual_seed(random.Random(f"{seed} step {step}").getrandbits(63))
