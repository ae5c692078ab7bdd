"""What a drag on the canvas does with each tool. Points are in the picture's pixels."""

import math
from enum import Enum

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPolygonF

from longbrush.core.recipes.outpainting import fits_limits
from longbrush.core.recipes.request import Margins
from longbrush.state.canvas.canvas import CanvasState
from longbrush.state.canvas.document import BrushMark, CanvasDocument, PolygonMark
from longbrush.state.canvas.layers import MASK_COLOUR, frame_rect

FRAME_STEP_PX = 8
SPACING_SHARE = 1 / 16  # of the brush's width, between a stroke's points


class CanvasTool(Enum):
    MASK_BRUSH = "mask brush"
    LASSO = "lasso"
    RECTANGLE = "rectangle"
    COLOUR_BRUSH = "colour brush"
    PICKER = "picker"
    PAN = "pan"


class Gesture:
    """One drag. `outline` is drawn over the canvas meanwhile, and `margins` replace its own.

    A drag that stays beside the picture changes nothing, so a click there only takes the focus."""

    def __init__(self, canvas: CanvasState, document: CanvasDocument) -> None:
        self._canvas, self._document = canvas, document
        self.outline: list[QPointF] = []
        self.margins: Margins | None = None

    @property
    def is_stale(self) -> bool:
        """Whether the document has changed under the drag, as when an outside edit arrives."""
        return self._canvas.document is not self._document

    def move(self, point: QPointF, pressure: float) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError


class BrushGesture(Gesture):
    """Paints on the `mask` or the `paint`. A pen's pressure sets the width."""

    def __init__(
        self,
        canvas: CanvasState,
        document: CanvasDocument,
        layer: str,
        colour: str | None,
        width: float,
    ) -> None:
        super().__init__(canvas, document)
        self._layer, self._width, self._mark = layer, width, BrushMark((), colour)
        margins = document.margins if layer == "paint" else Margins()
        self._area, self._has_touched = QRectF(frame_rect(document.size, margins)), False

    def move(self, point: QPointF, pressure: float) -> None:
        new = round(point.x(), 1), round(point.y(), 1), round(max(1, self._width * pressure), 1)
        points = self._mark.points
        if not points or math.dist(new, points[-1]) >= min(new[2] * SPACING_SHARE, 4):
            self._mark = BrushMark((*points, new), self._mark.colour)
            self._has_touched = self._has_touched or self._touches_area()
            if self._has_touched:
                self._canvas.preview(**self._change())

    def finish(self) -> None:
        if self._has_touched:
            self._canvas.edit(**self._change())

    def _touches_area(self) -> bool:
        """Tell whether the stroke's newest piece may reach its layer."""
        ends, reach = self._mark.points[-2:], self._mark.points[-1][2] / 2
        piece = QPolygonF([QPointF(x, y) for x, y, _ in ends]).boundingRect()
        return piece.adjusted(-reach, -reach, reach, reach).intersects(self._area)

    def _change(self) -> dict[str, object]:
        marks = getattr(self._document, self._layer)
        return {self._layer: (*marks, self._mark) if marks or self._mark.colour else ()}


class ShapeGesture(Gesture):
    """Adds a lasso or a rectangle to the mask, or erases it from the mask."""

    def __init__(
        self, canvas: CanvasState, document: CanvasDocument, is_rectangle: bool, erases: bool
    ) -> None:
        super().__init__(canvas, document)
        self._is_rectangle, self._erases = is_rectangle, erases

    def move(self, point: QPointF, pressure: float) -> None:
        if not self._is_rectangle:
            self.outline.append(point)
            return
        end = QPointF(point.toPoint())
        box = QRectF(self.outline[0] if self.outline else end, end)
        self.outline = [box.topLeft(), box.topRight(), box.bottomRight(), box.bottomLeft()]

    def finish(self) -> None:
        points = tuple((round(each.x(), 1), round(each.y(), 1)) for each in self.outline)
        touches = (
            QPolygonF(self.outline).boundingRect().intersects(QRectF(0, 0, *self._document.size))
        )
        if touches and len(set(points)) > 2 and (self._document.mask or not self._erases):
            mark = PolygonMark(points, None if self._erases else MASK_COLOUR)
            self._canvas.edit(mask=(*self._document.mask, mark))


class FrameGesture(Gesture):
    """Drags one or two sides of the frame. Each of `across` and `down` is -1, 0 or 1."""

    def __init__(
        self, canvas: CanvasState, document: CanvasDocument, across: int, down: int
    ) -> None:
        super().__init__(canvas, document)
        self._across, self._down = across, down
        self._start: QPointF | None = None

    def move(self, point: QPointF, pressure: float) -> None:
        self._start = point if self._start is None else self._start
        x, y = point.x() - self._start.x(), point.y() - self._start.y()
        dragged = (self._across < 0, self._down < 0, self._across > 0, self._down > 0)
        sides = zip(self._document.margins, (-x, -y, x, y), dragged, strict=True)
        margins = Margins(*(_snapped(old + by) if is_on else old for old, by, is_on in sides))
        if fits_limits(margins.around(self._document.size)):
            self.margins = margins

    def finish(self) -> None:
        if self.margins is not None:
            self._canvas.edit(margins=self.margins)


def _snapped(pixels: float) -> int:
    return max(0, round(pixels / FRAME_STEP_PX) * FRAME_STEP_PX)
