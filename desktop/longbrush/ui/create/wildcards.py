"""The dialog that lists wildcard folders, each wildcard's lines, and their problems."""

from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QPlainTextEdit, QTreeWidgetItem

from longbrush.core.library.library import Library
from longbrush.core.library.prompts.wildcards import WildcardCatalog, Wildcards, WildcardSummary
from longbrush.state.background import TaskQueue
from longbrush.state.editor import EditorState
from longbrush.ui.create.editor import PromptPanel
from longbrush.ui.create.list_dialog import SearchListDialog, matches_query
from longbrush.ui.inputs import narrow_combo
from longbrush.ui.layouts import STRETCH, column, row
from longbrush.ui.widgets import button, label, named, open_folder

MAX_LISTED, MAX_LINES = 2000, 1000
_HINT = (
    "In a prompt, __animal__ becomes a line of animal.txt, and {red|blue} one of the two. Each "
    "picture's seed chooses."
)
_EMPTY = "No wildcards yet. Add a folder of .txt files with an option a line, or of YAML or JSON."
_Found = tuple[list[Path], WildcardCatalog, list[WildcardSummary], list[str]]


class WildcardsDialog(SearchListDialog):
    TITLE, COLUMNS = "Wildcards", 2

    def __init__(self, state: EditorState, editor: PromptPanel) -> None:
        super().__init__(state, editor)
        self._catalog: WildcardCatalog | None = None
        self._all: list[WildcardSummary] = []
        self.folders = named(narrow_combo(), "Wildcard folders")
        self.folders.setPlaceholderText("No folder yet")
        self.lines = named(QPlainTextEdit(readOnly=True, tabChangesFocus=True), "Its lines")
        self.reveal = button("Open", self._open_folder)
        self.remove = button("Remove", self._remove)
        self.remove.setToolTip("Stop using this folder. Its files stay.")
        self.insert = button("Insert", self._insert, default=True)
        top = row(self.folders, self.reveal, self.remove, button("Add a folder…", self._ask_folder))
        body = row(column(self.search, self.list), self.lines, gap=4)
        foot = row(STRETCH, button("Close", self.reject), self.insert)
        hint = label(_HINT, "muted", wrap=True)
        self.setLayout(column(hint, top, body, self.outcome, foot, margin=4))
        self.search.textChanged.connect(self._list)
        self.list.currentItemChanged.connect(self._show_lines)
        self.list.itemDoubleClicked.connect(self._insert)

    def begin(self) -> None:
        super().begin()
        self._reload()

    def add_folder(self, path: str) -> None:
        self.show_status("Reading the folder…")
        self._run(
            lambda each: Wildcards(each.database).add(path),
            lambda _: self._reload(),
            TaskQueue.OWN_THREAD,
        )

    def _reload(self) -> None:
        def work(library: Library) -> _Found:
            catalog = (wildcards := Wildcards(library.database)).catalog()
            return (wildcards.folders(), catalog, *catalog.listing())

        def show(found: _Found) -> None:
            folders, self._catalog, self._all, warnings = found
            self.folders.clear()
            self.folders.addItems([str(folder) for folder in folders])
            self.folders.setCurrentIndex(len(folders) - 1)
            for each in (self.folders, self.reveal, self.remove):
                each.setEnabled(bool(folders))
            self._list()
            self.show_status("" if self._all else _EMPTY, warnings)
            self._state.refresh()

        self._run(work, show, TaskQueue.OWN_THREAD)

    def _list(self) -> None:
        found = [each for each in self._all if matches_query(each.name, self.search.text())]
        self._fill([QTreeWidgetItem([name, f"{lines:,}"]) for name, lines in found[:MAX_LISTED]])
        self._show_lines()

    def _show_lines(self) -> None:
        item, catalog = self.list.currentItem(), self._catalog
        self.insert.setEnabled(item is not None)
        self.lines.clear()
        if item is None or catalog is None:
            return

        def show(lines: tuple[str, ...]) -> None:
            more = [f"… and {len(lines) - MAX_LINES:,} more"] if len(lines) > MAX_LINES else []
            self.lines.setPlainText("\n".join([*lines[:MAX_LINES], *more]))

        name = item.text(0)
        self._run(lambda _: catalog.lines(name), show)

    def _insert(self) -> None:
        if item := self.list.currentItem():
            text, start, end = self._editor.prompt.selected()
            gap = " " if text[:start][-1:].isalnum() else ""
            self._editor.prompt.replace_range(f"{gap}__{item.text(0)}__", start, end)
            self.accept()

    def _remove(self) -> None:
        path = self.folders.currentText()
        self._run(
            lambda library: Wildcards(library.database).remove(path), lambda _: self._reload()
        )

    def _open_folder(self) -> None:
        open_folder(Path(self.folders.currentText()))

    def _ask_folder(self) -> None:
        chooser = self._choose("Add a folder of wildcards", self.add_folder)
        chooser.setFileMode(QFileDialog.FileMode.Directory)
        chooser.open()
