"""Warnings and failures, which float over a room until they are dismissed."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QAccessible, QAccessibleAnnouncementEvent, QKeyEvent
from PySide6.QtWidgets import QApplication, QFrame, QPushButton, QTextEdit, QWidget
from shiboken6 import isValid

from longbrush.state.signals import NoticeAction
from longbrush.ui.layouts import STRETCH, column, row
from longbrush.ui.theme import CONTROL_PX, STEP
from longbrush.ui.widgets import button, icon_button, icon_label, named, styled
from longbrush_agent.contract.errors import LongbrushError

MAX_SHOWN = 4
MAX_LINES = 9  # of one notice; the rest scrolls
WIDTH_PX, GAP_PX = 560, 2 * STEP
_BESIDE_TEXT_PX = 16 + CONTROL_PX + 8 * STEP + 2  # icon, Dismiss, gaps, margins and border


class _NoticeCard(QFrame):
    """One notice. Escape dismisses it while the focus is inside."""

    def __init__(
        self, text: str, is_failure: bool, buttons: list[QPushButton], dismiss: Callable[[], object]
    ) -> None:
        super().__init__()
        styled(named(self, text), "failure-notice" if is_failure else "notice")
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self._text = styled(named(QTextEdit(readOnly=True), "Notice"), "notice")
        self._text.setPlainText(text)
        self._text.document().setDocumentMargin(0)
        self._dismiss = icon_button("close", "Dismiss", dismiss)
        self._dismiss.setAccessibleDescription(text)
        mark = column(icon_label("failed" if is_failure else "note"), STRETCH, margin=(0, 2, 0, 0))
        words = column(self._text, margin=(0, 2, 0, 2))
        if buttons:
            words.addLayout(row(*buttons, STRETCH))
        self.setLayout(
            row(mark, words, column(self._dismiss, STRETCH), margin=(3, 1, 1, 1), grow=1)
        )
        self.setFocusProxy(buttons[0] if buttons else self._dismiss)

    def fit(self, width: int) -> int:
        """Size the text for a card of this width, and return the card's height."""
        document = self._text.document().clone()
        document.setDefaultFont(self._text.font())
        document.setTextWidth(width - _BESIDE_TEXT_PX)
        needed = math.ceil(document.size().height())
        most = MAX_LINES * self._text.fontMetrics().lineSpacing()
        self._text.setFixedHeight(min(needed, most))
        bars, focus, scrolls = Qt.ScrollBarPolicy, Qt.FocusPolicy, needed > most
        self._text.setVerticalScrollBarPolicy(
            bars.ScrollBarAlwaysOn if scrolls else bars.ScrollBarAlwaysOff
        )
        self._text.setFocusPolicy(focus.StrongFocus if scrolls else focus.ClickFocus)
        if layout := self.layout():
            layout.invalidate()
            layout.activate()
        return self.sizeHint().height()

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape:
            event.accept()  # as a ShortcutOverride, this keeps Escape from the room's shortcuts
            if event.type() == QEvent.Type.KeyPress:
                self._dismiss.click()
            return True
        return super().event(event)


class NoticeStack(QWidget):
    """The newest notices that fit. Earlier ones appear as these are dismissed."""

    def __init__(self) -> None:
        super().__init__()
        self._cards: dict[str, _NoticeCard] = {}
        self._clear_px: tuple[int, int] | None = None
        self._return_to: QWidget | None = None
        self._page: QWidget | None = None
        self._stack = column()
        self.setLayout(self._stack)
        self.hide()

    def float_over(self, area: QWidget, top_px: int, bottom_px: int) -> None:
        """Show notices over the foot of `area`, clear of the controls along its top and bottom."""
        self.setParent(area)
        self._clear_px = top_px, bottom_px
        area.installEventFilter(self)
        self._show_latest()

    def stay_below(self, page: QWidget) -> None:
        """While this scrolling page is on show, take space at its foot and cover none of it."""
        self._page = page
        page.installEventFilter(self)

    def texts(self) -> list[str]:
        return list(self._cards)

    def warn(self, text: str) -> None:
        self._add(text)

    def offer(self, text: str, actions: Sequence[NoticeAction]) -> None:
        """Show a notice with buttons. Pressing one dismisses it."""
        self.dismiss(text)  # its buttons may lead elsewhere now
        self._add(text, actions)

    def fail(self, error: LongbrushError) -> None:
        self._add(str(error), is_failure=True)

    def dismiss(self, text: str) -> None:
        """Remove a notice, if it is there. The focus goes to the next, or back where it was."""
        if (card := self._cards.pop(text, None)) is None:
            return
        focused = self.window().focusWidget()
        had_focus = focused is not None and card.isAncestorOf(focused)
        if had_focus and self._return_to and isValid(self._return_to):
            self._return_to.setFocus()
        card.hide()
        card.deleteLater()
        self._show_latest()
        if had_focus and self._return_to and self._cards:
            self.take_focus()
        elif not self._cards:
            self._return_to = None

    def clear(self) -> None:
        for text in self.texts():
            self.dismiss(text)

    def take_focus(self) -> None:
        """Move the keyboard's focus to the newest notice, if there is one."""
        if self._cards:
            if (focused := QApplication.focusWidget()) and not self.isAncestorOf(focused):
                self._return_to = focused
            self.window().setAttribute(Qt.WidgetAttribute.WA_KeyboardFocusChange)
            next(reversed(self._cards.values())).setFocus(Qt.FocusReason.TabFocusReason)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Resize, QEvent.Type.Show, QEvent.Type.Hide) and self._cards:
            self._show_latest()
        return False

    def _add(
        self, text: str, actions: Sequence[NoticeAction] = (), is_failure: bool = False
    ) -> None:
        if text in self._cards:
            return
        buttons = [button(it.text, partial(self._act, text, it), it.kind) for it in actions]
        self._cards[text] = _NoticeCard(text, is_failure, buttons, partial(self.dismiss, text))
        self._stack.addWidget(self._cards[text])
        self._show_latest()
        QAccessible.updateAccessibility(QAccessibleAnnouncementEvent(self, text))

    def _act(self, text: str, action: NoticeAction) -> None:
        self.dismiss(text)
        action.run()

    def _show_latest(self) -> None:
        area, (top, bottom) = self.parentWidget() or self, self._clear_px or (0, 0)
        if is_below_page := bool(self._page and self._page.isVisible()):
            top, bottom = area.height() // 2, GAP_PX
        width, height = min(WIDTH_PX, area.width() - 4 * GAP_PX), -GAP_PX
        room = area.height() - top - bottom if self._clear_px else math.inf
        is_full = False
        for age, card in enumerate(reversed(self._cards.values())):
            if not is_full:
                card.ensurePolished()
                taller = height + GAP_PX + card.fit(width)
                is_full = age >= MAX_SHOWN or (age > 0 and taller > room)
                height = height if is_full else taller
            card.setVisible(not is_full)
        if self._clear_px and self._cards:
            self._stack.activate()
            left = (area.width() - width) // 2
            self.setGeometry(left, max(0, area.height() - bottom - height), width, height)
            self.raise_()
        if self._page:
            self._page.setContentsMargins(0, 0, 0, max(0, height) if is_below_page else 0)
        self.setVisible(bool(self._cards))
