"""The large picture, with what it is and how far it has come."""

from PySide6.QtCore import QRectF, QSizeF, Qt, QUrl, Signal
from PySide6.QtGui import QColor, QDesktopServices, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QStackedWidget, QWidget

from longbrush.state.workspace import Workspace
from longbrush.ui import theme
from longbrush.ui.notices import Notices
from longbrush.ui.widgets import STRETCH, Meter, OneLine, button, column, frame, label, row, styled
from longbrush_agent.contract.recipe import Recipe

MAX_ENLARGEMENT = 8


class PictureView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._image: QImage | None = None
        self._size = QSizeF(1, 1)
        self._scaled = QImage()

    def show_image(self, image: QImage | None, size: tuple[int, int]) -> None:
        """With no image, a placeholder of that shape."""
        self._image, self._size, self._scaled = image, QSizeF(*size), QImage()
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        keep = Qt.AspectRatioMode.KeepAspectRatio
        room = QSizeF(self.size()).boundedTo(self._size * MAX_ENLARGEMENT)
        place = QRectF()
        place.setSize(self._size.scaled(room, keep))
        place.moveCenter(QRectF(self.rect()).center())
        with QPainter(self) as painter:
            if self._image is None or self._image.isNull():
                painter.fillRect(place, QColor(theme.PANEL))
                if self._image is not None:
                    painter.setPen(QColor(theme.MUTED))
                    text = "This picture's file has been moved or deleted."
                    painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, text)
                return
            # QPainter's own scaling skips pixels when it shrinks a picture by more than half.
            pixels = (place.size() * self.devicePixelRatioF()).toSize()
            if self._scaled.size() != pixels:
                exact, smooth = (
                    Qt.AspectRatioMode.IgnoreAspectRatio,
                    Qt.TransformationMode.SmoothTransformation,
                )
                self._scaled = self._image.scaled(pixels, exact, smooth)
            painter.drawImage(place.toRect(), self._scaled)


class Canvas(QFrame):
    example_wanted = Signal()
    reuse_wanted = Signal(Recipe)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        styled(self, "well")
        self._easel, self._jobs = workspace.easel, workspace.jobs
        self.notices = Notices()
        self.view = PictureView()
        self.title, self.details = OneLine(), OneLine("muted")
        self._meter = Meter()
        policy = self._meter.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self._meter.setSizePolicy(policy)
        self._follow = button("Follow the queue", self._easel.follow)
        self.reuse = button("Reuse settings", self._reuse)
        self._reveal = button("Open folder", self._open_folder)
        caption = row(
            column(self.title, self.details, gap=1), self._follow, self.reuse, self._reveal
        )
        picture = column(self.view, self._meter, caption, gap=3)
        picture.setStretch(0, 1)
        self._pages = QStackedWidget()
        self._pages.addWidget(self._welcome())
        self._pages.addWidget(frame(picture))
        whole = column(self.notices, self._pages, gap=3, margin=4)
        whole.setStretch(1, 1)
        self.setLayout(whole)
        self._easel.changed.connect(self._show_picture)
        self._jobs.changed.connect(self._show_caption)

    def _welcome(self) -> QWidget:
        lines = [
            label("Your pictures appear here", "title"),
            label("The practice model needs no download and no GPU.", "muted"),
        ]
        for line in lines:
            line.setAlignment(Qt.AlignmentFlag.AlignCenter)
        start = row(STRETCH, button("Draw a first picture", self.example_wanted.emit), STRETCH)
        return frame(column(STRETCH, *lines, start, STRETCH, gap=3))

    def _show_picture(self) -> None:
        easel = self._easel
        recipe = easel.picture.recipe if easel.picture else None
        size = (recipe.width, recipe.height) if recipe else easel.size
        self._pages.setCurrentIndex(0 if size is None else 1)
        if size:
            self.view.show_image(easel.image, size)
        self._show_caption()

    def _show_caption(self) -> None:
        picture, work = self._easel.picture, self._jobs.foremost()
        if picture:
            self.title.setText(picture.recipe.prompt or "(no prompt)")
            self.details.setText(_describe(picture.recipe))
        elif work:
            self.title.setText(work.title)
            self.details.setText(work.stage)
        elif self._jobs.preparing:
            self.title.setText(self._jobs.preparing[0].prompt)
            self.details.setText(self._jobs.preparing_stage)
        self._meter.setVisible(work is not None)
        self._meter.set_share(work.share if work else 0)
        self._follow.setVisible(work is not None and not self._easel.following)
        for action in (self.reuse, self._reveal):
            action.setVisible(picture is not None)

    def _reuse(self) -> None:
        if self._easel.picture:
            self.reuse_wanted.emit(self._easel.picture.recipe)

    def _open_folder(self) -> None:
        if self._easel.picture:
            QDesktopServices.openUrl(QUrl.fromLocalFile(self._easel.picture.path.parent))


def _describe(recipe: Recipe) -> str:
    parts = (
        f"Seed {recipe.seed}",
        f"{recipe.width}×{recipe.height}",
        f"{recipe.steps} steps",
        f"CFG {recipe.cfg:g}",
        recipe.sampler,
        recipe.model.name,
    )
    return " · ".join(parts)
