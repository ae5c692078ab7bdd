"""The row over the prompt, which opens the history, the styles and the wildcards."""

import functools

from PySide6.QtWidgets import QWidget

from longbrush.state.editor import EditorState
from longbrush.ui.create.book import Book
from longbrush.ui.create.editor import Editor
from longbrush.ui.create.past import PastPrompts
from longbrush.ui.create.styles import StyleBook
from longbrush.ui.create.wildcards import WildcardBook
from longbrush.ui.keys import keyed
from longbrush.ui.widgets import STRETCH, button, label, row

_DIALOGS: dict[str, tuple[type[Book], str]] = {
    "History": (PastPrompts, "Search the prompts that you have drawn with (Ctrl+R)"),
    "Styles": (StyleBook, "Choose, write and import styles"),
    "Wildcards": (WildcardBook, "Files that a prompt takes a line from"),
}


class PromptHeading(QWidget):
    def __init__(self, state: EditorState, editor: Editor) -> None:
        super().__init__()
        self._state, self._editor = state, editor
        self.books: dict[str, Book] = {}
        self.buttons = {n: button(n, functools.partial(self._open, n), "quiet") for n in _DIALOGS}
        for name, (_, meaning) in _DIALOGS.items():
            self.buttons[name].setToolTip(meaning)
        self.setLayout(row(label("Prompt", "heading"), STRETCH, *self.buttons.values(), gap=0))
        keyed(self, "Earlier prompts", self.buttons["History"].click, "Ctrl+R", anywhere=True)

    def _open(self, name: str) -> None:
        if name not in self.books:
            self.books[name] = _DIALOGS[name][0](self._state, self._editor)
            self.books[name].finished.connect(lambda: self._editor.prompt.setFocus())
        self.books[name].begin()
