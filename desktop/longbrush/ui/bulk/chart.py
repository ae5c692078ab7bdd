"""The chart of a bulk render's progress and spend."""

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from longbrush.core.jobs.wording import duration
from longbrush.ui import theme
from longbrush.ui.chart import Align, Chart, draw_label
from longbrush_agent.contract.fleet import ProgressSample


class BulkProgressChart(Chart):
    """Pictures as a fraction of the total, and spend as a fraction of the cap, on one scale."""

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Pictures drawn, and money spent, over time")
        self.setMinimumHeight(180)
        self.samples: list[ProgressSample] = []
        self._total, self._cap = 1, 0.0

    def show_progress(self, samples: list[ProgressSample], total: int, cap: float | None) -> None:
        self.samples, self._total, self._cap = samples, max(1, total), cap or 0
        self.update()

    def draw(self, painter: QPainter) -> None:
        area = self.area
        draw_label(painter, QPointF(12, 14), "— Drawn, of all", Align.AlignLeft, theme.ACCENT)
        if self._cap:
            draw_label(painter, QPointF(132, 14), "- - Spent, of the cap", Align.AlignLeft)
        for share in (0, 0.5, 1):
            self.draw_gridline(painter, area.bottom() - share * area.height(), f"{share:.0%}")
        if len(self.samples) < 2:
            return
        start = self.samples[0].at
        span_s = max(1, self.samples[-1].at - start)
        draw_label(painter, area.bottomLeft() + QPointF(0, 14), "Start", Align.AlignLeft)
        draw_label(painter, area.bottomRight() + QPointF(0, 14), duration(span_s), Align.AlignRight)
        lines = [
            (theme.ACCENT, Qt.PenStyle.SolidLine, [it.drawn / self._total for it in self.samples])
        ]
        if self._cap:
            spent = [it.spent / self._cap for it in self.samples]
            lines.append((theme.MUTED, Qt.PenStyle.DashLine, spent))
        for colour, style, shares in lines:
            painter.setPen(QPen(QColor(colour), 2, style))
            places = (
                QPointF((it.at - start) / span_s * area.width(), -min(1, share) * area.height())
                for it, share in zip(self.samples, shares, strict=True)
            )
            painter.drawPolyline([area.bottomLeft() + place for place in places])
