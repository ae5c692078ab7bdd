"""The details of the pictures in view. The rest of a search's result is only ids."""

import dataclasses
from collections import OrderedDict
from collections.abc import Container, Sequence
from typing import Any

from PySide6.QtCore import QObject, Signal

from longbrush.core.library.gallery.catalogue import Catalogue, Entry
from longbrush.state.background import Background, Lane

MAX_KEPT = 2000


class Entries(QObject):
    changed = Signal()

    def __init__(self, background: Background, catalogue: Catalogue) -> None:
        super().__init__()
        self._background, self._catalogue = background, catalogue
        self._known: OrderedDict[int, Entry] = OrderedDict()
        self._asked: set[int] = set()

    def get(self, picture_id: int | None) -> Entry | None:
        """None until it has been read. One that may be out of date is given, and read again."""
        if picture_id is None:
            return None
        if picture_id not in self._asked:
            self._fetch([picture_id])
        return self._known.get(picture_id)

    def some(self, ids: Sequence[int]) -> list[Entry]:
        """Those that have been read. The others are read together."""
        self._fetch(ids)
        return [self._known[each] for each in ids if each in self._known]

    def _fetch(self, ids: Sequence[int]) -> None:
        asked = self._asked
        if wanted := [each for each in ids if each not in asked]:
            asked.update(wanted)
            self._background.run(
                Lane.LIBRARY,
                lambda: self._catalogue.entries(wanted) if asked is self._asked else [],
                lambda entries: self.keep(entries) if asked is self._asked else None,
            )

    def keep(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._known[entry.id] = entry
            self._known.move_to_end(entry.id)
            self._asked.add(entry.id)
        while len(self._known) > MAX_KEPT:
            self._asked.discard(self._known.popitem(last=False)[0])
        self.changed.emit()

    def doubt(self) -> None:
        """The library has changed, and reads that are under way may not have seen it."""
        self._asked = set()
        self.changed.emit()

    def foresee(self, ids: Container[int], **changes: Any) -> None:
        """Show a change at once. Call it after its write has been queued."""
        for picture_id in [each for each in self._known if each in ids]:
            self._known[picture_id] = dataclasses.replace(self._known[picture_id], **changes)
        self.doubt()
