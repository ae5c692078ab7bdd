"""The pictures that the canvas's jobs have drawn, to step through, accept or discard.

Each is a gallery picture from the moment that it arrives, so none can be lost here.
"""

from typing import NamedTuple

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

from longbrush.core.library.gallery.gallery import Gallery
from longbrush.core.library.library import Library
from longbrush.core.library.pictures.images import Picture
from longbrush.state.background import TaskQueue
from longbrush.state.canvas.canvas import CanvasState
from longbrush.state.canvas.document import CanvasJob
from longbrush.state.canvas.layers import Mipmaps
from longbrush.state.jobs import JobView
from longbrush.state.preview import read_preview
from longbrush.state.workspace import Workspace
from longbrush_agent.contract.protocol import Progress


class CanvasCandidate(NamedTuple):
    picture: Picture
    job: CanvasJob


class CandidatesState(QObject):
    """`current` is None while the canvas's own picture is on show. `shown` is the candidate whose
    pixels are ready, and `preview` the unfinished picture of the job that the user waits for."""

    changed = Signal()

    def __init__(self, workspace: Workspace, library: Library, canvas: CanvasState) -> None:
        super().__init__()
        self._workspace, self._library, self._canvas = workspace, library, canvas
        self._jobs: list[CanvasJob] = []
        self._awaited: CanvasJob | None = None  # its first picture is shown when it arrives
        self.all: list[CanvasCandidate] = []
        self.current: CanvasCandidate | None = None
        self.shown: tuple[CanvasCandidate, Mipmaps] | None = None
        self.preview: tuple[CanvasJob, QImage] | None = None
        canvas.changed.connect(self._follow_canvas)
        canvas.edited.connect(self.show_original)
        canvas.submitted.connect(self._await_newest)
        workspace.history.arrived.connect(self._read)
        workspace.history.replaced.connect(self._read)
        workspace.jobs.previewed.connect(self._decode_preview)
        workspace.jobs.changed.connect(self._follow_jobs)

    @property
    def position(self) -> int:
        """The number of the current candidate, from 1, or 0 for the canvas's own picture."""
        return self.all.index(self.current) + 1 if self.current else 0

    def open_jobs(self) -> list[JobView]:
        ids = {job.id for job in self._jobs}
        views = self._workspace.jobs.views() if ids else []
        return [view for view in views if view.job.id in ids and view.job.state.is_open]

    def step(self, by: int) -> None:
        self.show([None, *self.all][(self.position + by) % (len(self.all) + 1)])

    def show_original(self) -> None:
        if self.current or self._awaited:
            self.show(None)

    def show(self, candidate: CanvasCandidate | None) -> None:
        def read() -> Mipmaps | None:
            return (
                Mipmaps(candidate.picture.path) if candidate and self.current == candidate else None
            )

        def done(pixels: Mipmaps | None) -> None:
            if candidate and pixels and self.current == candidate:
                self.shown, self.preview = (candidate, pixels), None
                self.changed.emit()

        self.current, self._awaited = candidate, None
        if candidate:
            self._workspace.background.run(TaskQueue.PICTURES, read, done)
        else:
            self.shown = self.preview = None
        self.changed.emit()

    def accept(self) -> None:
        """Make the current candidate the canvas's picture. The others stay in the gallery."""
        if (current := self.current) and not self._canvas.is_busy:
            self._cancel_open_jobs()
            pixels = self.shown[1] if self.shown and self.shown[0] == current else None
            self._canvas.replace_picture(current.picture.path, keep_layers=False, shown=pixels)

    def discard(self) -> None:
        if current := self.current:
            at = self.position - 1
            self.all.remove(current)
            self.show(self.all[min(at, len(self.all) - 1)] if self.all else None)
            self._move_to_trash([current])

    def discard_all(self) -> None:
        self._cancel_open_jobs()
        self._move_to_trash(self.all)
        self._canvas.forget_jobs({job.id for job in self._jobs})

    def _cancel_open_jobs(self) -> None:
        for view in self.open_jobs():
            self._workspace.jobs.cancel(view.job)

    def _move_to_trash(self, candidates: list[CanvasCandidate]) -> None:
        trash = Gallery(self._library.database, self._workspace.home).trash
        ids = [each.picture.id for each in candidates]
        self._workspace.background.run(
            TaskQueue.LIBRARY,
            lambda: trash.delete(ids),
            lambda _: self._workspace.jobs.stale.emit(),
        )

    def _follow_canvas(self) -> None:
        if (jobs := self._canvas.jobs) != self._jobs:
            self._jobs = jobs
            self._set_all([each for each in self.all if each.job in jobs])
            self._read()

    def _await_newest(self) -> None:
        if self._jobs:
            self.show(None)
            self._awaited = self._jobs[-1]

    def _follow_jobs(self) -> None:
        if self.preview and self._awaited and not self.open_jobs():
            self.preview = None
        if self._jobs:
            self.changed.emit()

    def _read(self) -> None:
        def read() -> list[CanvasCandidate]:
            of_job = self._library.images.of_job
            return [CanvasCandidate(it, job) for job in jobs for it in of_job(job.id)]

        def done(found: list[CanvasCandidate]) -> None:
            if jobs == self._jobs:
                self._set_all(found)

        if jobs := self._jobs:
            self._workspace.background.run(TaskQueue.LIBRARY, read, done)

    def _set_all(self, candidates: list[CanvasCandidate]) -> None:
        self.all = candidates
        if first := next((each for each in candidates if each.job == self._awaited), None):
            self.show(first)
        elif self.current and self.current not in candidates:
            same = (it for it in candidates if it.picture.id == self.current.picture.id)
            self.show(next(same, None))
        elif self._awaited and self._awaited not in self._jobs:
            self.show(None)
        self.changed.emit()

    def _decode_preview(self, progress: Progress) -> None:
        def done(image: QImage) -> None:
            if job and self._awaited == job and not image.isNull():
                self.preview = job, image
                self.changed.emit()

        job, views = self._awaited, self.open_jobs()
        view = next((each for each in views if each.job.id == progress.job), None)
        source = view.job.job.plan.recipe.source if view else None
        # An upscale's preview is of one tile, and does not say which.
        if job and job.id == progress.job and not (source and source.mode == "tiles"):
            self._workspace.background.run(
                TaskQueue.PICTURES, lambda: read_preview(progress.preview), done
            )
