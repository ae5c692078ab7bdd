"""Selecting and dragging pictures with the mouse, in the same way in every view of thumbnails."""

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QApplication

from longbrush.state.gallery.browser import GalleryBrowser

SHIFT, CONTROL = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier


class SelectionMouse:
    def __init__(self, browser: GalleryBrowser) -> None:
        self._browser = browser
        self._pressed_at: QPoint | None = None
        self._clicked: int | None = None  # a picture's id, since arrivals change positions

    @property
    def is_held(self) -> bool:
        return self._pressed_at is not None

    def press(self, event: QMouseEvent, position: int | None) -> None:
        browser, keys = self._browser, event.modifiers()
        is_left = event.button() == Qt.MouseButton.LeftButton
        self.cancel()
        if position is None:
            return
        self._pressed_at = event.position().toPoint() if is_left else None
        if is_left and keys & (SHIFT | CONTROL):
            browser.select(position, bool(keys & SHIFT), bool(keys & CONTROL))
            return
        self._clicked = browser.ids[position] if is_left else None
        if browser.ids[position] in browser.selection:  # all of them may be about to be dragged
            browser.select_only(browser.selection, browser.ids[position])
        else:
            browser.select(position)

    def starts_drag(self, event: QMouseEvent) -> bool:
        if self._pressed_at is None:
            return False
        moved = event.position().toPoint() - self._pressed_at
        if starts := moved.manhattanLength() >= QApplication.startDragDistance():
            self.cancel()
        return starts

    def release(self) -> bool:
        """Finish a plain click, which selects only its picture. Return whether it was one."""
        browser, clicked = self._browser, self._clicked
        if (is_click := clicked in browser.selection) and len(browser.selection) > 1:
            browser.select(browser.ids.index(clicked or 0))
        self.cancel()
        return is_click

    def cancel(self) -> None:
        self._pressed_at = self._clicked = None
