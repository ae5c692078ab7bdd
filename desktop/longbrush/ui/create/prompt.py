"""A prompt box that shows how the engine's own parser reads it."""

import html
from itertools import accumulate

from PySide6.QtCore import QEvent, QTimer
from PySide6.QtGui import QColor, QHelpEvent, QSyntaxHighlighter
from PySide6.QtWidgets import QPlainTextEdit, QToolTip

from longbrush.ui import theme
from longbrush_agent.contract.prompt.parse import parse_prompt
from longbrush_agent.contract.prompt.text import Span
from longbrush_agent.contract.recipe import MAX_PROMPT_CHARS

SETTLE_MS = 120
MAX_MARKS = 1000


class _Marker(QSyntaxHighlighter):
    spans: tuple[Span, ...] = ()  # in Qt's positions

    def highlightBlock(self, text: str) -> None:
        first, length = self.currentBlock().position(), self.currentBlock().length()
        for span in sorted(self.spans, key=lambda each: bool(each.message)):
            for at in range(max(0, span.start - first), min(length, span.end - first)):
                look = self.format(at)
                if span.message:
                    look.setUnderlineStyle(look.UnderlineStyle.WaveUnderline)
                    look.setUnderlineColor(QColor(theme.FAILURE))
                    look.setBackground(QColor(theme.RAISED))
                else:
                    quiet = span.kind in ("comment", "escape")
                    look.setForeground(QColor(theme.MUTED if quiet else theme.ACCENT))
                self.setFormat(at, 1, look)


class PromptEdit(QPlainTextEdit):
    def __init__(self, name: str, is_negative: bool) -> None:
        super().__init__(tabChangesFocus=True)
        self.setAccessibleName(name)
        self._is_negative = is_negative
        self._marked = ""
        self._marker = _Marker(self.document())
        self._soon = QTimer(self, singleShot=True, interval=SETTLE_MS)
        self._soon.timeout.connect(self._mark)
        self.textChanged.connect(self._soon.start)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            at = self.cursorForPosition(event.pos()).position()
            reasons = [
                s.message for s in self._marker.spans if s.message and s.start <= at <= s.end
            ]
            QToolTip.showText(
                event.globalPos(), "".join(f"<p>{html.escape(r)}</p>" for r in reasons), self
            )
            return True
        return super().viewportEvent(event)

    def _mark(self) -> None:
        text = self.toPlainText()[:MAX_PROMPT_CHARS]
        if text == self._marked:  # marking counts as a change too
            return
        places = [0, *accumulate(1 + (ord(char) > 0xFFFF) for char in text)]  # Qt counts UTF-16
        spans = parse_prompt(text, negative=self._is_negative).spans[:MAX_MARKS]
        self._marked = text
        self._marker.spans = tuple(
            s._replace(start=places[s.start], end=places[s.end]) for s in spans
        )
        self._marker.rehighlight()
