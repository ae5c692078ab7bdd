"""A cache of the details of the pictures in view. A search itself returns only ids."""

import dataclasses
from collections import OrderedDict
from collections.abc import Container, Sequence
from typing import Any

from PySide6.QtCore import QObject, Signal

from longbrush.core.library.gallery.catalogue import GalleryCatalogue, GalleryEntry
from longbrush.state.background import Background, TaskQueue

MAX_KEPT = 2000


class EntryCache(QObject):
    changed = Signal()

    def __init__(self, background: Background, catalogue: GalleryCatalogue) -> None:
        super().__init__()
        self._background, self._catalogue = background, catalogue
        self._known: OrderedDict[int, GalleryEntry] = OrderedDict()
        self._requested: set[int] = set()

    def get(self, picture_id: int | None) -> GalleryEntry | None:
        """Return an entry, or None until it is read. A stale one is returned, and read again."""
        if picture_id is None:
            return None
        if picture_id not in self._requested:
            self._fetch([picture_id])
        return self._known.get(picture_id)

    def get_many(self, ids: Sequence[int]) -> list[GalleryEntry]:
        """Return the cached entries among `ids`, and read the others in one query."""
        self._fetch(ids)
        return [self._known[each] for each in ids if each in self._known]

    def _fetch(self, ids: Sequence[int]) -> None:
        requested = self._requested
        if wanted := [each for each in ids if each not in requested]:
            requested.update(wanted)
            self._background.run(
                TaskQueue.LIBRARY,
                lambda: self._catalogue.entries(wanted) if requested is self._requested else [],
                lambda entries: self.put(entries) if requested is self._requested else None,
            )

    def put(self, entries: list[GalleryEntry]) -> None:
        for entry in entries:
            self._known[entry.id] = entry
            self._known.move_to_end(entry.id)
            self._requested.add(entry.id)
        while len(self._known) > MAX_KEPT:
            self._requested.discard(self._known.popitem(last=False)[0])
        self.changed.emit()

    def invalidate(self) -> None:
        """Mark every entry stale, and drop reads in flight, which may predate a change."""
        self._requested = set()
        self.changed.emit()

    def update_optimistically(self, ids: Container[int], **changes: Any) -> None:
        """Apply a change to the cached entries. Call it after queueing the real write."""
        for picture_id in [each for each in self._known if each in ids]:
            self._known[picture_id] = dataclasses.replace(self._known[picture_id], **changes)
        self.invalidate()
