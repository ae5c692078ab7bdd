"""The dialog that searches earlier prompts and reuses them."""

from datetime import date

from PySide6.QtWidgets import QPlainTextEdit, QTreeWidgetItem

from longbrush.core.library.library import Library
from longbrush.core.library.prompts.history import PastPrompt, PromptHistory
from longbrush.state.editor import EditorState
from longbrush.ui.create.editor import PromptPanel
from longbrush.ui.create.list_dialog import SearchListDialog
from longbrush.ui.layouts import STRETCH, column, row
from longbrush.ui.widgets import button, named


class PromptHistoryDialog(SearchListDialog):
    TITLE, COLUMNS = "Recent prompts", 2

    def __init__(self, state: EditorState, editor: PromptPanel) -> None:
        super().__init__(state, editor)
        self._found: list[PastPrompt] = []
        self._forgotten: list[PastPrompt] = []
        self._shown_for: str | None = None
        self._use_when_found = False
        self.whole = named(QPlainTextEdit(readOnly=True, tabChangesFocus=True), "The whole prompt")
        self.whole.setFixedHeight(112)
        self.use = button("Use", self._use, default=True)
        self.forget = button("Forget", self._forget, "danger")
        self.undo = button("Undo", self._undo_forget)
        foot = row(self.forget, self.undo, STRETCH, button("Close", self.reject), self.use)
        self.setLayout(column(self.search, self.list, self.whole, self.outcome, foot, margin=4))
        self.search.textChanged.connect(lambda: self._search())
        self.list.currentItemChanged.connect(self._show_current)
        self.list.itemDoubleClicked.connect(self._use)

    def begin(self) -> None:
        super().begin()
        self._search()

    def _search(self, current: int = 0) -> None:
        query, self._shown_for = self.search.text(), None

        def show(found: list[PastPrompt]) -> None:
            if query != self.search.text():
                return
            self._found, self._shown_for = found, query
            self._fill([_item(each) for each in found], current)
            self._show_current()
            empty = "No prompt holds those words." if query else "Prompts gather here as you draw."
            self.show_status("" if found else empty)
            if self._use_when_found:
                self._use()

        self.undo.setVisible(bool(self._forgotten))
        self._run(lambda library: PromptHistory(library.database).search(query), show)

    def _show_current(self) -> None:
        for each in (self.use, self.forget):
            each.setEnabled(self._row >= 0)
        self.whole.clear()
        if self._row >= 0:
            past = self._found[self._row]
            extras = {"Negative": past.negative, "Styles": ", ".join(past.styles)}
            lines = (f"{name}: {text}" for name, text in extras.items() if text)
            self.whole.setPlainText("\n".join([past.prompt, *lines]))

    def _use(self) -> None:
        self._use_when_found = self._shown_for is None  # Enter came before the search's answer
        if self._row >= 0 and not self._use_when_found:
            past = self._found[self._row]
            self._editor.write(past.prompt, past.negative, past.styles)
            self.accept()

    def _forget(self) -> None:
        self._forgotten.append(past := self._found[at := self._row])
        self.forget.setEnabled(False)
        self._run(
            lambda each: PromptHistory(each.database).forget(past.id), lambda _: self._search(at)
        )

    def _undo_forget(self) -> None:
        past = self._forgotten.pop()
        self.undo.setVisible(bool(self._forgotten))

        def add(library: Library) -> None:
            PromptHistory(library.database).add(past.prompt, past.negative, past.styles)

        self._run(add, lambda _: self._search())


def _item(past: PastPrompt) -> QTreeWidgetItem:
    used = past.used_at.astimezone()
    when = f"{used:%H:%M}" if used.date() == date.today() else f"{used.day} {used:%b %Y}"
    return QTreeWidgetItem([" ".join(past.prompt.split())[:300] or "(no prompt)", when])
