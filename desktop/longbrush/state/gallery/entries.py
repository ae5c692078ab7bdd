"""A cache of the details of the pictures in view. A search itself returns only ids."""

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
        self._requested: set[int] = set()

    def get(self, picture_id: int | None) -> Entry | None:
        """Return an entry, or None until it is read. A stale one is returned, and read again."""
        if picture_id is None:
            return None
        if picture_id not in self._requested:
            self._fetch([picture_id])
        return self._known.get(picture_id)

    def some(self, ids: Sequence[int]) -> list[Entry]:
        """Return the cached entries among `ids`, and read the others in one query."""
        self._fetch(ids)
        return [self._known[each] for each in ids if each in self._known]

    def _fetch(self, ids: Sequence[int]) -> None:
        requested = self._requested
        if wanted := [each for each in ids if each not in requested]:
            requested.update(wanted)
            self._background.run(
                Lane.LIBRARY,
                lambda: self._catalogue.entries(wanted) if requested is self._requested else [],
                lambda entries: self.keep(entries) if requested is self._requested else None,
            )

    def keep(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._known[entry.id] = entry
            self._known.move_to_end(entry.id)
            self._requested.add(entry.id)
        while len(self._known) > MAX_KEPT:
            self._requested.discard(self._known.popitem(last=False)[0])
        self.changed.emit()

    def doubt(self) -> None:
        """Mark every entry stale, and drop reads in flight, which may predate a change."""
        self._requested = set()
        self.changed.emit()

    def foresee(self, ids: Container[int], **changes: Any) -> None:
        """Apply a change to the cached entries. Call it after queueing the real write."""
        for picture_id in [each for each in self._known if each in ids]:
            self._known[picture_id] = dataclasses.replace(self._known[picture_id], **changes)
        self.doubt()
