"""A warning about money, in the heaviest type that the window has."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QWidget

from longbrush.ui.layouts import column, row
from longbrush.ui.widgets import icon_label, label, show_text, styled


class MoneyAlarm(QFrame):
    """A framed warning: a bold `heading`, its `text`, and any buttons. Hidden without text."""

    def __init__(self, *buttons: QWidget) -> None:
        super().__init__()
        styled(self, "alarm")
        self.heading, self.text = label(kind="costly"), label(wrap=True)
        mark, words = icon_label("failed"), column(self.heading, self.text, gap=0)
        self.setLayout(line := row(mark, words, *buttons, gap=3, margin=(3, 2, 2, 2), grow=1))
        line.setAlignment(mark, Qt.AlignmentFlag.AlignTop)

    def show_warning(self, heading: str, text: str) -> None:
        show_text(self.heading, heading)
        self.text.setText(text)
        self.setVisible(bool(text))
