"""The canvas's pixels: the picture at several sizes, and the layers that marks are drawn on."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen, QPolygonF

from longbrush.core.recipes.request import Margins
from longbrush.state.canvas.document import BrushMark, InvertMark, Mark, MaskFileMark, PolygonMark
from longbrush.state.image_cache import read_image

MASK_COLOUR = "#ff2d78"
SMALLEST_MIP_PX = 512
_MODES = QPainter.CompositionMode


def frame_rect(size: tuple[int, int], margins: Margins) -> QRect:
    """Return the picture with its margins, in the picture's own pixels."""
    return QRect(-margins.left, -margins.top, *margins.around(size))


class Mipmaps:
    """A picture and its halvings, since QPainter skips pixels when it shrinks by more than half."""

    def __init__(self, path: Path) -> None:
        self.levels = [read_image(path)]
        while max((last := self.levels[-1]).width(), last.height()) > SMALLEST_MIP_PX:
            size = max(1, last.width() // 2), max(1, last.height() // 2)
            smooth = Qt.TransformationMode.SmoothTransformation
            self.levels.append(last.scaled(*size, Qt.AspectRatioMode.IgnoreAspectRatio, smooth))

    @property
    def is_null(self) -> bool:
        """Whether the file was missing or damaged."""
        return self.levels[0].isNull()

    def for_width(self, width_px: float) -> QImage:
        """Return the smallest level that is at least that wide, or else the largest."""
        return next((it for it in self.levels[::-1] if it.width() >= width_px), self.levels[0])


class MarkLayer:
    """A transparent image that shows a list of marks. Without marks, it is null."""

    def __init__(self, input_path: Callable[[str], Path], is_antialiased: bool) -> None:
        self._input_path, self._is_antialiased = input_path, is_antialiased
        self._marks: tuple[Mark, ...] = ()
        self._bounds: list[QRect] = []  # of each mark
        self.image, self.rect = QImage(), QRect()

    def show(self, marks: tuple[Mark, ...], rect: QRect) -> QRect:
        """Make the image show these marks over `rect`, and return the area that changed."""
        if rect != self.rect or not marks:
            had_marks = bool(self._marks)
            self.image, self.rect, self._marks, self._bounds = QImage(), rect, (), []
            if not marks:
                return rect if had_marks else QRect()
        if self.image.isNull():
            self.image = QImage(rect.size(), QImage.Format.Format_ARGB32_Premultiplied)
            self.image.fill(0)
        old, self._marks = self._marks, marks
        pairs = zip(old, marks, strict=False)
        kept = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] is pair[1], pairs))
        if added := _continuation(old[kept:], marks[kept:]):
            self._bounds[-1] |= (changed := self._bounds_of(added))
            self._draw([added])
            return changed
        removed, self._bounds[kept:] = self._bounds[kept:], map(self._bounds_of, marks[kept:])
        changed = QRect()
        for each in (*removed, *self._bounds[kept:]):
            changed |= each
        if removed:
            touching = (bounds.intersects(changed) for bounds in self._bounds)
            self._draw(list(itertools.compress(marks, touching)), anew=changed)
        else:
            self._draw(marks[kept:])
        return changed

    def _bounds_of(self, mark: Mark) -> QRect:
        if not isinstance(mark, BrushMark | PolygonMark):
            return self.rect
        reach = 2 + (max(it[2] for it in mark.points) / 2 if isinstance(mark, BrushMark) else 0)
        around = QPolygonF([QPointF(it[0], it[1]) for it in mark.points]).boundingRect()
        return around.adjusted(-reach, -reach, reach, reach).toAlignedRect()

    def _draw(self, marks: Sequence[Mark], anew: QRect | None = None) -> None:
        """Draw marks. With `anew`, that area is cleared first, and nothing else is touched."""
        with QPainter(self.image) as painter:
            painter.translate(-self.rect.topLeft())
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, self._is_antialiased)
            if anew is not None:
                painter.setClipRect(anew)
                painter.setCompositionMode(_MODES.CompositionMode_Source)
                painter.fillRect(anew, Qt.GlobalColor.transparent)
            for mark in marks:
                if isinstance(mark, InvertMark):
                    painter.setCompositionMode(_MODES.CompositionMode_SourceOut)
                    painter.fillRect(self.rect, QColor(MASK_COLOUR))
                elif isinstance(mark, MaskFileMark):
                    self._draw_file(painter, mark)
                else:
                    _draw_shape(painter, mark, QRectF(anew or self.rect))

    def _draw_file(self, painter: QPainter, mark: MaskFileMark) -> None:
        grey = read_image(self._input_path(mark.sha256))
        grey.reinterpretAsFormat(QImage.Format.Format_Alpha8)
        painter.setCompositionMode(_MODES.CompositionMode_Source)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(self.rect, grey)
        painter.setCompositionMode(_MODES.CompositionMode_SourceIn)
        painter.fillRect(self.rect, QColor(MASK_COLOUR))


def _continuation(old: Sequence[Mark], new: Sequence[Mark]) -> BrushMark | None:
    """Return the new end of a stroke that is still being drawn, if that is all that differs."""
    match old, new:
        case [BrushMark(before, old_colour)], [BrushMark(after, colour)]:
            if colour == old_colour and after[: len(before)] == before:
                return BrushMark(after[len(before) - 1 :], colour) if after != before else None
    return None


def _draw_shape(painter: QPainter, mark: BrushMark | PolygonMark, within: QRectF) -> None:
    erase, paint = _MODES.CompositionMode_DestinationOut, _MODES.CompositionMode_SourceOver
    painter.setCompositionMode(paint if mark.colour else erase)
    colour = QColor(mark.colour or "black")
    if isinstance(mark, PolygonMark):
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour)
        outline = QPolygonF([QPointF(*each) for each in mark.points])
        painter.drawPolygon(outline, Qt.FillRule.WindingFill)
        return
    pen = QPen(colour, 1, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap)
    points = mark.points * 2 if len(mark.points) == 1 else mark.points
    for (x0, y0, before), (x1, y1, after) in itertools.pairwise(points):
        start, end, width = QPointF(x0, y0), QPointF(x1, y1), (before + after) / 2
        if (
            QRectF(start, end)
            .normalized()
            .adjusted(-width, -width, width, width)
            .intersects(within)
        ):
            pen.setWidthF(width)
            painter.setPen(pen)
            if start == end:
                painter.drawPoint(start)
            else:
                painter.drawLine(start, end)
