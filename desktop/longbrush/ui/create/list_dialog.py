"""The base dialog for LoRAs, styles, wildcards, presets and recent prompts: a searchable list."""

from collections.abc import Callable
from typing import TypeVar

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import (
    QApplication,
    QDialog,
    QFileDialog,
    QHeaderView,
    QLineEdit,
    QTreeWidget,
    QTreeWidgetItem,
)

from longbrush.core.library.library import Library
from longbrush.core.library.spelling import folded
from longbrush.state.background import TaskQueue
from longbrush.state.editor import EditorState
from longbrush.ui.create.editor import PromptPanel
from longbrush.ui.widgets import label, named, styled

T = TypeVar("T")
MAX_WARNINGS = 4
_LIST_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


def matches_query(text: str, query: str) -> bool:
    words = folded(text) if query else ""
    return all(word in words for word in folded(query).split())


class SearchListDialog(QDialog):
    TITLE = ""
    COLUMNS = 1

    def __init__(self, state: EditorState, editor: PromptPanel) -> None:
        super().__init__(editor)
        self.setWindowTitle(self.TITLE)
        self._state, self._editor = state, editor
        self.search = named(QLineEdit(placeholderText="Search"), f"Search: {self.TITLE}")
        self.list = named(QTreeWidget(columnCount=self.COLUMNS), self.TITLE)
        self.list.setHeaderHidden(True)
        self.list.setRootIsDecorated(False)
        self.list.setUniformRowHeights(True)
        self.list.header().setStretchLastSection(False)
        self.list.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.list.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.outcome = label(kind="muted", wrap=True)
        self.chooser: QFileDialog | None = None
        self.search.installEventFilter(self)
        self.resize(760, 520)

    def begin(self) -> None:
        self.show_status("")
        self.open()
        self.search.setFocus()
        self.search.selectAll()

    def show_status(self, text: str, warnings: list[str] | None = None) -> None:
        shown = (warnings or [])[:MAX_WARNINGS]
        more = len(warnings or ()) - len(shown)
        lines = filter(None, [text, *shown, f"And {more} more." if more else ""])
        styled(self.outcome, "failure" if warnings else "muted").setText("\n".join(lines))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Forward the arrow keys to the list while the search box keeps the focus."""
        if isinstance(event, QKeyEvent) and event.key() in _LIST_KEYS:
            return QApplication.sendEvent(self.list, event)
        return False

    @property
    def _row(self) -> int:
        """The current row, or -1."""
        item = self.list.currentItem()
        return self.list.indexOfTopLevelItem(item) if item else -1

    def _fill(self, items: list[QTreeWidgetItem], current: int = 0) -> None:
        self.list.clear()
        self.list.addTopLevelItems(items)
        if items:
            self.list.setCurrentItem(items[max(0, min(current, len(items) - 1))])

    def _run(
        self,
        work: Callable[[Library], T],
        on_done: Callable[[T], object],
        lane: TaskQueue = TaskQueue.LIBRARY,
    ) -> None:
        self._state.run(work, on_done, lambda error: self.show_status("", [str(error)]), lane)

    def _choose(self, title: str, on_chosen: Callable[[str], object]) -> QFileDialog:
        """Create a file dialog, for the caller to configure and open."""
        self.chooser = QFileDialog(self, title)
        self.chooser.fileSelected.connect(on_chosen)
        return self.chooser
