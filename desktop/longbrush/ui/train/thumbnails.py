"""The Train room's thumbnail cache, which decodes pictures as they come into view."""

from collections.abc import Iterable
from pathlib import Path

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor, QPainter
from PySide6.QtWidgets import QWidget

from longbrush.state.background import Background, TaskQueue
from longbrush.state.image_cache import ImageCache, ImageKey, read_key
from longbrush.ui import theme

CACHE_BYTES = 48 << 20


class TrainThumbnails(ImageCache[ImageKey]):
    def __init__(self, background: Background, room: QWidget) -> None:
        super().__init__(background, TaskQueue.TILES, read_key, CACHE_BYTES)
        self._room = room

    def _key(self, path: str | Path, side_px: int) -> ImageKey:
        pixels = round(side_px * self._room.devicePixelRatioF())
        return ImageKey(Path(path), hash(str(path)), pixels)

    def need(self, view: object, paths: Iterable[str | Path], side_px: int) -> None:
        self.request(view, (self._key(path, side_px) for path in paths))

    def paint(self, painter: QPainter, square: QRect, path: str | Path) -> None:
        image = self.closest(self._key(path, square.width()))
        if image is None or image.isNull():
            painter.fillRect(square, QColor(theme.WELL))
            return
        size = image.size().scaled(square.size(), Qt.AspectRatioMode.KeepAspectRatio)
        place = QRect(square.topLeft(), size)
        place.moveCenter(square.center())
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(place, image)
