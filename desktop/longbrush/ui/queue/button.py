"""The top bar's queue button, which shows the count and progress and opens the queue anywhere."""

from collections.abc import Callable

from PySide6.QtCore import QPoint, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QPushButton

from longbrush.core.jobs.wording import describe_work
from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.state.jobs import JobsState
from longbrush.ui import theme
from longbrush.ui.layouts import column
from longbrush.ui.queue.machines import MachineAdvice
from longbrush.ui.queue.panel import QueuePanel
from longbrush.ui.theme import STEP, icon
from longbrush.ui.widgets import styled

BUTTON_PX, POPUP_PX = 116, 400


class QueueButton(QPushButton):
    def __init__(
        self, jobs: JobsState, show_run: Callable[[StoredJob], object], advice: MachineAdvice
    ) -> None:
        super().__init__(autoDefault=False)
        self._jobs, self._show_run, self._advice = jobs, show_run, advice
        self.share: float | None = None  # of the job that is being drawn
        self._symbol = self._busy_id = ""
        self._shown: tuple[int, int] | None = None
        self.panel: QueuePanel | None = None
        self._popup: QFrame | None = None
        self.setMinimumWidth(BUTTON_PX)
        self.clicked.connect(self.open)
        jobs.changed.connect(self._show_progress)
        advice.changed.connect(self._show)
        self._show()

    def open(self) -> None:
        if self._popup is None:
            self._popup = styled(QFrame(self, Qt.WindowType.Popup), "popup")
            self._popup.setAttribute(Qt.WidgetAttribute.WA_NoMouseReplay)  # or a click reopens it
            self.panel = QueuePanel(self._jobs, self._leave_for_run, self._advice)
            self.panel.label_buttons()
            self.panel.laid_out.connect(self._fit, Qt.ConnectionType.QueuedConnection)
            self._popup.setLayout(column(self.panel))
        self._fit()
        self._popup.show()
        self._fit()
        rows, views = self.panel.rows if self.panel else {}, self._jobs.in_order()
        (rows[views[0].job.id] if views else self._popup).setFocus()

    def _leave_for_run(self, job: StoredJob) -> None:
        if self._popup:
            self._popup.hide()
        self._show_run(job)

    def _fit(self) -> None:
        """Hang the popup below the button, as tall as its content but within the window."""
        if self._popup and self.panel:
            corner = self.mapToGlobal(QPoint(self.width() - POPUP_PX, self.height() + STEP))
            room = self.window().geometry().bottom() - corner.y() - 4 * STEP
            height = min(self.panel.fitting_height() + 2 * STEP, room)
            self._popup.setGeometry(corner.x(), corner.y(), POPUP_PX, height)

    def _show_progress(self) -> None:
        if self._shown != (self._jobs.revision, len(self._jobs.preparing)):
            self._show()
        elif busy := self._jobs.view(self._busy_id):
            self.share = busy.share
            self.update()

    def _show(self) -> None:
        self._shown = self._jobs.revision, len(self._jobs.preparing)
        views = self._jobs.in_order()
        active = [view for view in views if view.job.is_wanted]
        jobs = [view.job for view in active]
        busy = next((view for view in active if view.is_drawing or view.job.has_lanes), None)
        hosts = {job.host for job in jobs if job.state.is_open}
        obstacle = next(filter(None, map(self._advice.obstacle, hosts)), None)
        busy_fleet = any(job.has_lanes for job in jobs)
        if obstacle:
            symbol, state = "failed", obstacle.text
        elif jobs and not busy_fleet and all(job.paused for job in jobs):
            symbol, state = "pause", "All paused."
        elif any(view.job.state == JobState.FAILED for view in views) and not jobs:
            symbol, state = "failed", "A job has failed."
        else:
            symbol, state = "queue", ""
        count = len(jobs) + len(self._jobs.preparing)
        self.setText(f" Queue · {count:,}" if count else " Queue")  # clear of the icon
        if symbol != self._symbol:
            self._symbol = symbol
            self.setIcon(icon(symbol))
        work = f"{describe_work(jobs)}." if jobs else "Nothing is waiting."
        self.setAccessibleName(f"Queue: {work} {state}".strip())
        self.setToolTip(f"{work} {state}".strip() + " (Ctrl+J)")
        self._busy_id, self.share = (busy.job.id, busy.share) if busy else ("", None)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if self.share is not None:
            bar = QRectF(STEP, self.height() - 4, self.width() - 2 * STEP, 2)
            with QPainter(self) as painter:
                painter.fillRect(bar, QColor(theme.DISABLED))
                bar.setWidth(max(2, bar.width() * self.share))
                painter.fillRect(bar, QColor(theme.ACCENT))
