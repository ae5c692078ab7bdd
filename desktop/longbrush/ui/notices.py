"""Warnings and failures, shown in place until they are dismissed."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QWidget

from longbrush.state.signals import NoticeAction
from longbrush.ui.layouts import column, frame, row
from longbrush.ui.widgets import button, icon_button, icon_label, label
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

    def offer(self, text: str, actions: Sequence[NoticeAction]) -> None:
        """Show a notice with buttons. Pressing one dismisses it."""
        if text in self._cards:  # its buttons may lead elsewhere now
            self._remove(text)
        self._add(text, "note", "card", actions)

    def fail(self, error: LongbrushError) -> None:
        self._add(str(error), "failed", "alarm")

    def clear(self) -> None:
        for text in self.texts():
            self._remove(text)

    def _add(self, text: str, symbol: str, kind: str, actions: Sequence[NoticeAction] = ()) -> None:
        if text in self._cards:
            return
        dismiss = icon_button("close", "Dismiss", lambda: self._remove(text))
        buttons = [button(it.text, partial(self._act, text, it), it.kind) for it in actions]
        message = icon_label(symbol), label(text, wrap=True)
        content = row(*message, *buttons, dismiss, margin=(3, 1, 1, 1), grow=1)
        content.setAlignment(dismiss, Qt.AlignmentFlag.AlignTop)
        self._cards[text] = frame(content, kind)
        self._stack.addWidget(self._cards[text])
        self._show_latest()

    def _act(self, text: str, action: NoticeAction) -> None:
        self._remove(text)
        action.run()

    def _remove(self, text: str) -> None:
        card = self._cards.pop(text)
        card.hide()
        card.deleteLater()
        self._show_latest()

    def _show_latest(self) -> None:
        for age, card in enumerate(reversed(self._cards.values())):
            card.setVisible(age < MAX_SHOWN)
        self.setVisible(bool(self._cards))
