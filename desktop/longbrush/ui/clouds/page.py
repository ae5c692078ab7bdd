"""The base class of the wizard's pages."""

from PySide6.QtWidgets import QFrame, QPushButton

from longbrush.ui.layouts import STRETCH, LayoutItem, column, row
from longbrush.ui.widgets import label, show_text
from longbrush_agent.contract.errors import LongbrushError


class WizardPage(QFrame):
    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = label(title, "title")
        self.status = label(kind="failure", wrap=True)
        self.status.hide()

    def lay_out(
        self, *body: LayoutItem, back: QPushButton | None, buttons: list[QPushButton]
    ) -> None:
        foot = row(*filter(None, [back]), STRETCH, *buttons)
        self.setLayout(column(self.title, *body, self.status, foot, gap=4, margin=5))

    def show_status(self, trouble: LongbrushError | str, kind: str = "failure") -> None:
        show_text(self.status, str(trouble), kind)
