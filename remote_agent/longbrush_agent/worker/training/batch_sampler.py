"""Chooses each training step's examples and noise.

Both follow from the seed and the step's number alone. A run's random state and its place in the
data are therefore saved with its step, and are the same on any host.
"""

import functools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import torch

from longbrush_agent.contract.training import TrainingExample


class BatchSampler:
    """Yields batches from one size bucket each, reshuffled for every epoch."""

    def __init__(self, examples: Sequence[TrainingExample], batch: int, seed: int) -> None:
        self._examples = [each for each in examples for _ in range(each.repeats)]
        self._batch, self._seed = batch, seed
        sizes = Counter(each.size for each in self._examples)
        self._batches_per_epoch = sum(math.ceil(count / batch) for count in sizes.values())
        self._epoch = functools.lru_cache(1)(self._shuffled)

    def batch(self, number: int) -> list[TrainingExample]:
        epoch, place = divmod(number, self._batches_per_epoch)
        return self._epoch(epoch)[place]

    def _shuffled(self, epoch: int) -> list[list[TrainingExample]]:
        rng, buckets = random.Random(f"{self._seed} {epoch}"), defaultdict(list)
        for example in rng.sample(self._examples, len(self._examples)):
            buckets[example.size].append(example)
        batches = []
        for bucket in buckets.values():
            count = math.ceil(len(bucket) / self._batch)
            batches += [bucket[start::count] for start in range(count)]  # as even as can be
        return rng.sample(batches, len(batches))


def step_generator(seed: int, step: int) -> torch.Generator:
    return torch.Generator().manual_seed(random.Random(f"{seed} step {step}").getrandbits(63))
