"""The Canvas tab: its tools, its view, its candidates and its options."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QStackedWidget, QWidget

from longbrush.core.library.library import Library
from longbrush.core.library.metadata.formats import PICTURE_FILTER
from longbrush.core.recipes.finishing import FinishMode
from longbrush.core.recipes.request import Request
from longbrush.state.canvas.candidates import CandidatesState
from longbrush.state.canvas.canvas import CanvasState
from longbrush.state.workspace import Workspace
from longbrush.ui.canvas.candidate_bar import CandidateBar
from longbrush.ui.canvas.opening import PictureOpener
from longbrush.ui.canvas.options import CanvasOptionsBar
from longbrush.ui.canvas.toolbar import CanvasToolbar
from longbrush.ui.canvas.view import CanvasView
from longbrush.ui.finish_modes import FINISH_MODES
from longbrush.ui.layouts import column, empty_view, frame, row
from longbrush.ui.widgets import button, label


class CanvasPanel(QStackedWidget):
    """Generate's target while it is shown with a picture."""

    def __init__(self, workspace: Workspace, library: Library) -> None:
        super().__init__()
        self._signals = workspace.signals
        self.state = canvas = CanvasState(workspace, library)
        self.candidates = candidates = CandidatesState(workspace, library, canvas)
        self.opener = PictureOpener(self, workspace, library, canvas)
        ask_for_picture = self.opener.ask_for_picture
        self.view = CanvasView(canvas, candidates)
        self.toolbar = CanvasToolbar(self, self.view, canvas)
        self.candidate_bar = CandidateBar(workspace, self.view, canvas, candidates)
        self.options = CanvasOptionsBar(workspace, canvas)
        self.open_mask = self.toolbar.add_action("Open a mask…", self._ask_for_mask)
        self.toolbar.menu.addSeparator()
        self.toolbar.add_action("Open another picture…", ask_for_picture)
        self.use_settings = self.toolbar.add_action(
            "Use the picture's settings", self._use_settings
        )
        self.edit_externally = self.toolbar.add_action("Edit in another app", self._edit_externally)
        top = row(self.toolbar, margin=(3, 0, 3, 1))
        foot = column(self.candidate_bar, self.options, margin=(4, 0, 4, 3))
        self.addWidget(_empty_page(ask_for_picture))
        self.addWidget(frame(column(top, self.view, foot, gap=0, grow=1)))
        canvas.changed.connect(self._follow_canvas)
        candidates.changed.connect(self._follow_canvas)
        self._follow_canvas()

    @property
    def action_text(self) -> str:
        mode, document = self.state.options.mode, self.state.document
        if mode == FinishMode.INPAINT and document and any(document.margins):
            return "Outpaint"
        return FINISH_MODES[mode].name

    @property
    def title(self) -> str:
        """The picture's file name, where the gallery has it, and its size."""
        source, document = self.state.source, self.state.document
        size = "{}×{}".format(*document.size) if document else ""
        if document and self.action_text == "Outpaint":
            size += ", extended to {}×{}".format(*document.margins.around(document.size))
        return f"{source[0].name} · {size}" if source else size

    def submit(self, request: Request) -> None:
        self.state.submit(request)

    def _follow_canvas(self) -> None:
        source = self.state.source
        self.setCurrentIndex(1 if self.state.document else 0)
        self.use_settings.setEnabled(bool(self.candidates.current or (source and source[1].tool)))

    def _with_file(self, act: Callable[[Path], object]) -> None:
        """Act on the file of what is on show, which may be a candidate."""
        if current := self.candidates.current:
            act(current.picture.path)
        else:
            self.state.locate(act)

    def _use_settings(self) -> None:
        self._with_file(lambda path: self._signals.reuse_settings.emit(path, "settings"))

    def _edit_externally(self) -> None:
        self._with_file(self._signals.edit_externally.emit)

    def _ask_for_mask(self) -> None:
        name, _ = QFileDialog.getOpenFileName(self, "Choose a mask", filter=PICTURE_FILTER)
        if name:
            self.state.load_mask(Path(name))


def _empty_page(ask_for_picture: Callable[[], object]) -> QWidget:
    lines = [
        label("Work on any picture", "title"),
        label("Inpaint it, extend it, paint over it or enlarge it.", "muted"),
        label("Drop or paste a picture here, or choose one in the gallery.", "muted"),
    ]
    return frame(empty_view(lines, button("Open a picture…", ask_for_picture)))
