"""Syntax highlighting for prompts. Qt counts UTF-16 units, where the parser counts characters."""

import functools
import itertools
from typing import NamedTuple

from PySide6.QtGui import QColor, QFont, QSyntaxHighlighter, QTextCharFormat
from PySide6.QtWidgets import QPlainTextEdit

from longbrush.core.recipes.prompting.review import PromptMarkup
from longbrush.ui import scheme, theme


def utf16_positions(text: str) -> list[int]:
    """Return the UTF-16 offset of each character, and of the text's end."""
    return [0, *itertools.accumulate(1 + (char > "\uffff") for char in text)]


class _CharStyle(NamedTuple):
    kind: str = ""
    weight: float = 1.0
    fault: str = ""


@functools.lru_cache(maxsize=512)
def _format(look: _CharStyle, is_light: bool) -> QTextCharFormat:
    """Return a style's format. `is_light` keeps the two schemes apart in the cache."""
    made = QTextCharFormat()
    if look.kind in ("comment", "escape") or (look.weight < 1 and not look.kind):
        made.setForeground(QColor(theme.MUTED))
    elif look.kind:
        made.setForeground(QColor(theme.FAILURE if look.fault == "error" else theme.ACCENT))
    made.setFontItalic(look.kind == "comment")
    if look.kind in ("keyword", "choice"):
        made.setFontWeight(QFont.Weight.DemiBold)
    if look.kind == "lora":
        made.setBackground(QColor(theme.PANEL))
    elif look.weight > 1:  # the heavier, the brighter
        tint = QColor(theme.ACCENT)
        tint.setAlphaF(min(0.35, 0.06 + (look.weight - 1) * 0.4))
        made.setBackground(tint)
    if look.fault:
        made.setUnderlineStyle(QTextCharFormat.UnderlineStyle.WaveUnderline)
        made.setUnderlineColor(QColor(theme.FAILURE))
        made.setBackground(QColor(theme.RAISED))
    return made


class PromptHighlighter(QSyntaxHighlighter):
    """A highlighter whose formats move with the text until an edit's analysis arrives."""

    def __init__(self, box: QPlainTextEdit) -> None:
        super().__init__(box)
        document = box.document()
        self._styles: list[_CharStyle] = []
        document.contentsChange.connect(self._shift)  # first, so that it comes before Qt's own
        self.setDocument(document)

    def show(self, text: str, reading: PromptMarkup) -> None:
        places = utf16_positions(text)
        kinds, faults, weights = [""] * places[-1], [""] * places[-1], [1.0] * places[-1]
        for start, end, weight in reading.weights:
            weights[places[start] : places[end]] = [weight] * (places[end] - places[start])
        for span in sorted(reading.spans, key=lambda s: (s.kind == "error", s.start - s.end)):
            first, last = places[span.start], places[span.end]
            (faults if span.message else kinds)[first:last] = [span.kind] * (last - first)
        looks = list(map(_CharStyle, kinds, weights, faults))
        if looks != self._styles:
            self._styles = looks
            self.rehighlight()

    def highlightBlock(self, text: str) -> None:
        block, at = self.currentBlock(), 0
        looks = self._styles[block.position() : block.position() + block.length()]
        for look, run in itertools.groupby(looks):
            length = len(list(run))
            self.setFormat(at, length, _format(look, scheme.is_light))
            at += length

    def _shift(self, position: int, removed: int, added: int) -> None:
        if removed != added:
            self._styles[position : position + removed] = [_CharStyle()] * added
