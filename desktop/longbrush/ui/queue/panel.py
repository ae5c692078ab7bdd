"""The queue: each unfinished job, its stage, and a way to stop it or try it again."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.state.jobs import JobsState, JobView
from longbrush.ui.hosts.wording import host_title
from longbrush.ui.layouts import STRETCH, column, row, scroll_area
from longbrush.ui.theme import icon
from longbrush.ui.widgets import ElidedLabel, ProgressBar, icon_button, label, show_text

MAX_ROWS = 30


class JobRow(QWidget):
    def __init__(
        self, jobs: JobsState, view: JobView, show_run: Callable[[StoredJob], object]
    ) -> None:
        super().__init__()
        self._jobs, self._view, self._is_filled = jobs, view, False
        self._title = ElidedLabel()
        self.stage = ElidedLabel("muted")
        self._place = ElidedLabel("muted")
        self.problem = label(wrap=True)
        self._meter = ProgressBar()
        self.retry = icon_button(
            "retry", "Draw what is missing", lambda: jobs.retry(self._view.job)
        )
        self.close_button = icon_button("close", "Cancel", self._close)
        self.pause = icon_button("pause", "Pause", self._pause)
        self.details = icon_button("chart", "Its figures", lambda: show_run(self._view.job))
        head = row(self._title, self.details, self.pause, self.retry, self.close_button, gap=0)
        self.setLayout(column(head, self._meter, self.stage, self._place, self.problem, gap=1))

    def show_view(self, view: JobView) -> None:
        if self._is_filled and view is self._view:
            return
        self._view, job, self._is_filled = view, view.job, True
        self._title.setText(view.title)
        self.stage.setText(view.stage)
        count = f"{job.collected:,} of {job.total:,} · " if job.total else ""
        count = "" if job.job.training else count
        self._place.setText(count + host_title(job.host))
        self._meter.set_fraction(view.share)
        self._meter.setVisible(job.state.is_open)
        kind = "failure" if job.state == JobState.FAILED else "muted"
        show_text(self.problem, str(view.problem or ""), kind)
        # Lanes are launched again from their own view, where the user agrees to the price.
        can_retry = job.state in (JobState.FAILED, JobState.CANCELLED) and not job.is_fleet
        self.retry.setVisible(can_retry and not job.has_diverged)
        self.details.setVisible(job.job.is_long)
        can_pause = job.state == JobState.ACTIVE and not job.is_fleet
        self.pause.setVisible(can_pause and (job.job.is_long or job.paused))
        self.pause.setIcon(icon("resume" if job.paused else "pause"))
        for control, meaning in (
            (self.pause, "Resume" if job.paused else "Pause"),
            (self.close_button, "Cancel" if job.state.is_open else "Dismiss"),
        ):
            control.setToolTip(meaning)
            control.setAccessibleName(meaning)

    def _pause(self) -> None:
        self._jobs.pause(self._view.job, not self._view.job.paused)

    def _close(self) -> None:
        job = self._view.job
        (self._jobs.cancel if job.state.is_open else self._jobs.dismiss)(job)


class QueuePanel(QWidget):
    def __init__(self, jobs: JobsState, show_run: Callable[[StoredJob], object]) -> None:
        super().__init__()
        self._jobs, self._show_run = jobs, show_run
        self.rows: dict[str, JobRow] = {}
        self._list = column(gap=3)
        self._note = label(kind="muted", wrap=True)
        content = column(self._list, self._note, STRETCH, margin=(0, 0, 2, 2))
        whole = column(label("Queue", "heading"), scroll_area(content), gap=1, margin=(4, 3, 1, 0))
        self.setLayout(whole)
        jobs.changed.connect(self._show)
        self._show()

    def _show(self) -> None:
        views = self._jobs.views()
        open_first = sorted(views, key=lambda view: not view.job.state.is_open)
        shown = {view.job.id: view for view in open_first[:MAX_ROWS]}
        for job_id in self.rows.keys() - shown.keys():
            gone = self.rows.pop(job_id)
            self._list.removeWidget(gone)
            gone.hide()
            gone.deleteLater()
        for position, (job_id, view) in enumerate(shown.items()):
            if job_id not in self.rows:
                self.rows[job_id] = JobRow(self._jobs, view, self._show_run)
            if self._list.indexOf(self.rows[job_id]) != position:
                self._list.removeWidget(self.rows[job_id])
                self._list.insertWidget(position, self.rows[job_id])
            self.rows[job_id].show_view(view)
        hidden = len(views) - len(shown)
        idle = "Nothing is waiting. Jobs go on when you close the window."
        self._note.setText(f"And {hidden:,} more." if hidden else idle)
        self._note.setVisible(bool(hidden) or not views)
