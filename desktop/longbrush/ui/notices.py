"""Warnings and failures, shown in place until they are dismissed."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QWidget

from longbrush.ui.layouts import column, frame, row
from longbrush.ui.widgets import icon_button, icon_label, label
from longbrush_agent.contract.errors import LongbrushError

MAX_SHOWN = 4


class NoticeStack(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._cards: dict[str, QFrame] = {}
        self._stack = column()
        self.setLayout(self._stack)
        self.hide()

    def texts(self) -> list[str]:
        return list(self._cards)

    def warn(self, text: str) -> None:
        self._add(text, "note", "card")

    def fail(self, error: LongbrushError) -> None:
        self._add(str(error), "failed", "alarm")

    def clear(self) -> None:
        for text in self.texts():
            self._remove(text)

    def _add(self, text: str, symbol: str, kind: str) -> None:
        if text in self._cards:
            return
        dismiss = icon_button("close", "Dismiss", lambda: self._remove(text))
        content = row(
            icon_label(symbol), label(text, wrap=True), dismiss, margin=(3, 1, 1, 1), grow=1
        )
        content.setAlignment(dismiss, Qt.AlignmentFlag.AlignTop)
        self._cards[text] = frame(content, kind)
        self._stack.addWidget(self._cards[text])
        self._show_latest()

    def _remove(self, text: str) -> None:
        card = self._cards.pop(text)
        card.hide()
        card.deleteLater()
        self._show_latest()

    def _show_latest(self) -> None:
        for age, card in enumerate(reversed(self._cards.values())):
            card.setVisible(age < MAX_SHOWN)
        self.setVisible(bool(self._cards))
