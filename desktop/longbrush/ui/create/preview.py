"""The Create room's large picture, with its caption, progress and actions."""

from PySide6.QtCore import QPoint, QRect, Qt, Signal
from PySide6.QtWidgets import QFrame, QPushButton, QStackedWidget

from longbrush.core.library.pictures.images import Picture
from longbrush.core.recipes.finishing import FinishMode
from longbrush.state.workspace import Workspace
from longbrush.ui.create.drops import DropZone
from longbrush.ui.create.finish_modes import FINISH_MODES
from longbrush.ui.create.picture import PictureView
from longbrush.ui.layouts import STRETCH, column, frame, row
from longbrush.ui.notices import NoticeStack
from longbrush.ui.start.screen import FirstSteps
from longbrush.ui.widgets import (
    ElidedLabel,
    ProgressBar,
    button,
    icon_button,
    open_folder,
    retain_size_when_hidden,
    styled,
)
from longbrush_agent.contract.recipe import Recipe


class PreviewPanel(QFrame):
    example_wanted = Signal()
    reuse_wanted = Signal(Recipe)
    finish_wanted = Signal(FinishMode)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        styled(self, "well")
        self._preview, self._jobs = workspace.preview, workspace.jobs
        self._signals = workspace.signals
        self.notices = NoticeStack()
        self.view = PictureView()
        self.title, self.details = ElidedLabel(), ElidedLabel("muted")
        self._meter = retain_size_when_hidden(ProgressBar())
        self._follow = button("Follow the queue", self._preview.follow)
        self.reuse = button("Reuse", self._reuse)
        self.reuse.setToolTip("Put its prompt and settings back in the controls")
        self._reveal = icon_button("folder", "Open its folder", self._open_folder)
        self.parent_button = button("Show parent", self._preview.show_parent)
        self.sheet_button = button("Show sheet", self._preview.show_sheet)
        self.finish_buttons = {mode: self._finish_button(mode) for mode in FINISH_MODES}
        actions = row(*self.finish_buttons.values(), STRETCH, self.reuse, self._reveal, gap=1)
        self._actions = retain_size_when_hidden(frame(actions))
        links = self._follow, self.parent_button, self.sheet_button
        caption = row(column(self.title, self.details, gap=1), *links)
        picture = column(self.view, self._meter, caption, self._actions, gap=3, grow=0)
        self._pages = QStackedWidget()
        self.first_steps = FirstSteps(workspace)
        self.first_steps.example_wanted.connect(self.example_wanted)
        self.first_steps.recalled_changed.connect(self._show_picture)
        self._pages.addWidget(self.first_steps)
        self._pages.addWidget(frame(picture))
        self.setLayout(column(self._pages, margin=4))
        self._preview.changed.connect(self._show_picture)
        self._jobs.changed.connect(self._show_caption)
        self.view.clicked.connect(self._open_cell)
        DropZone(self, workspace)

    def _show_picture(self) -> None:
        state = self._preview
        recipe = state.picture.recipe if state.picture else None
        size = recipe.result_size if recipe else state.size
        size = state.sheet.size if state.sheet else size
        pointer = Qt.CursorShape.PointingHandCursor if state.sheet else Qt.CursorShape.ArrowCursor
        self.view.setCursor(pointer)
        self._pages.setCurrentIndex(0 if size is None or self.first_steps.is_recalled else 1)
        if size:
            self.view.show_image(state.image, size)
        self._show_caption()

    def _show_caption(self) -> None:
        picture, work = self._preview.picture, self._jobs.current_job()
        if picture:
            self.title.setText(picture.recipe.prompt or "(no prompt)")
            self.details.setText(_describe(picture))
        elif sheet := self._preview.sheet:
            self.title.setText(f"Grid: {sheet.title}")
            self.details.setText(" ".join([*sheet.warnings, "Click a cell to open its picture."]))
        elif work:
            self.title.setText(work.title)
            self.details.setText(work.stage)
        elif self._jobs.preparing:
            self.title.setText(self._jobs.preparing[0].prompt)
            self.details.setText(self._jobs.preparing_stage)
        self._meter.setVisible(work is not None)
        self._meter.set_fraction(work.share if work else 0)
        self._follow.setVisible(work is not None and not self._preview.following)
        self._actions.setVisible(bool(picture or self._preview.sheet))
        for each in (*self.finish_buttons.values(), self.reuse):
            each.setVisible(picture is not None)
        self.sheet_button.setVisible(picture is not None and self._preview.is_grid_cell)
        self.parent_button.setVisible(picture is not None and picture.parent is not None)

    def _finish_button(self, mode: FinishMode) -> QPushButton:
        made = button(FINISH_MODES[mode].name, lambda: self._finish(mode))
        made.setToolTip(FINISH_MODES[mode].meaning)
        return made

    def _finish(self, mode: FinishMode) -> None:
        if picture := self._preview.picture:
            self.finish_wanted.emit(mode)
            self._signals.edit_picture.emit(picture.path, mode)

    def _reuse(self) -> None:
        if self._preview.picture:
            self.reuse_wanted.emit(self._preview.picture.recipe)

    def _open_folder(self) -> None:
        if shown := self._preview.picture or self._preview.sheet:
            open_folder(shown.path.parent)

    def _open_cell(self, point: QPoint) -> None:
        for box, picture in self._preview.sheet.cells if self._preview.sheet else ():
            if QRect(*box).contains(point):
                self._preview.pick(picture)


def _describe(picture: Picture) -> str:
    recipe = picture.recipe
    parts = (
        *(f"{x.name} {x.weight:g}: {x.layers} of {x.layers_in_file} layers" for x in picture.loras),
        f"Seed {recipe.seed}",
        "{}×{}".format(*recipe.result_size),
        f"{recipe.steps} steps",
        f"CFG {recipe.cfg:g}",
        recipe.sampler,
        recipe.model.name,
    )
    return " · ".join(parts)
