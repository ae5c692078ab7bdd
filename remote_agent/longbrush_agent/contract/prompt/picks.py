"""Ways to pick among options: by a seed, in turn, or every combination."""

import bisect
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

Pick = Callable[[int, Sequence[float] | None], int]  # (count, weights) to the chosen index


@dataclass(slots=True)
class SamplerAwarePick:
    """A pick that honours Dynamic Prompts' samplers: `random` serves `~`, and `turn` serves `@`.

    Any other pick ignores samplers, and makes every choice itself."""

    usual: Pick
    random: Pick
    turn: int

    def __call__(self, count: int, weights: Sequence[float] | None) -> int:
        return self.usual(count, weights)


def by_seed(seed: int) -> Pick:
    chance = random.Random(seed).random  # the one method whose numbers Python promises to keep

    def pick(count: int, weights: Sequence[float] | None) -> int:
        if weights is None:
            return int(chance() * count)
        totals = list(itertools.accumulate(weights))
        return min(count - 1, bisect.bisect(totals, chance() * totals[-1]))

    return SamplerAwarePick(pick, pick, seed)


def in_turn(turn: int) -> Pick:
    """Always pick option `turn` modulo the count, so that the editor can visit every option."""
    return lambda count, weights: turn % count


def every_combination(seed: int = 0) -> Iterator[Pick]:
    """Yield a pick for each combination of choices. Use each pick before taking the next.

    Choices marked `~` or `@` add no combinations: `~` is random by `seed`, and `@` cycles."""
    chance = by_seed(seed)
    return (SamplerAwarePick(pick, chance, turn) for turn, pick in enumerate(every_pick()))


def every_pick() -> Iterator[Pick]:
    """Yield a pick for each combination, including those of choices marked `~` or `@`."""
    counters: list[list[int]] = []  # each choice so far, and how many options it has

    def pick(count: int, weights: Sequence[float] | None) -> int:
        if (at := next(places)) == len(counters):
            counters.append([0, count])
        return counters[at][0]

    while True:
        places = itertools.count()
        yield pick
        while counters and counters[-1][0] + 1 >= counters[-1][1]:
            counters.pop()
        if not counters:
            return
        counters[-1][0] += 1
