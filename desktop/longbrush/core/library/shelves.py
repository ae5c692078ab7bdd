"""Filtering and sorting the models that are shown."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from longbrush.core.library import catalogue
from longbrush.core.library.known import KnownModel
from longbrush_agent.contract.probe.file import Kind


class Group(StrEnum):
    ALL = "Everything"
    FAVOURITES = "Favourites"
    DUPLICATES = "Duplicates"
    MISSING = "Missing files"


class Order(StrEnum):
    NAME = "By name"
    NEWEST = "Newest first"
    LARGEST = "Largest first"


Shelf = Kind | Group | Path
_KEYS: dict[Order, Callable[[KnownModel], int]] = {
    Order.NAME: lambda model: 0,  # as the library lists them
    Order.NEWEST: lambda model: -model.added_at,
    Order.LARGEST: lambda model: -model.files.size,
}


@dataclass(frozen=True)
class Browsing:
    """What the model browser shows. The sources in `first` come before all others."""

    shelf: Shelf = Kind.LORA
    query: str = ""
    family: str = ""
    only_fitting: bool = False
    order: Order = Order.NAME
    first: frozenset[str] = frozenset()


class Card(NamedTuple):
    model: KnownModel
    misfit: str


def on_shelf(models: list[KnownModel], shelf: Shelf) -> list[KnownModel]:
    if isinstance(shelf, Path):
        start = os.path.join(shelf, "")  # noqa: PTH118 - a Path drops the last separator
        return [model for model in models if model.source.startswith(start)]
    if shelf == Group.DUPLICATES:
        return [model for group in catalogue.duplicates(models) for model in group]
    if shelf == Group.FAVOURITES:
        return [model for model in models if model.edits.favourite]
    if shelf == Group.MISSING:
        return [model for model in models if model.missing]
    return [model for model in models if shelf in (Group.ALL, model.kind)]


def cards(shelved: list[KnownModel], wish: Browsing, checkpoint: KnownModel | None) -> list[Card]:
    """Filter and sort models, compatible ones first. Duplicates stay side by side."""
    found = catalogue.search(shelved, wish.query)
    if wish.family:
        found = [model for model in found if catalogue.family_title(model) == wish.family]
    made = [Card(model, catalogue.misfit(model, checkpoint)) for model in found]
    if wish.only_fitting:
        made = [card for card in made if not card.misfit]
    if wish.shelf != Group.DUPLICATES:
        key, first = _KEYS[wish.order], wish.first
        made.sort(key=lambda c: (c.model.source not in first, bool(c.misfit), key(c.model)))
    return made


def folder_counts(models: list[KnownModel], roots: list[Path]) -> dict[Path, int]:
    """Count the models under each added folder and its subfolders, parents first."""
    counts = Counter(dict.fromkeys(roots, 0))
    direct = Counter(model.source.rpartition(os.sep)[0] for model in models if model.is_here)
    for name, count in direct.items():
        folder = Path(name + os.sep)
        for root in filter(folder.is_relative_to, roots):
            for each in (folder, *folder.parents)[: len(folder.parts) - len(root.parts) + 1]:
                counts[each] += count
    return dict(sorted(counts.items(), key=lambda pair: [p.casefold() for p in pair[0].parts]))
