"""From a batch's prompts to one denoiser: CFG, AND, and text that changes from step to step."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from longbrush_agent.contract.prompt.parse import Part, parse_recipe
from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.model import Conditioning, Model, Scene, Words
from longbrush_agent.worker.engine.sampling import Denoiser


class Term(NamedTuple):
    """One of the predictions that are added up for a picture."""

    picture: int
    part: Part
    share: float
    is_negative: bool


def terms_of(picture: int, recipe: Recipe) -> list[Term]:
    """uncond + cfg * sum(weight * (cond - uncond)), multiplied out."""
    prompt, negative = parse_recipe(recipe)
    terms = [Term(picture, part, recipe.cfg * part.weight, False) for part in prompt.parts]
    terms.append(Term(picture, negative.parts[0], 1 - sum(term.share for term in terms), True))
    return [term for term in terms if abs(term.share) > 1e-9]


class Guide:
    def __init__(
        self, model: Model, terms: list[Term], scene: Scene, encode: Callable[[Words], Conditioning]
    ) -> None:
        """All the texts are encoded here, so that the text encoders can then leave the device."""
        self._model, self._terms, self._scene = model, terms, scene
        wanted = {(stretch.runs, t.is_negative) for t in terms for stretch in t.part.stretches}
        self._texts = {key: encode(Words(*key, scene.recipe.clip_skip)) for key in wanted}
        self._bound: tuple[list[Conditioning], list[tuple[Denoiser, Tensor, Tensor]]] = ([], [])
        self.warnings = sorted({each for text in self._texts.values() for each in text.warnings})

    def denoise(self, x: Tensor, sigma: float, call: int) -> Tensor:
        texts = [
            self._texts[term.part.at_call(call).runs, term.is_negative] for term in self._terms
        ]
        if texts != self._bound[0]:
            self._bound = texts, self._bind(texts)
        total = torch.zeros_like(x)
        for denoiser, pictures, shares in self._bound[1]:
            total.index_add_(0, pictures, denoiser(x[pictures], sigma) * shares)
        return total

    def _bind(self, texts: list[Conditioning]) -> list[tuple[Denoiser, Tensor, Tensor]]:
        """As in A1111, texts of different lengths go through the network apart, and unpadded."""
        groups = defaultdict(list)
        for term, text in zip(self._terms, texts, strict=True):
            groups[len(text.states)].append((text, term.picture, term.share))
        bound, device = [], self._model.device
        most = 2 * len({term.picture for term in self._terms})  # what the batch was sized for
        for group in groups.values():
            for start in range(0, len(group), most):
                its_texts, pictures, shares = zip(*group[start : start + most], strict=True)
                denoiser = self._model.denoiser([*its_texts], [*pictures], self._scene)
                weights = torch.tensor(shares).view(-1, 1, 1, 1)
                bound.append((denoiser, torch.tensor(pictures).to(device), weights.to(device)))
        return bound


def counting_calls(denoise: Callable[[Tensor, float, int], Tensor]) -> Denoiser:
    calls = itertools.count()
    return lambda x, sigma: denoise(x, sigma, next(calls))
