"""A prompt box that shows how the engine's own parser reads it."""

import html
from itertools import accumulate

from PySide6.QtCore import QEvent, QTimer
from PySide6.QtGui import QColor, QHelpEvent, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit, QToolTip

from longbrush.ui import theme
from longbrush_agent.contract.prompt.parse import parse_prompt
from longbrush_agent.contract.recipe import MAX_PROMPT_CHARS

SETTLE_MS = 120
MAX_MARKS = 1000


class PromptEdit(QPlainTextEdit):
    """The marks are selections laid over the text, so they are no part of Undo."""

    def __init__(self, name: str, is_negative: bool) -> None:
        super().__init__(tabChangesFocus=True)
        self.setAccessibleName(name)
        self._is_negative = is_negative
        self.mistakes: list[tuple[range, str]] = []
        self._soon = QTimer(self, singleShot=True, interval=SETTLE_MS)
        self._soon.timeout.connect(self._mark)
        self.textChanged.connect(self._soon.start)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            at = self.cursorForPosition(event.pos()).position()
            reasons = [reason for place, reason in self.mistakes if at in place]
            QToolTip.showText(
                event.globalPos(), "".join(f"<p>{html.escape(r)}</p>" for r in reasons), self
            )
            return True
        return super().viewportEvent(event)

    def _mark(self) -> None:
        text = self.toPlainText()[:MAX_PROMPT_CHARS]
        places = [0, *accumulate(1 + (ord(char) > 0xFFFF) for char in text)]  # Qt counts UTF-16
        marks, self.mistakes = [], []
        for span in parse_prompt(text, negative=self._is_negative).spans[:MAX_MARKS]:
            mark, look = QTextEdit.ExtraSelection(), QTextCharFormat()
            if span.message:
                look.setUnderlineStyle(QTextCharFormat.UnderlineStyle.WaveUnderline)
                look.setUnderlineColor(QColor(theme.FAILURE))
                self.mistakes.append(
                    (range(places[span.start], places[span.end] + 1), span.message)
                )
            else:
                look.setForeground(
                    QColor(theme.MUTED if span.kind in ("comment", "escape") else theme.ACCENT)
                )
            cursor = QTextCursor(self.document())
            cursor.setPosition(places[span.start])
            cursor.setPosition(places[span.end], QTextCursor.MoveMode.KeepAnchor)
            mark.cursor, mark.format = cursor, look
            marks.append(mark)
        self.setExtraSelections(marks)
