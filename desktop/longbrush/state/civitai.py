"""Browsing Civitai from the window. Imports are deferred, as httpx is slow."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

from longbrush.core.library.models.known import KnownModel
from longbrush.core.library.sites.civitai_query import CivitaiModel, CivitaiQuery
from longbrush.core.library.sites.files import SiteFile
from longbrush.state.background import Background, TaskQueue
from longbrush.state.cards import CACHE_BYTES, CardTable
from longbrush.state.image_cache import ImageCache, decode_untrusted
from longbrush.state.models import ModelsState
from longbrush_agent.contract.errors import LongbrushError

MAX_COVER_PIXELS = 16_000_000


class _CoverKey(NamedTuple):
    fingerprint: str  # its address
    side_px: int


class CivitaiCoverCache(ImageCache[_CoverKey]):
    """Covers, kept only in memory. Each has its own thread, since it waits on the network."""

    def __init__(self, background: Background, models: ModelsState) -> None:
        def fetch(key: _CoverKey) -> QImage:
            from longbrush.core.library.sites.civitai_search import read_cover

            assert models.index
            return _decode_cover(read_cover(models.index.tokens, key.fingerprint), key.side_px)

        super().__init__(background, TaskQueue.OWN_THREAD, fetch, CACHE_BYTES)

    def get(self, address: str, side_px: int) -> QImage | None:
        """Return a cover: None while it is on its way, a null image if there is none."""
        return self.fetch(_CoverKey(address, side_px)) if address else QImage()


def _decode_cover(data: bytes, side_px: int) -> QImage:
    formats = ["PNG", "JPEG", "WEBP"]
    return decode_untrusted(data, formats, lambda w, h: w * h <= MAX_COVER_PIXELS, side_px)


class CivitaiSearchState(QObject):
    """One search and its results so far. Nothing is sent until `search` is called."""

    changed = Signal()

    def __init__(self, background: Background, models: ModelsState) -> None:
        super().__init__()
        self._background, self._models = background, models
        self._cursor: str | None = None  # of the next page; None after the last
        self._request: object | None = None  # an answer to any other is out of date
        self._held: dict[str, KnownModel] = {}
        self.query: CivitaiQuery | None = None
        self.results = CardTable[CivitaiModel]()
        self.error: LongbrushError | None = None
        self.is_stalled = False  # the last page added nothing, so the next waits to be asked for
        models.changed.connect(self._index_library)
        self._index_library()

    @property
    def is_busy(self) -> bool:
        return self._request is not None

    @property
    def has_more(self) -> bool:
        return self._cursor is not None

    def own_copy(self, *files: SiteFile) -> KnownModel | None:
        """Return the library's copy of any of these files."""
        return next(filter(None, (self._held.get(file.sha256) for file in files)), None)

    def search(self, query: CivitaiQuery) -> None:
        if query != self.query or self.error:
            self.query, self._cursor, self._request = query, "", None
            self.results.set_cards([])
            self.load_more()

    def load_more(self) -> None:
        index, query, cursor = self._models.index, self.query, self._cursor
        if not index or not query or cursor is None or self.is_busy:
            return

        def work() -> tuple[list[CivitaiModel], str]:
            from longbrush.core.library.sites.civitai_search import search_civitai

            return search_civitai(index.tokens, query, cursor)

        def end(outcome: tuple[list[CivitaiModel], str] | LongbrushError) -> None:
            if self._request is request:
                if isinstance(outcome, LongbrushError):
                    self.error = outcome
                else:
                    self._add_page(*outcome)
                self._request = None
                self.changed.emit()

        self._request = request = object()
        self.error, self.is_stalled = None, False
        self._background.run(TaskQueue.OWN_THREAD, work, end, end)
        self.changed.emit()

    def read_mature(self, on_done: Callable[[bool], object]) -> None:
        if index := self._models.index:
            self._background.run(TaskQueue.LIBRARY, index.shows_mature, on_done)

    def remember_mature(self, is_on: bool) -> None:
        if index := self._models.index:
            self._background.run(TaskQueue.LIBRARY, lambda: index.set_shows_mature(is_on))

    def _add_page(self, models: list[CivitaiModel], cursor: str) -> None:
        new = [each for each in models if not self.results.index_of(each.source).isValid()]
        self._cursor, self.is_stalled = cursor or None, bool(cursor) and not new
        self.results.set_cards(self.results.cards + new)

    def _index_library(self) -> None:
        self._held = {each.files.sha256: each for each in self._models.models if not each.missing}
        self.changed.emit()
