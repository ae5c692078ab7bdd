"""Selectable text with links. It is built piece by piece, so nothing is ever read as markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import (
    QColor,
    QTextCharFormat,
    QTextCursor,
    QTextLength,
    QTextTable,
    QTextTableFormat,
)
from PySide6.QtWidgets import QTextBrowser

from longbrush.ui import theme
from longbrush.ui.widgets import named, styled

MAX_SHOWN_CHARS = 4000
NAME_COLUMN_PX = 84


def _char_format(colour: str, background: str | None = None) -> QTextCharFormat:
    look = QTextCharFormat()
    look.setForeground(QColor(colour))
    if background:
        look.setBackground(QColor(background))
    return look


PLAIN, QUIET, LINK = _char_format(theme.TEXT), _char_format(theme.MUTED), _char_format(theme.ACCENT)
MARKED, CHIP = _char_format(theme.WELL, theme.ACCENT), _char_format(theme.TEXT, theme.RAISED)


class RichTextView(QTextBrowser):
    def __init__(self, name: str) -> None:
        super().__init__(openLinks=False)
        styled(named(self, name), "sheet")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.document().setDocumentMargin(0)
        self._links: list[Callable[[], object]] = []
        self.anchorClicked.connect(self._follow)

    @contextmanager
    def writing(self) -> Iterator[QTextCursor]:
        scrolled = self.verticalScrollBar().value()
        self.clear()
        self._links = []
        cursor = QTextCursor(self.document())
        cursor.beginEditBlock()
        yield cursor
        cursor.endEditBlock()
        self.moveCursor(QTextCursor.MoveOperation.Start)
        self.verticalScrollBar().setValue(scrolled)

    def link(
        self,
        cursor: QTextCursor,
        text: str,
        meaning: str,
        on_click: Callable[[], object],
        look: QTextCharFormat = LINK,
    ) -> None:
        look = QTextCharFormat(look)
        look.setAnchor(True)
        look.setAnchorHref(str(len(self._links)))
        look.setToolTip(meaning)
        self._links.append(on_click)
        write(cursor, text, look)

    def _follow(self, address: QUrl) -> None:
        self._links[int(address.toString())]()


def shortened(text: str) -> str:
    return text if len(text) <= MAX_SHOWN_CHARS else f"{text[:MAX_SHOWN_CHARS]}…"


def write(cursor: QTextCursor, text: str, look: QTextCharFormat = PLAIN) -> None:
    cursor.insertText(shortened(text), theme.recoloured(look))


def insert_table(cursor: QTextCursor, names: list[str], columns: int) -> QTextTable:
    """Insert a table with `names` in its first column, and `columns` more for values."""
    look = QTextTableFormat()
    look.setBorder(0)
    look.setLeftMargin(-2)  # its text lines up with the text above
    look.setCellSpacing(0)
    look.setCellPadding(2)
    look.setWidth(QTextLength(QTextLength.Type.PercentageLength, 100))
    share = QTextLength(QTextLength.Type.PercentageLength, 90 / columns)
    fixed = QTextLength(QTextLength.Type.FixedLength, NAME_COLUMN_PX)
    look.setColumnWidthConstraints([fixed, *[share] * columns])
    table = cursor.insertTable(len(names), 1 + columns, look)
    for number, name in enumerate(names):
        write(table.cellAt(number, 0).firstCursorPosition(), name, QUIET)
    return table
