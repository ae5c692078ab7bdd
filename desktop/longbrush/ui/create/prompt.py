"""A prompt box that shows how the engine's own parser reads it. Every change can be undone."""

import bisect
import html
import itertools
import operator
from collections.abc import Callable

from PySide6.QtCore import QEvent, QMimeData, QSizeF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QFocusEvent,
    QHelpEvent,
    QInputMethodEvent,
    QKeyEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QTextCursor,
)
from PySide6.QtWidgets import QApplication, QPlainTextEdit, QToolTip

from longbrush.core.library.models.known import KnownModel
from longbrush.core.recipes.prompting.completion import Completion, Completions
from longbrush.core.recipes.prompting.edits import (
    WEIGHT_STEP,
    TextSelection,
    adjust_weight,
    open_tag_start,
)
from longbrush.core.recipes.prompting.review import PromptMarkup, PromptQuery, PromptReview
from longbrush.state.editor import EditorState
from longbrush.state.workspace import Workspace
from longbrush.ui import theme
from longbrush.ui.create.completions import CompletionPopup
from longbrush.ui.create.highlighter import PromptHighlighter, utf16_positions
from longbrush.ui.widgets import label
from longbrush_agent.contract.prompt.text import Span
from longbrush_agent.contract.recipe import Recipe

FOOT_PX = 16  # under the text, for the token count
MAX_LINES = 14
_CONTROL, _SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier


def _common_prefix_length(first: str, second: str) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


class PromptEdit(QPlainTextEdit):
    edited = Signal()  # unlike textChanged, not when only the highlighting has changed
    typing_changed = Signal()  # `open_tag` has changed

    def __init__(self, name: str, state: EditorState, lines: int, is_negative: bool) -> None:
        super().__init__(tabChangesFocus=True)
        self.setAccessibleName(name)
        self._state, self._least_lines, self._is_negative = state, lines, is_negative
        self.text = ""
        self.open_tag: int | None = None  # where the LoRA tag starts that is still being typed
        self._most_lines = MAX_LINES
        self._analysis: tuple[str, PromptMarkup, KnownModel] | None = None
        self.mistakes: list[Span] = []
        self.chunk_boundaries: list[QTextCursor] = []
        # Called with pasted or dropped data; returns whether it has handled the data.
        self.paste_handler: Callable[[QMimeData], bool] = lambda data: False
        self._gesture: tuple[object, int] | None = None
        self._highlighter = PromptHighlighter(self)
        self.completion_popup = CompletionPopup(self)
        self.count = label(kind="muted")
        self.count.setParent(self)
        self.setViewportMargins(0, 0, 0, FOOT_PX)
        self.textChanged.connect(self._notice_edit)
        self.cursorPositionChanged.connect(self.completion_popup.hide)
        self.cursorPositionChanged.connect(self._notice_open_tag)
        self.completion_popup.taken.connect(self._take_offer)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit(QSizeF())

    def selected(self) -> TextSelection:
        cursor, places = self.textCursor(), utf16_positions(self.text)
        ends = cursor.selectionStart(), cursor.selectionEnd()
        return TextSelection(self.text, *(bisect.bisect_left(places, at) for at in ends))

    def select(self, start: int, end: int) -> None:
        self.setTextCursor(self._cursor(start, end))

    def rewrite(self, text: str, gesture: object = None) -> None:
        """Replace the text in one undo step, shared by all calls with the same `gesture`."""
        old, document = self.text, self.document()
        if text == old:
            return
        start = _common_prefix_length(old, text)
        tail = _common_prefix_length(old[start:][::-1], text[start:][::-1])
        cursor = self._cursor(start, len(old) - tail)
        document.setModified(False)  # or Qt joins it to the typing on either side
        if gesture and self._gesture == (gesture, document.availableUndoSteps()):
            cursor.joinPreviousEditBlock()
        else:
            cursor.beginEditBlock()
        cursor.insertText(text[start : len(text) - tail])
        cursor.endEditBlock()
        document.setModified(False)
        self._gesture = gesture, document.availableUndoSteps()

    def replace_range(self, words: str, start: int, end: int) -> None:
        self.rewrite(self.text[:start] + words + self.text[end:])
        self.select(start + len(words), start + len(words))

    def show_analysis(self, reading: PromptMarkup, model: KnownModel) -> None:
        self._analysis = self.text, reading, model
        if (start := self.open_tag) is not None:  # it is too early to call that a mistake
            spans = (it for it in reading.spans if not (it.message and it.start <= start < it.end))
            reading = reading._replace(spans=tuple(spans))
        self._highlighter.show(self.text, reading)
        self.mistakes = [span for span in reading.spans if span.message]
        self.chunk_boundaries = [self._cursor(at, at) for at in reading.tokens.borders[:100]]
        self.count.setText(reading.tokens.label if reading.tokens.total else "")
        self.count.setToolTip(f"<p>{html.escape(reading.tokens.describe(model))}</p>")
        self._place_count()
        self.viewport().update()

    def limit_height(self, height_px: float) -> None:
        """Scroll the text, rather than grow the box, once it is about this high."""
        lines = int(height_px // (self.fontMetrics().lineSpacing() + 1))
        self._most_lines = max(2, min(MAX_LINES, lines))
        self._fit(self.document().documentLayout().documentSize())

    def mistakes_at(self, cursor: QTextCursor) -> list[Span]:
        at = bisect.bisect_left(utf16_positions(self.text), cursor.position())
        return [span for span in self.mistakes if span.start <= at <= span.end]

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key, held = event.key(), event.modifiers() & ~Qt.KeyboardModifier.KeypadModifier
        if held == _CONTROL and key in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            step = WEIGHT_STEP if key == Qt.Key.Key_Up else -WEIGHT_STEP
            now = adjust_weight(self.selected(), step)
            self.rewrite(now.text)
            self.select(now.start, now.end)
        # On a Mac, Qt calls the Control key Meta.
        elif held in (_CONTROL, Qt.KeyboardModifier.MetaModifier) and key == Qt.Key.Key_Space:
            self._complete(asked=True)
        elif held == _CONTROL | _SHIFT and key == Qt.Key.Key_V:
            pasted = QApplication.clipboard().text().replace("\r\n", "\n")
            self.replace_range(pasted, *self.selected()[1:])
        elif held or not self.completion_popup.handle_key(key):
            before, was_offering = self.text, self.completion_popup.isVisible()
            super().keyPressEvent(event)
            typed = event.text() and event.text().isprintable()
            if self.text != before and (typed or (was_offering and key == Qt.Key.Key_Backspace)):
                self._complete()

    def inputMethodEvent(self, event: QInputMethodEvent) -> None:
        super().inputMethodEvent(event)
        if event.preeditString():
            self.completion_popup.hide()
        elif event.commitString():
            self._complete()

    def focusNextPrevChild(self, forward: bool) -> bool:
        completed = forward and self.completion_popup.handle_key(Qt.Key.Key_Tab)
        return completed or super().focusNextPrevChild(forward)

    def focusInEvent(self, event: QFocusEvent) -> None:
        super().focusInEvent(event)
        self._state.refresh()  # a wildcard's file may have been edited meanwhile

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self._notice_open_tag()
        self.completion_popup.hide()

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return source.hasUrls() or source.hasImage() or super().canInsertFromMimeData(source)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if not self.paste_handler(source):
            super().insertFromMimeData(source)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            spans = self.mistakes_at(self.cursorForPosition(event.pos()))
            reasons = "".join(f"<p>{html.escape(span.message)}</p>" for span in spans)
            QToolTip.showText(event.globalPos(), reasons, self)
            return True
        return super().viewportEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with QPainter(self.viewport()) as painter:
            # Each boundary is drawn as a pin, so that it looks unlike a cursor or a bracket.
            for place in map(self.cursorRect, self.chunk_boundaries):
                x, colour = place.x() - 2, QColor(theme.ACCENT)
                painter.fillRect(x, place.y(), 1, place.height(), colour)
                for down, half in enumerate((3, 2, 1)):
                    painter.fillRect(x - half, place.y() + down - 1, 2 * half + 1, 1, colour)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._place_count()

    def _cursor(self, start: int, end: int) -> QTextCursor:
        cursor, places = QTextCursor(self.document()), utf16_positions(self.text[:end])
        cursor.setPosition(places[min(start, len(places) - 1)])
        cursor.setPosition(places[-1], QTextCursor.MoveMode.KeepAnchor)
        return cursor

    def _notice_edit(self) -> None:
        if (text := self.toPlainText()) != self.text:
            self.text = text
            self.completion_popup.hide()
            self._notice_open_tag()
            self.edited.emit()

    def _notice_open_tag(self) -> None:
        is_typing = self.hasFocus() and "<" in self.text
        start = open_tag_start(self.text, self.selected().end) if is_typing else None
        if start != self.open_tag:
            self.open_tag = start
            if self._analysis and self._analysis[0] == self.text:
                self.show_analysis(*self._analysis[1:])
            self.typing_changed.emit()

    def _complete(self, asked: bool = False) -> None:
        offers, completer = Completions([]), self._state.completer
        if completer:
            offers = completer.complete(self.text, self.selected().end, self._is_negative, asked)
        self.completion_popup.show_completions(offers, self.viewport(), self.cursorRect())

    def _take_offer(self, offer: Completion) -> None:
        self.replace_range(offer.entry.words, offer.start, offer.end)

    def _fit(self, size: QSizeF) -> None:
        """Fit the box's height to the document, whose `size` is in lines."""
        lines = min(self._most_lines, max(self._least_lines, round(size.height())))
        self.setFixedHeight(lines * (self.fontMetrics().lineSpacing() + 1) + FOOT_PX + 16)

    def _place_count(self) -> None:
        self.count.adjustSize()
        self.count.move(self.width() - self.count.width() - 12, self.height() - FOOT_PX - 4)


class StandalonePromptEdit(PromptEdit):
    """A prompt box that analyses its own text, for the finishing dialog."""

    def __init__(self, workspace: Workspace, recipe: Recipe) -> None:
        super().__init__("Prompt", EditorState(workspace), lines=4, is_negative=False)
        self._model = workspace.models.with_hash(recipe.model.sha256) or workspace.models.current
        self._steps = recipe.steps
        self.edited.connect(self._request_review)
        self._state.reviewed.connect(self._show_review)

    def _request_review(self) -> None:
        if self._model:
            self._state.request_review(PromptQuery(self.text, "", (), self._model, self._steps))

    def _show_review(self, review: PromptReview) -> None:
        if review.question.prompt == self.text:
            self.show_analysis(review.prompt, review.question.model)
