"""The plot of a run's loss."""

import math
from collections.abc import Sequence

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from longbrush.ui import theme
from longbrush.ui.chart import Align, Chart, draw_label
from longbrush_agent.contract.training import TrainingProgress

SMOOTHED_SHARE = 0.05  # of the points, on either side


def smoothed(losses: Sequence[float]) -> list[float]:
    reach = max(1, round(len(losses) * SMOOTHED_SHARE))
    runs = (losses[max(0, at - reach) : at + reach + 1] for at in range(len(losses)))
    return [sum(run) / len(run) for run in runs]


class LossChart(Chart):
    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("The loss, step by step")
        self.setMinimumHeight(150)
        self.losses: list[float] = []
        self._step, self._stops = 0, [1]

    def show_progress(self, course: TrainingProgress, stops: list[int]) -> None:
        self.losses = [each for each in course.losses if math.isfinite(each) and each >= 0]
        self._step, self._stops = min(course.step, stops[-1]), stops
        self.update()

    def draw(self, painter: QPainter) -> None:
        area, smooth = self.area, smoothed(self.losses)
        draw_label(painter, QPointF(12, 14), "— Loss, smoothed", Align.AlignLeft, theme.ACCENT)
        advice = "It is noisy, so judge by the samples"
        draw_label(painter, QPointF(area.right(), 14), advice, Align.AlignRight)
        top = max(smooth, default=0) * 1.5 or 1
        unit = 10.0 ** math.floor(math.log10(top))
        top = math.ceil(top / unit) * unit
        for share in (0, 0.5, 1):
            text = f"{share * top:.3g}" if smooth else ""
            self.draw_gridline(painter, area.bottom() - share * area.height(), text)
        for stop in self._stops[:: -math.ceil(len(self._stops) / 8)]:
            x = area.left() + area.width() * stop / self._stops[-1]
            painter.setPen(QPen(QColor(theme.RAISED), 1, Qt.PenStyle.DashLine))
            painter.drawLine(QPointF(x, area.top()), QPointF(x, area.bottom()))
            side = Align.AlignRight if stop == self._stops[-1] else Align.AlignHCenter
            draw_label(painter, QPointF(x, area.bottom() + 14), f"{stop:,}", side)
        (faint := QColor(theme.MUTED)).setAlphaF(0.35)
        width = area.width() * self._step / self._stops[-1] / max(1, len(smooth) - 1)
        for pen, line in ((QPen(faint, 1), self.losses), (QPen(QColor(theme.ACCENT), 2), smooth)):
            places = (
                QPointF(at * width, -min(1, it / top) * area.height()) for at, it in enumerate(line)
            )
            painter.setPen(pen)
            painter.drawPolyline([area.bottomLeft() + place for place in places])
