"""One numbered step of the first screen."""

from PySide6.QtWidgets import QFrame, QPushButton, QWidget

from longbrush.ui.layouts import column, row
from longbrush.ui.start.progress import StepMark, StepProgress
from longbrush.ui.theme import icon
from longbrush.ui.widgets import ElidedLabel, icon_label, label, styled

_SPOKEN = {StepMark.WAITING: "to do", StepMark.WORKING: "under way", StepMark.DONE: "done"}


class StepCard(QFrame):
    """A line with a mark, a title, a summary and a button, above a `body` that can be hidden."""

    def __init__(self, title: str, action: QPushButton, body: QWidget | None = None) -> None:
        super().__init__()
        styled(self, "card")
        self.action, self.progress = action, StepProgress()
        self._title, self._mark = label(title, "heading"), icon_label(StepMark.WAITING)
        self.summary = ElidedLabel("muted")
        head = row(self._mark, self._title, self.summary, action, gap=3)
        head.addStrut(action.sizeHint().height())
        self.setLayout(column(head, *filter(None, [body]), margin=(3, 2, 3, 2)))

    def show_progress(self, progress: StepProgress) -> None:
        self.progress = progress
        self._mark.setPixmap(icon(progress.mark).pixmap(16))
        self.summary.setText(progress.summary)
        self.setAccessibleName(f"{self._title.text()}: {_SPOKEN[progress.mark]}")
