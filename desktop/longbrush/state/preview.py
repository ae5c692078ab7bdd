"""What the large view shows: the work in progress, or a picture that the user has picked."""

import time
from functools import partial

from PySide6.QtCore import QBuffer, QByteArray, QObject, Signal
from PySide6.QtGui import QImage, QImageReader

from longbrush.core.library.pictures.images import Images, Picture
from longbrush.core.recipes.contact_sheet import ContactSheet, make_sheet
from longbrush.state.background import Background, TaskQueue
from longbrush.state.history import HistoryModel
from longbrush.state.image_cache import read_image
from longbrush.state.jobs import JobsState
from longbrush_agent.contract.protocol import Progress

HOLD_RESULT_S = 1.0  # a finished picture stays this long before the next one's previews replace it
MAX_PREVIEW_PX = 2048
MAX_SHOWN_PX = 3072  # a print is shown scaled down


class PreviewState(QObject):
    """The content of the Create tab's large view.

    With `size` set, a job is in progress and `image` is its preview, or None. With `sheet` set,
    `image` is a grid's contact sheet. `is_grid_cell` says that `picture` belongs to a grid.
    """

    changed = Signal()

    def __init__(self, background: Background, jobs: JobsState, history: HistoryModel) -> None:
        super().__init__()
        self._background = background
        self._jobs = jobs
        self._history = history
        self._loading: Picture | None = None
        self._hold_until = 0.0
        self.index: Images | None = None
        self.following = True
        self.picture: Picture | None = None
        self.is_grid_cell = False
        self.sheet: ContactSheet | None = None
        self.image: QImage | None = None
        self.size: tuple[int, int] | None = None
        jobs.submitted.connect(self._on_submitted)
        jobs.changed.connect(self._on_jobs_changed)
        jobs.previewed.connect(self._decode_preview)
        jobs.ended.connect(self._make_sheet)
        history.arrived.connect(self._on_picture_arrived)
        history.replaced.connect(self._check_picture)

    def pick(self, picture: Picture) -> None:
        self.following = False
        self._load(picture)

    def show_parent(self) -> None:
        def found(parent: Picture | None) -> None:
            if parent:
                self.pick(parent)

        if (index := self.index) and (picture := self.picture):
            self._background.run(TaskQueue.LIBRARY, lambda: index.get(picture.parent), found)

    def show_sheet(self) -> None:
        if self.picture:
            self.following = False
            self._make_sheet(self.picture.job, asked=True)

    def follow(self) -> None:
        self.following = True
        if self._history.newest:
            self._load(self._history.newest)

    def _on_submitted(self) -> None:
        self.following = True
        if self.size is None or self._jobs.current_job() is None:
            self._loading, self._hold_until = None, 0
            self._show(None, None, self._jobs.preparing[-1].size or (1, 1))

    def _on_jobs_changed(self) -> None:
        """Return to the newest picture if the work ended without a result."""
        if self.size and not self._jobs.preparing and self._jobs.current_job() is None:
            if self._history.newest is None:
                self._show(None, None, None)
            elif self._loading is None:
                self._load(self._history.newest)

    def _on_picture_arrived(self, picture: Picture) -> None:
        if self.following:
            self._load(picture)

    def _check_picture(self) -> None:
        """Reload the picture on show, which may have been deleted or moved."""

        def found(now: Picture | None) -> None:
            if self.picture is picture and now != picture:
                if instead := now or self._history.newest:
                    self._load(instead)
                else:
                    self._show(None, None, None)

        if (index := self.index) and (picture := self.picture):
            self._background.run(TaskQueue.LIBRARY, lambda: index.get(picture.id), found)
        elif self._history.newest and self.image is None and self.size is None:
            self._load(self._history.newest)

    def _load(self, picture: Picture) -> None:
        def read() -> tuple[QImage, bool] | None:
            if self._loading is not picture or not (library := self._jobs.library):
                return None
            return read_image(picture.path, MAX_SHOWN_PX), library.jobs.is_grid(picture.job)

        def loaded(found: tuple[QImage, bool] | None) -> None:
            if found and self._loading is picture:
                self._loading, self._hold_until = None, time.monotonic() + HOLD_RESULT_S
                self.is_grid_cell = found[1]
                self._show(picture, found[0], None)

        self._loading = picture
        self._background.run(TaskQueue.PICTURES, read, loaded)

    def _make_sheet(self, job_id: str, asked: bool = False) -> None:
        """Write a grid job's contact sheet, and show it unless the user has moved on."""

        def make() -> tuple[ContactSheet, QImage] | None:
            if not (library := self._jobs.library) or not library.jobs.is_grid(job_id):
                return None
            sheet = make_sheet(library, library.jobs.find(job_id))
            return sheet, read_image(sheet.path, MAX_SHOWN_PX)

        def made(found: tuple[ContactSheet, QImage] | None) -> None:
            still_wanted = self.picture is shown if asked else self.following
            if found and still_wanted:
                self._loading, self._hold_until = None, time.monotonic() + HOLD_RESULT_S
                self._show(None, found[1], None, found[0])

        shown = self.picture
        self._background.run(TaskQueue.OWN_THREAD, make, made)

    def _takes_preview(self, job_id: str) -> bool:
        foremost = self._jobs.current_job()
        free = self.following and self._loading is None and time.monotonic() >= self._hold_until
        return free and foremost is not None and foremost.job.id == job_id

    def _decode_preview(self, progress: Progress) -> None:
        def decoded(image: QImage) -> None:
            job = self._jobs.current_job()
            if job and self._takes_preview(progress.job) and not image.isNull():
                recipe = job.job.job.plan.recipe
                self._show(None, image, recipe.result_size)

        if self._takes_preview(progress.job):
            work = partial(_read_preview, progress.preview)
            self._background.run(TaskQueue.PICTURES, work, decoded)

    def _show(
        self,
        picture: Picture | None,
        image: QImage | None,
        size: tuple[int, int] | None,
        sheet: ContactSheet | None = None,
    ) -> None:
        self.picture, self.image, self.size, self.sheet = picture, image, size, sheet
        self.changed.emit()


def _read_preview(jpeg: bytes) -> QImage:
    """Decode a preview, refusing all but a small JPEG, since the host is not trusted."""
    buffer = QBuffer()
    buffer.setData(QByteArray(jpeg))
    reader = QImageReader(buffer, b"jpeg")
    reader.setAutoDetectImageFormat(False)
    size = reader.size()
    return reader.read() if max(size.width(), size.height()) <= MAX_PREVIEW_PX else QImage()
