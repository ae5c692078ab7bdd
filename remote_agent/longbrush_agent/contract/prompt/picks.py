"""Ways to pick among options: by a seed, in turn, or every combination."""

import bisect
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

Pick = Callable[[int, Sequence[float] | None], int]  # one of so many, which may have weights


@dataclass(slots=True)
class Samplers:
    """A pick that also serves the samplers: `random` picks for `~`, and `@` is at its `turn`.

    Any other pick makes every choice itself, whatever its sampler."""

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

    return Samplers(pick, pick, seed)


def in_turn(turn: int) -> Pick:
    """Always that option, so that a few turns show the editor every option."""
    return lambda count, weights: turn % count


def every_way(seed: int = 0) -> Iterator[Pick]:
    """One for each combination of choices, like an odometer. Use each before taking the next.

    Choices marked `~` or `@` add no combinations: `seed` makes the first, and the others cycle."""
    chance = by_seed(seed)
    return (Samplers(pick, chance, turn) for turn, pick in enumerate(every_pick()))


def every_pick() -> Iterator[Pick]:
    """Like `every_way`, with the choices marked `~` or `@` among the combinations."""
    wheels: list[list[int]] = []  # each choice so far, and how many options it has

    def pick(count: int, weights: Sequence[float] | None) -> int:
        if (at := next(places)) == len(wheels):
            wheels.append([0, count])
        return wheels[at][0]

    while True:
        places = itertools.count()
        yield pick
        while wheels and wheels[-1][0] + 1 >= wheels[-1][1]:
            wheels.pop()
        if not wheels:
            return
        wheels[-1][0] += 1
