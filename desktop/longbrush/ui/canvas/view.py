"""The canvas's view: zooming, panning, and turning the mouse or a pen into gestures."""

from PySide6.QtCore import QEvent, QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QFocusEvent,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QPointingDevice,
    QResizeEvent,
    QSinglePointEvent,
    QTabletEvent,
    QTransform,
    QWheelEvent,
)
from PySide6.QtWidgets import QToolTip, QWidget

from longbrush.core.recipes.finishing import FinishMode
from longbrush.core.recipes.request import Margins
from longbrush.state.canvas.candidates import CandidatesState
from longbrush.state.canvas.canvas import CanvasState
from longbrush.state.canvas.layers import MASK_COLOUR, frame_rect
from longbrush.ui import theme
from longbrush.ui.canvas.gestures import (
    BrushGesture,
    CanvasTool,
    FrameGesture,
    Gesture,
    ShapeGesture,
)
from longbrush.ui.canvas.scene import colour_at, frame_handles, paint_frame, paint_scene

MIN_ZOOM, MAX_ZOOM, MAX_FIT_ZOOM = 0.01, 32, 8
ZOOM_STEP = 1.25
FIT_MARGIN_PX = 28  # room for the frame's handles
_BRUSHES = (CanvasTool.MASK_BRUSH, CanvasTool.COLOUR_BRUSH)
_CURSOR = Qt.CursorShape


class CanvasView(QWidget):
    """The left button uses the tool, the right one erases, and the middle one or Space pans."""

    zoomed = Signal()
    picked = Signal(QColor)

    def __init__(self, canvas: CanvasState, candidates: CandidatesState) -> None:
        super().__init__(mouseTracking=True, focusPolicy=Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName("Canvas")
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self._canvas, self._candidates = canvas, candidates
        self.tool, self.is_erasing = CanvasTool.MASK_BRUSH, False
        self.brush_px, self.colour = 64.0, QColor("#d9480f")
        self.zoom, self._origin = 1.0, QPointF()
        self._fitted_frame: QRect | None = QRect()  # None once the user has zoomed or panned
        self._size: tuple[int, int] | None = None
        self._gesture: Gesture | None = None
        self._pan_from: QPointF | None = None
        self._pointer: QPointF | None = None
        self._space_is_down = False
        canvas.changed.connect(self._follow_state)
        candidates.changed.connect(self._follow_state)
        canvas.layers_changed.connect(lambda area: self._update_around(self.to_screen(area)))

    def to_screen(self, area: QRect) -> QRectF:
        return self._transform().mapRect(QRectF(area))

    def to_picture(self, point: QPointF) -> QPointF:
        return (point - self._origin) / self.zoom

    def fit(self) -> None:
        self._fitted_frame = frame = self._frame()
        if not frame.isEmpty():
            width, height = (side - 2 * FIT_MARGIN_PX for side in (self.width(), self.height()))
            zoom = min(width / frame.width(), height / frame.height(), MAX_FIT_ZOOM)
            self.zoom = max(zoom, MIN_ZOOM)
            self._origin = QRectF(self.rect()).center() - QRectF(frame).center() * self.zoom
            self.zoomed.emit()
        self.update()

    def zoom_by(self, factor: float, around: QPointF | None = None) -> None:
        around = QRectF(self.rect()).center() if around is None else around
        fixed, self.zoom = self.to_picture(around), min(max(self.zoom * factor, MIN_ZOOM), MAX_ZOOM)
        self._origin = around - fixed * self.zoom
        self.pan_by(QPointF())
        self.zoomed.emit()

    def show_actual_pixels(self) -> None:
        self.zoom_by(1 / self.devicePixelRatioF() / self.zoom)

    def pan_by(self, offset: QPointF) -> None:
        """Move the picture, but never wholly out of sight."""
        frame = self.to_screen(self._frame()).translated(offset)
        room = QRectF(self.rect()).adjusted(*(FIT_MARGIN_PX * it for it in (1, 1, -1, -1)))
        x = max(0, room.left() - frame.right()) + min(0, room.right() - frame.left())
        y = max(0, room.top() - frame.bottom()) + min(0, room.bottom() - frame.top())
        self._origin, self._fitted_frame = self._origin + offset + QPointF(x, y), None
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(event.rect(), QColor(theme.WELL))
            painter.save()
            painter.setClipRect(event.rect())
            painter.setTransform(self._transform())
            paint_scene(painter, self._canvas, self._candidates, self._margins())
            painter.restore()
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            paint_frame(painter, self.to_screen(self._frame()), self._has_handles())
            outline = [*map(self._transform().map, self._gesture.outline)] if self._gesture else []
            for colour, width in (("black", 3), ("white", 1)):  # to show on any picture
                painter.setPen(QPen(QColor(colour), width))
                if outline:
                    painter.drawPolygon(outline)
                if not (ring := self._brush_ring()).isEmpty():
                    painter.drawEllipse(ring)

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self._fitted_frame is not None:
            self.fit()

    def event(self, event: QEvent) -> bool:
        pinch = Qt.NativeGestureType.ZoomNativeGesture
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == pinch:
            self.zoom_by(1 + event.value(), event.position())
            return True
        if event.type() == QEvent.Type.ShortcutOverride and self._gesture:
            event.accept()  # neither Undo nor Generate may act on half a stroke
            return True
        return super().event(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        is_touchpad = event.phase() != Qt.ScrollPhase.NoScrollPhase
        if is_touchpad and not event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.pan_by(QPointF(event.pixelDelta()))
        else:
            self.zoom_by(ZOOM_STEP ** (event.angleDelta().y() / 120), event.position())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self._gesture and event.key() == Qt.Key.Key_Escape:
            self._gesture = None
            self._canvas.preview()
            self.update()
        else:
            self._follow_space(event, True)

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        self._follow_space(event, False)

    def focusOutEvent(self, event: QFocusEvent) -> None:
        self._space_is_down = False
        self._release()  # a dialog has opened, or another window, and it would get the release

    def leaveEvent(self, event: QEvent) -> None:
        self._hover(None)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._press(event, 1)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._move(event, 1)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._release()

    def tabletEvent(self, event: QTabletEvent) -> None:
        if event.type() == QEvent.Type.TabletPress:
            self.setFocus()
            self._press(event, event.pressure())
        elif event.type() == QEvent.Type.TabletMove:
            self._move(event, event.pressure())
        else:
            self._release()
        event.accept()  # or Qt would send it again as a mouse event

    def _press(self, event: QSinglePointEvent, pressure: float) -> None:
        canvas, position = self._canvas, event.position()
        if not (document := canvas.document) or self._gesture or canvas.is_busy:
            return
        is_middle = event.button() == Qt.MouseButton.MiddleButton
        handle = self._handle_at(position)
        if is_middle or self._space_is_down or (self.tool == CanvasTool.PAN and not handle):
            self._pan_from = position
            return
        if self._picks(event) and not handle:
            self._pick(position)
            return
        erases = (
            self.is_erasing
            or event.button() == Qt.MouseButton.RightButton
            or event.pointerType() == QPointingDevice.PointerType.Eraser
        )
        if handle:
            self._gesture = FrameGesture(canvas, document, *handle)
        elif self.tool in _BRUSHES:
            is_mask = self.tool == CanvasTool.MASK_BRUSH
            layer, colour = ("mask", MASK_COLOUR) if is_mask else ("paint", self.colour.name())
            ink = None if erases else colour
            self._gesture = BrushGesture(canvas, document, layer, ink, self.brush_px)
        else:
            self._gesture = ShapeGesture(
                canvas, document, self.tool == CanvasTool.RECTANGLE, erases
            )
        if handle or self.to_screen(self._frame()).contains(position):
            self._candidates.show_original()
        self._move(event, pressure)

    def _move(self, event: QSinglePointEvent, pressure: float) -> None:
        position = event.position()
        if self._pan_from is not None:
            self.pan_by(position - self._pan_from)
            self._pan_from = position
        elif self._gesture:
            self._gesture.move(self.to_picture(position), pressure)
            if not isinstance(self._gesture, BrushGesture):
                self.update()
            if self._gesture.margins is not None:
                size = f"{self._frame().width()}×{self._frame().height()}"
                QToolTip.showText(event.globalPosition().toPoint(), size, self)
        self._hover(position)

    def _release(self) -> None:
        gesture, self._gesture, self._pan_from = self._gesture, None, None
        if gesture:
            gesture.finish()
            self.update()

    def _picks(self, event: QSinglePointEvent) -> bool:
        has_alt = bool(event.modifiers() & Qt.KeyboardModifier.AltModifier)
        return self.tool == CanvasTool.PICKER or (self.tool == CanvasTool.COLOUR_BRUSH and has_alt)

    def _pick(self, position: QPointF) -> None:
        if colour := colour_at(self._canvas, self._candidates, self.to_picture(position)):
            self.picked.emit(colour)

    def _hover(self, position: QPointF | None) -> None:
        self._update_around(self._brush_ring())
        self._pointer = position
        self._update_around(self._brush_ring())
        handle = self._handle_at(position) if position is not None and not self._gesture else None
        if self._canvas.is_busy:
            self.setCursor(_CURSOR.BusyCursor)
        elif handle:
            across, down = handle
            straight = _CURSOR.SizeHorCursor if across else _CURSOR.SizeVerCursor
            slanted = _CURSOR.SizeFDiagCursor if across == down else _CURSOR.SizeBDiagCursor
            self.setCursor(slanted if across and down else straight)
        elif not isinstance(self._gesture, FrameGesture):
            pans = self._space_is_down or self.tool == CanvasTool.PAN
            self.setCursor(_CURSOR.OpenHandCursor if pans else _CURSOR.CrossCursor)

    def _follow_space(self, event: QKeyEvent, is_down: bool) -> None:
        if event.key() != Qt.Key.Key_Space:
            event.ignore()
        elif not event.isAutoRepeat():
            self._space_is_down = is_down
            self._hover(self._pointer)

    def _follow_state(self) -> None:
        if self._gesture and self._gesture.is_stale:
            self._gesture = None
        size = self._canvas.document.size if self._canvas.document else None
        is_new, self._size = size != self._size, size
        if is_new or (not self._gesture and self._fitted_frame not in (None, self._frame())):
            self.fit()
        self.update()

    def _update_around(self, area: QRectF) -> None:
        if not area.isEmpty():
            self.update(area.toAlignedRect().adjusted(-3, -3, 3, 3))

    def _brush_ring(self) -> QRectF:
        is_dragging_frame = isinstance(self._gesture, FrameGesture)
        if (
            self._pointer is None
            or self.tool not in _BRUSHES
            or self._space_is_down
            or is_dragging_frame
        ):
            return QRectF()
        ring = QRectF(0, 0, self.brush_px * self.zoom, self.brush_px * self.zoom)
        ring.moveCenter(self._pointer)
        return ring

    def _has_handles(self) -> bool:
        can_extend = self._canvas.options.mode in (FinishMode.INPAINT, FinishMode.REDRAW)
        return bool(self._canvas.document) and can_extend and not self._candidates.shown

    def _handle_at(self, position: QPointF) -> tuple[int, int] | None:
        handles = frame_handles(self.to_screen(self._frame())) if self._has_handles() else {}
        near = (it for it, box in handles.items() if box.adjusted(-3, -3, 3, 3).contains(position))
        return next(near, None)

    def _margins(self) -> Margins:
        if self._gesture and self._gesture.margins is not None:
            return self._gesture.margins
        if self._candidates.shown:
            return self._candidates.shown[0].job.margins
        document, is_inpaint = (
            self._canvas.document,
            self._canvas.options.mode == FinishMode.INPAINT,
        )
        return document.margins if document and is_inpaint else Margins()

    def _frame(self) -> QRect:
        document = self._canvas.document
        return frame_rect(document.size, self._margins()) if document else QRect()

    def _transform(self) -> QTransform:
        return QTransform(self.zoom, 0, 0, self.zoom, self._origin.x(), self._origin.y())
