"""Paints the canvas: its picture or a candidate, the paint, the mask and the frame."""

import math

from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPainterPath

from longbrush.core.recipes.finishing import FinishMode
from longbrush.core.recipes.request import Margins
from longbrush.state.canvas.candidates import CandidatesState
from longbrush.state.canvas.canvas import CanvasState
from longbrush.state.canvas.document import CanvasDocument, CanvasJob
from longbrush.state.canvas.layers import MASK_COLOUR, Mipmaps, frame_rect
from longbrush.state.canvas.request import feather_of
from longbrush.ui import theme
from longbrush_agent.contract.inpainting import Box, context_box

MASK_OPACITY = 0.45
PIXELS_SHOWN_FROM = 3  # at this zoom and above, pixels are squares
HANDLE_PX, HANDLE_GAP_PX = 9, 7


def paint_scene(
    painter: QPainter, canvas: CanvasState, candidates: CandidatesState, margins: Margins | None
) -> None:
    """Paint everything that lies in the picture's pixels, under the painter's transform.

    With no `margins`, the mask's tint is left out too."""
    if not (document := canvas.document):
        return
    zoom = painter.deviceTransform().m11()
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, zoom < PIXELS_SHOWN_FROM)
    if candidates.shown:
        candidate, pixels = candidates.shown
        _paint_picture(painter, pixels, frame_rect(document.size, candidate.job.margins), zoom)
        return
    _paint_picture(painter, canvas.picture, QRect(0, 0, *document.size), zoom)
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, False)
    mode = canvas.options.mode
    if mode != FinishMode.INPAINT:  # paint in the margins is only for outpainting
        painter.setClipRect(QRect(0, 0, *document.size), Qt.ClipOperation.IntersectClip)
    if mode != FinishMode.VARY:
        painter.drawImage(canvas.paint.rect, canvas.paint.image)
    if mode == FinishMode.INPAINT and margins is not None and not candidates.preview:
        painter.setOpacity(MASK_OPACITY)
        painter.drawImage(canvas.mask.rect, canvas.mask.image)
        painter.setOpacity(MASK_OPACITY / 2)
        _paint_margins(painter, document, margins, feather_of(document, canvas.options))
    painter.restore()
    if candidates.preview:
        job, image = candidates.preview
        area, context = _preview_boxes(document, job)
        painter.setClipRect(area, Qt.ClipOperation.IntersectClip)
        painter.drawImage(context, image)


def colour_at(canvas: CanvasState, candidates: CandidatesState, point: QPointF) -> QColor | None:
    """Return the colour of the picture with its paint, or None beside the picture."""
    pixel = QImage(1, 1, QImage.Format.Format_ARGB32_Premultiplied)
    pixel.fill(0)
    with QPainter(pixel) as painter:
        painter.translate(-math.floor(point.x()), -math.floor(point.y()))
        paint_scene(painter, canvas, candidates, None)
    return QColor(pixel.pixelColor(0, 0).rgb()) if pixel.pixelColor(0, 0).alpha() else None


def frame_handles(frame: QRectF) -> dict[tuple[int, int], QRectF]:
    """Return the handles just outside a frame on screen, by the sides that each one drags."""
    handles, middle = {}, frame.center()
    for across in (-1, 0, 1):
        for down in (-1, 0, 1):
            x = middle.x() + across * (frame.width() / 2 + HANDLE_GAP_PX)
            y = middle.y() + down * (frame.height() / 2 + HANDLE_GAP_PX)
            handle = QRectF(0, 0, HANDLE_PX * (1 if across else 3), HANDLE_PX * (1 if down else 3))
            handle.moveCenter(QPointF(x, y))
            if across or down:
                handles[across, down] = handle
    return handles


def paint_frame(painter: QPainter, frame: QRectF, with_handles: bool) -> None:
    """Outline the picture, which may have the background's colour."""
    painter.setPen(QColor(theme.MUTED))
    painter.drawRect(frame.adjusted(-0.5, -0.5, 0.5, 0.5))
    if not with_handles:
        return
    painter.setPen(QColor(theme.WELL))
    painter.setBrush(QColor(theme.ACCENT))
    for handle in frame_handles(frame).values():
        painter.drawRoundedRect(handle.adjusted(1, 1, -1, -1), 3, 3)
    painter.setBrush(Qt.BrushStyle.NoBrush)


def _paint_picture(painter: QPainter, pixels: Mipmaps | None, place: QRect, zoom: float) -> None:
    if pixels:
        painter.drawImage(place, pixels.for_width(place.width() * zoom))
    else:
        painter.fillRect(place, QColor(theme.PANEL))


def _paint_margins(
    painter: QPainter, document: CanvasDocument, margins: Margins, seam_px: int
) -> None:
    """Tint the new area and the seam, which is all that outpainting changes."""
    left, top, right, bottom = (seam_px if each else 0 for each in margins)
    kept = QRect(0, 0, *document.size).adjusted(left, top, -right, -bottom)
    ring = QPainterPath()
    for each in (frame_rect(document.size, margins), kept):
        ring.addRect(each)
    if any(margins):
        painter.fillPath(ring, QColor(MASK_COLOUR))


def _preview_boxes(document: CanvasDocument, job: CanvasJob) -> tuple[QRect, QRect]:
    """Return the area that a job redraws, and the larger one that its previews show."""

    def placed(box: Box) -> QRect:
        return QRect(*box[:2], box[2] - box[0], box[3] - box[1]).translated(frame.topLeft())

    frame = frame_rect(document.size, job.margins)
    if job.area is None:
        return frame, frame
    return placed(job.area), placed(context_box(job.area, (frame.width(), frame.height())))
