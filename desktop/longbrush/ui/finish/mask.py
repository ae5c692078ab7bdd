"""A brush for painting a mask over a picture."""

from dataclasses import dataclass

from PySide6.QtCore import QEvent, QPointF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen

from longbrush.state.image_cache import encode_image
from longbrush.ui import theme
from longbrush.ui.create.picture import PictureView

MAX_MASK_PX = 2048  # the engine scales a mask to its picture


@dataclass
class _Stroke:
    """A brush stroke, in fractions of the picture's width so that it scales to any size."""

    points: list[QPointF]
    width: float
    erases: bool


class MaskView(PictureView):
    """A picture with a mask over it. The left button paints, and the right one erases."""

    changed = Signal()

    def __init__(self, image: QImage, size: tuple[int, int]) -> None:
        super().__init__()
        self.show_image(image, size)
        self.setMouseTracking(True)
        self.setCursor(Qt.CursorShape.CrossCursor)
        self._picture_size = QSize(*size)
        self._strokes: list[_Stroke] = []
        self._loaded: QImage | None = None  # lies under the strokes
        self._pointer: QPointF | None = None
        self.brush_share = 0.1
        self.erasing = False

    @property
    def is_painted(self) -> bool:
        return self._loaded is not None or any(not stroke.erases for stroke in self._strokes)

    def load(self, mask: QImage) -> None:
        """Replace the mask with an Alpha8 image."""
        self._loaded = mask
        self._set_strokes([])

    def undo(self) -> None:
        self._set_strokes(self._strokes[:-1])

    def clear(self) -> None:
        self._loaded = None
        self._set_strokes([])

    def png(self) -> bytes:
        size = self._picture_size
        if max(size.width(), size.height()) > MAX_MASK_PX:
            size = size.scaled(MAX_MASK_PX, MAX_MASK_PX, Qt.AspectRatioMode.KeepAspectRatio)
        mask = self._layer(size, QColor("white"))
        with QPainter(mask) as painter:  # white on black is the form that is never ambiguous
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_DestinationOver)
            painter.fillRect(mask.rect(), QColor("black"))
        return encode_image(mask, "PNG")

    def mousePressEvent(self, event: QMouseEvent) -> None:
        erases = self.erasing or event.button() == Qt.MouseButton.RightButton
        stroke = _Stroke([self._on_picture(event)], self.brush_share, erases)
        self._set_strokes([*self._strokes, stroke])

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._pointer = event.position()
        if event.buttons() != Qt.MouseButton.NoButton and self._strokes:
            self._strokes[-1].points.append(self._on_picture(event))
        self.update()

    def leaveEvent(self, event: QEvent) -> None:
        self._pointer = None
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        place = self.image_rect()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setOpacity(0.6)
            layer = self._layer(place.size().toSize(), QColor(theme.ACCENT))
            painter.drawImage(place.toRect(), layer)
            painter.setOpacity(1)
            radius = self.brush_share * place.width() / 2
            for colour, extra in ((theme.WELL, 1), (theme.TEXT, 0)):  # to show on any picture
                if self._pointer is not None:
                    painter.setPen(QColor(colour))
                    painter.drawEllipse(self._pointer, radius + extra, radius + extra)

    def _set_strokes(self, strokes: list[_Stroke]) -> None:
        self._strokes = strokes
        self.update()
        self.changed.emit()

    def _on_picture(self, event: QMouseEvent) -> QPointF:
        return (event.position() - self.image_rect().topLeft()) / self.image_rect().width()

    def _layer(self, size: QSize, colour: QColor) -> QImage:
        layer = QImage(size, QImage.Format.Format_ARGB32_Premultiplied)
        layer.fill(Qt.GlobalColor.transparent)
        modes = QPainter.CompositionMode
        erase, paint = modes.CompositionMode_Clear, modes.CompositionMode_SourceOver
        with QPainter(layer) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self._loaded is not None:
                painter.fillRect(layer.rect(), colour)
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
                painter.setCompositionMode(modes.CompositionMode_DestinationIn)
                painter.drawImage(layer.rect(), self._loaded)
            for stroke in self._strokes:
                painter.setCompositionMode(erase if stroke.erases else paint)
                pen = QPen(colour, stroke.width * size.width())
                pen.setCapStyle(Qt.PenCapStyle.RoundCap)
                pen.setJoinStyle(Qt.PenJoinStyle.RoundJoin)
                painter.setPen(pen)
                points = [point * size.width() for point in stroke.points]
                painter.drawPoint(points[0])
                painter.drawPolyline(points)
        return layer
