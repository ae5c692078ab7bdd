"""The base class of charts: background, gridlines and labels."""

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from longbrush.ui import theme
from longbrush.ui.theme import use_small_font

Align = Qt.AlignmentFlag


class Chart(QWidget):
    @property
    def area(self) -> QRectF:
        return QRectF(self.rect()).adjusted(56, 30, -16, -26)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            use_small_font(painter)
            painter.setPen(QColor(theme.RAISED))
            painter.setBrush(QColor(theme.WELL))
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5), 4, 4)
            self.draw(painter)

    def draw(self, painter: QPainter) -> None:
        raise NotImplementedError

    def draw_gridline(self, painter: QPainter, y: float, text: str) -> None:
        painter.setPen(QColor(theme.RAISED))
        painter.drawLine(QPointF(self.area.left(), y), QPointF(self.area.right(), y))
        draw_label(painter, QPointF(self.area.left() - 6, y), text, Align.AlignRight)


def draw_label(painter: QPainter, at: QPointF, text: str, side: Align, colour: str = "") -> None:
    left = at.x() - {Align.AlignLeft: 0, Align.AlignHCenter: 200, Align.AlignRight: 400}[side]
    painter.setPen(QColor(colour or theme.MUTED))
    painter.drawText(QRectF(left, at.y() - 10, 400, 20), side | Align.AlignVCenter, text)
