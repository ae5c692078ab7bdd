"""The page of a training run: its progress, its loss, and its checkpoints with their samples."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QMenu, QScrollArea, QWidget

from longbrush.core.jobs.wording import duration
from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.core.library.training.checkpoints import Checkpoint, plan_of
from longbrush.core.training.runs import seconds_left
from longbrush.state.training import TrainingRunsState
from longbrush.state.workspace import Workspace
from longbrush.ui.dialogs import confirm
from longbrush.ui.hosts.wording import host_in_sentence, host_title
from longbrush.ui.layouts import STRETCH, column, frame, row
from longbrush.ui.theme import STEP
from longbrush.ui.train.loss import LossChart
from longbrush.ui.train.thumbnails import TrainThumbnails
from longbrush.ui.widgets import (
    ElidedLabel,
    ProgressBar,
    button,
    label,
    named,
    open_folder,
    show_text,
    styled,
)
from longbrush_agent.contract.training import METHODS, TrainingProgress

SAMPLE_PX, MAX_NOTES = 120, 3


class _SampleColumn(QWidget):
    def __init__(self, checkpoint: Checkpoint, thumbnails: TrainThumbnails) -> None:
        super().__init__()
        self._paths, self._thumbnails = [it.path for it in checkpoint.samples], thumbnails
        self.setAccessibleName(f"Samples at step {checkpoint.step}")
        self.setFixedSize(SAMPLE_PX, len(self._paths) * (SAMPLE_PX + STEP))
        thumbnails.ready.connect(self.update)

    def paintEvent(self, event: QPaintEvent) -> None:
        self._thumbnails.need(id(self), self._paths, SAMPLE_PX)
        with QPainter(self) as painter:
            for at, path in enumerate(self._paths):
                square = QRect(0, at * (SAMPLE_PX + STEP), SAMPLE_PX, SAMPLE_PX)
                self._thumbnails.paint(painter, square, path)


class TrainingRunPage(QWidget):
    def __init__(
        self, workspace: Workspace, runs: TrainingRunsState, thumbnails: TrainThumbnails
    ) -> None:
        super().__init__()
        self._workspace, self._runs, self._thumbnails = workspace, runs, thumbnails
        self._shown: object = None
        jobs = workspace.jobs
        self.title = ElidedLabel("title")
        self.about = ElidedLabel("muted")
        self.stage = ElidedLabel()
        self._meter, self.chart, self.notes = ProgressBar(), LossChart(), label(wrap=True)
        self.pause = button("Pause", self._on_job(lambda it: jobs.pause(it, not it.paused)))
        self.stop = button("Stop it", self._on_job(jobs.cancel))
        self.retry = button("Continue", self._on_job(jobs.retry))
        self.move_to, self.hosts = button("Continue on another machine", lambda: None), QMenu(self)
        self.move_to.setMenu(self.hosts)
        self.grid = button("Draw a grid of checkpoints", runs.draw_grid)
        self.folder = button(
            "Open the folder", lambda: open_folder(runs.checkpoints[-1].path.parent)
        )
        self.delete_earlier = button("Delete earlier ones…", self._delete_earlier, "danger")
        self.uses: list[QWidget] = []
        self._checkpoint_area = named(QScrollArea(widgetResizable=True), "Checkpoints")
        controls = self.pause, self.stop, self.retry, self.move_to
        head = column(row(self.title, *controls), self.about, gap=0)
        actions = self.delete_earlier, self.folder, self.grid
        heading = row(label("Checkpoints", "heading"), STRETCH, *actions)
        progress = column(self._meter, self.stage, self.notes)
        parts = head, progress, self.chart, heading, self._checkpoint_area
        whole = column(*parts, gap=3, margin=4, grow=2)
        whole.setStretch(4, 3)
        self.setLayout(whole)
        self.hosts.aboutToShow.connect(self.list_hosts)
        runs.changed.connect(self._show)

    def _on_job(self, act: Callable[[StoredJob], None]) -> Callable[[], None]:
        return lambda: act(self._runs.job) if self._runs.job else None

    def list_hosts(self) -> None:
        self.hosts.clear()
        for name in self._other_hosts():
            title = host_title(name).replace("&", "&&")
            self.hosts.addAction(title, partial(self._runs.move, name))

    def _other_hosts(self) -> list[str]:
        job = self._runs.job
        return [host.name for host in self._workspace.jobs.destinations(job.host)] if job else []

    def _show(self) -> None:
        if (job := self._runs.job) is None:
            return
        plan = plan_of(job)
        view = self._workspace.jobs.view_of(job)
        course = job.course or TrainingProgress()
        settings, kept = plan.settings, [it for it in self._runs.checkpoints if it.model]
        self.title.setText(plan.name)
        facts = [
            f"{METHODS[settings.method]} on {plan.recipe.model.name}",
            f"{len(plan.examples):,} pictures at {settings.resolution} pixels",
            f"learning rate {settings.lr:g}",
            f"trigger {plan.trigger}" if plan.trigger else "",
        ]
        self.about.setText(" · ".join(filter(None, facts)))
        stage = [view.stage, *_speed_texts(job, course), host_title(job.host)]
        self.stage.setText(" · ".join(filter(None, stage)))
        if target := self._workspace.jobs.moving.get(job.id):
            self.stage.setText(f"Fetching its state, to continue on {host_in_sentence(target)}")
        for each in (self.pause, self.stop, self.retry, self.move_to):
            each.setEnabled(not target)
        self._meter.set_fraction(view.share)
        self.chart.show_progress(course, settings.checkpoint_steps)
        notes = [str(view.problem)] if view.problem else job.warnings[-MAX_NOTES:]
        kind = "failure" if job.state == JobState.FAILED else "muted"
        show_text(self.notes, "\n".join(notes), kind)
        can_go_on = job.state != JobState.DONE and not job.has_diverged
        styled(self.retry, "spend" if self._workspace.hosts.is_paid(job.host) else "")
        self.pause.setText("Resume" if job.paused else "Pause")
        for control, applies in (
            (self.pause, job.state == JobState.ACTIVE),
            (self.stop, job.state == JobState.ACTIVE),
            (self.retry, can_go_on and not job.state.is_open),
            (self.move_to, can_go_on and self._other_hosts()),
            (self.delete_earlier, kept[1:]),
            (self.folder, kept),
        ):
            control.setVisible(bool(applies))
        self.grid.setEnabled(bool(kept))
        if self._shown != (shown := (job.id, [(it.step, len(it.samples)) for it in kept])):
            self._shown = shown
            self._show_checkpoints(kept, settings.checkpoint_steps[0])

    def _show_checkpoints(self, kept: list[Checkpoint], first_step: int) -> None:
        self.uses = [
            named(button("Use", partial(self._runs.use, it), "quiet"), f"Use step {it.step}")
            for it in kept
        ]
        cards = []
        for it, use in zip(kept, self.uses, strict=True):
            head = row(label(f"Step {it.step:,}"), STRETCH, use)
            cards.append(frame(column(head, _SampleColumn(it, self._thumbnails), STRETCH, gap=1)))
        text = f"The first comes at step {first_step:,}. The run continues if you close the window."
        waiting = label(text, "muted")
        waiting.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._checkpoint_area.setWidget(frame(row(*cards or [waiting], STRETCH, gap=3)))

    def _delete_earlier(self) -> None:
        consequence = "Their files will be deleted for good. The latest, and favourites, stay."
        delete = self._runs.delete_earlier_checkpoints
        confirm(self, "Delete the earlier checkpoints", consequence, delete)


def _speed_texts(job: StoredJob, course: TrainingProgress) -> list[str]:
    if not (left_s := seconds_left(job)):
        is_halted = job.paused or job.state in (JobState.FAILED, JobState.CANCELLED)
        return [f"at step {course.step:,}"] if is_halted and course.step else []
    each_s = course.step_s
    pace = f"{each_s:.1f} s a step" if each_s > 1 else f"{1 / each_s:.1f} steps a second"
    return [pace, f"about {duration(left_s)} left"]
