"""The base class of the wizard's pages."""

from PySide6.QtWidgets import QFrame, QPushButton

from longbrush.ui.widgets import STRETCH, Item, column, label, row, styled
from longbrush_agent.contract.errors import LongbrushError


class Page(QFrame):
    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = label(title, "title")
        self.trouble = label(kind="failure", wrap=True)
        self.trouble.hide()

    def lay_out(self, *body: Item, back: QPushButton | None, buttons: list[QPushButton]) -> None:
        foot = row(*filter(None, [back]), STRETCH, *buttons)
        self.setLayout(column(self.title, *body, self.trouble, foot, gap=4, margin=5))

    def say(self, trouble: LongbrushError | str, kind: str = "failure") -> None:
        styled(self.trouble, kind).setText(str(trouble))
        self.trouble.setVisible(bool(str(trouble)))
