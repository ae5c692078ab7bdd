"""The Library tab's model cards, and their previews, which are decoded off the GUI thread."""

from typing import Generic, NamedTuple, Protocol, TypeVar

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QSize, Qt
from PySide6.QtGui import QImage

from longbrush.core.library.models.filters import ModelCardData
from longbrush.core.library.models.known import KnownModel
from longbrush.state.background import Background, TaskQueue
from longbrush.state.history import AnyIndex
from longbrush.state.image_cache import ImageCache
from longbrush.state.models import ModelsState

CACHE_BYTES = 40 << 20
_KEEP, _SMOOTH = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
_USABLE = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable


class _PreviewKey(NamedTuple):
    fingerprint: tuple[str, str]  # the preview's name, and its model's stamp
    width: int
    height: int


class CardPreviewCache(ImageCache[_PreviewKey]):
    def __init__(self, background: Background, models: ModelsState) -> None:
        def decode(key: _PreviewKey) -> QImage:
            assert models.index
            image = QImage.fromData(models.index.covers.thumbnail(key.fingerprint[0]))
            return image if image.isNull() else image.scaled(key.width, key.height, _KEEP, _SMOOTH)

        super().__init__(background, TaskQueue.TILES, decode, CACHE_BYTES)

    def get(self, model: KnownModel, size: QSize) -> QImage | None:
        """Return a model's preview: None while it is decoded, a null image if it has none."""
        key = _PreviewKey((model.info.preview, model.stamp), size.width(), size.height())
        return self.fetch(key) if model.info.preview else QImage()


class Card(Protocol):
    @property
    def source(self) -> str:
        """What tells it from every other card."""

    @property
    def summary(self) -> str:
        """What a screen reader says of it."""


C = TypeVar("C", bound=Card)


class CardTable(QAbstractTableModel, Generic[C]):
    """A list of cards, wrapped into as many columns as its view has room for."""

    def __init__(self) -> None:
        super().__init__()
        self.cards: list[C] = []
        self._positions: dict[str, int] = {}
        self._columns = 1

    def set_cards(self, cards: list[C]) -> None:
        positions = {card.source: at for at, card in enumerate(cards)}
        if positions == self._positions:
            self.cards = cards
        else:
            self.beginResetModel()
            self.cards, self._positions = cards, positions
            self.endResetModel()

    def set_columns(self, columns: int) -> None:
        if columns != self._columns:
            self.beginResetModel()
            self._columns = columns
            self.endResetModel()

    def card(self, index: AnyIndex) -> C | None:
        at = index.row() * self._columns + index.column()
        return self.cards[at] if index.isValid() and at < len(self.cards) else None

    def index_of(self, source: str) -> QModelIndex:
        at = self._positions.get(source)
        return QModelIndex() if at is None else self.index(*divmod(at, self._columns))

    def rowCount(self, parent: AnyIndex | None = None) -> int:
        return 0 if parent and parent.isValid() else -(-len(self.cards) // self._columns)

    def columnCount(self, parent: AnyIndex | None = None) -> int:
        return 0 if parent and parent.isValid() else self._columns

    def flags(self, index: AnyIndex) -> Qt.ItemFlag:
        return _USABLE if self.card(index) else Qt.ItemFlag.NoItemFlags

    def data(self, index: AnyIndex, role: int = Qt.ItemDataRole.DisplayRole) -> object:
        if role == Qt.ItemDataRole.AccessibleTextRole and (card := self.card(index)):
            return card.summary
        return None


class CardsModel(CardTable[ModelCardData]):
    """The cards of the user's own models."""
