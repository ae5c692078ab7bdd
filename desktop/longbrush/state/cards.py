"""The Library tab's model cards, and their previews, which are decoded off the GUI thread."""

from collections import OrderedDict

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QObject, QSize, Qt, Signal
from PySide6.QtGui import QImage

from longbrush.core.library.models.filters import ModelCardData
from longbrush.core.library.models.known import KnownModel
from longbrush.state.background import Background, TaskQueue
from longbrush.state.history import AnyIndex
from longbrush.state.models import ModelsState

CACHE_BYTES = 40 << 20
MAX_WAITING = 64  # about a large screenful: older requests are for cards that have scrolled away
DECODERS = 2
_USABLE = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
_Key = tuple[str, str, int, int]


class CardPreviewCache(QObject):
    arrived = Signal()

    def __init__(self, background: Background, models: ModelsState) -> None:
        super().__init__()
        self._background, self._models = background, models
        self._images: OrderedDict[_Key, QImage] = OrderedDict()
        self._bytes = 0
        self._waiting: OrderedDict[_Key, None] = OrderedDict()
        self._decoding: set[_Key] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._decoding)

    def get(self, model: KnownModel, size: QSize) -> QImage | None:
        """Return a model's preview: None while it is decoded, a null image if it has none."""
        if not model.info.preview:
            return QImage()
        key = (model.info.preview, model.stamp, size.width(), size.height())
        if key in self._images:
            self._images.move_to_end(key)
            return self._images[key]
        if key not in self._decoding:
            self._waiting[key] = None
            self._waiting.move_to_end(key)
            if len(self._waiting) > MAX_WAITING:
                self._waiting.popitem(last=False)
            self._decode_next()
        return None

    def _decode_next(self) -> None:
        if (index := self._models.index) and self._waiting and len(self._decoding) < DECODERS:
            key, _ = self._waiting.popitem()
            self._decoding.add(key)
            self._background.run(
                TaskQueue.OWN_THREAD,
                lambda: _decode_scaled(index.covers.thumbnail(key[0]), QSize(*key[2:])),
                lambda image: self._cache(key, image),
                lambda error: self._cache(key, QImage()),
            )

    def _cache(self, key: _Key, image: QImage) -> None:
        self._decoding.discard(key)
        self._images[key] = image
        self._bytes += image.sizeInBytes()
        while self._bytes > CACHE_BYTES:
            self._bytes -= self._images.popitem(last=False)[1].sizeInBytes()
        self._decode_next()
        self.arrived.emit()


def _decode_scaled(jpeg: bytes, size: QSize) -> QImage:
    keep, smooth = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
    image = QImage.fromData(jpeg)
    return image if image.isNull() else image.scaled(size, keep, smooth)


class CardsModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.cards: list[ModelCardData] = []
        self._positions: dict[str, int] = {}
        self._columns = 1

    def set_cards(self, cards: list[ModelCardData]) -> None:
        positions = {card.model.source: at for at, card in enumerate(cards)}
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

    def card(self, index: AnyIndex) -> ModelCardData | None:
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
            return f"{card.model.name}, {card.model.label}. {card.misfit}".strip()
        return None
