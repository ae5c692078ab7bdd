"""Every text that the `dynamicprompts` package can make of a template, found without sampling."""

import itertools
import re
import warnings

from dynamicprompts.enums import SamplingMethod
from dynamicprompts.parser.parse import parse
from dynamicprompts.sampling_context import SamplingContext

from longbrush_agent.contract.prompt.picks import every_pick


class _Dice:
    """Stands in for `random.Random`, and falls as a pick says."""

    def __init__(self, pick):
        self._pick = pick

    def choice(self, values):
        return values[self._pick(len(values), None)]

    def choices(self, values, weights=None, cum_weights=None, k=1):
        weights = weights or [b - a for a, b in itertools.pairwise([0, *cum_weights])]
        return [self.choice(list(itertools.compress(values, weights)))]

    def randint(self, least, most):
        return self.choice(range(least, most + 1))


def words(text):
    """Without comments, which Longbrush drops later, and with one space between words and marks."""
    return " ".join(re.findall(r"\w+|\S", re.sub(r"(?<!\\)#.*", "", text)))


def package_texts(template, manager, in_a_row=1):
    """`in_a_row` is the number of pictures, for templates that cycle."""
    with warnings.catch_warnings(action="ignore"):  # that `!` is random here, and pyparsing's
        command, texts = parse(template), set()
        for pick in every_pick():
            context = SamplingContext(SamplingMethod.RANDOM, manager, rand=_Dice(pick))
            texts |= {words(each.text) for each in context.sample_prompts(command, in_a_row)}
    return texts
