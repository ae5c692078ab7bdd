"""A warning about money, in the heaviest type that the window has."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QWidget

from longbrush.ui.layouts import column, row
from longbrush.ui.widgets import icon_label, label, show_text, styled


class MoneyAlarm(QFrame):
    """A framed warning: a bold `heading`, its `text`, and any buttons. Hidden without text.

    With `is_wide`, the heading is beside the text and not above it."""

    def __init__(self, *buttons: QWidget, is_wide: bool = False) -> None:
        super().__init__()
        styled(self, "alarm")
        self.heading, self.text = label(kind="costly"), label(wrap=True)
        mark, lines = icon_label("failed"), (self.heading, self.text)
        words = row(*lines, gap=3, grow=1) if is_wide else column(*lines, gap=0)
        margin = (3, 1, 1, 1) if is_wide else (3, 2, 2, 2)
        self.setLayout(line := row(mark, words, *buttons, gap=3, margin=margin, grow=1))
        if not is_wide:
            line.setAlignment(mark, Qt.AlignmentFlag.AlignTop)

    def show_warning(self, heading: str, text: str) -> None:
        show_text(self.heading, heading)
        self.text.setText(text)
        self.setVisible(bool(text))
