"""The dialog that lists wildcards and their problems, and writes and edits their files."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QFileDialog, QLineEdit, QPlainTextEdit, QTreeWidgetItem

from longbrush.core.library.library import Library
from longbrush.core.library.prompts.wildcard_editing import (
    WildcardText,
    read_wildcard,
    rewrite_wildcard,
    save_wildcard,
    wildcard_name,
)
from longbrush.core.library.prompts.wildcards import WildcardCatalog, Wildcards, WildcardSummary
from longbrush.state.background import TaskQueue
from longbrush.state.editor import EditorState
from longbrush.ui.create.editor import PromptPanel
from longbrush.ui.create.list_dialog import SearchListDialog, matches_query
from longbrush.ui.inputs import narrow_combo
from longbrush.ui.layouts import STRETCH, column, row
from longbrush.ui.widgets import ElidedLabel, button, label, named, open_folder
from longbrush_agent.contract.errors import LongbrushError

MAX_LISTED, MAX_LINES = 2000, 1000
MAX_EDITED_CHARS = 300_000  # more would hold up the window
_HINT = (
    "In a prompt, __animal__ becomes a line of animal.txt, and {red|blue} one of the two. Each "
    "picture's seed chooses."
)
_EMPTY = "No wildcards yet. Write one on the right, or add a folder of .txt, YAML or JSON files."
_Found = tuple[list[Path], WildcardCatalog, list[WildcardSummary], list[str]]


class WildcardsDialog(SearchListDialog):
    """Edits are saved on leaving a wildcard, so that nothing is lost."""

    TITLE, COLUMNS = "Wildcards", 2

    def __init__(self, state: EditorState, editor: PromptPanel) -> None:
        super().__init__(state, editor)
        self._catalog: WildcardCatalog | None = None
        self._all: list[WildcardSummary] = []
        self.folders = named(narrow_combo(), "Wildcard folders")
        self.folders.setPlaceholderText("No folder yet")
        self._file: WildcardText | None = None  # the one that is being edited
        self._shown = ""  # its wildcard's name, or "" for a new one
        self._is_saving = self._was_refused = False
        self.name = named(QLineEdit(placeholderText="Name, like animal"), "The new wildcard's name")
        self.place = ElidedLabel("muted")
        self.lines = named(QPlainTextEdit(tabChangesFocus=True), "Its lines")
        self.lines.setPlaceholderText("One option on each line")
        self.new = button("New wildcard", lambda: self._save(self._begin_new))
        self.save = button("Save", self._save)
        self.reveal = button("Open", self._open_folder)
        self.remove = button("Remove", self._remove)
        self.remove.setToolTip("Stop using this folder. Its files stay.")
        self.insert = button("Insert", lambda: self._save(self._insert), default=True)
        top = row(self.folders, self.reveal, self.remove, button("Add a folder…", self._ask_folder))
        fields = column(self.name, self.lines, row(self.place, self.save, grow=0))
        body = row(column(self.search, self.list), fields, gap=4)
        body.setStretch(0, 2)
        body.setStretch(1, 3)
        foot = row(self.new, STRETCH, button("Close", self.reject), self.insert)
        hint = label(_HINT, "muted", wrap=True)
        self.setLayout(column(hint, top, body, self.outcome, foot, margin=4))
        self.search.textChanged.connect(lambda: self._list())
        self.list.currentItemChanged.connect(self._show_lines)
        self.list.itemDoubleClicked.connect(self.insert.click)
        self.lines.modificationChanged.connect(self.save.setEnabled)
        self.save.setEnabled(False)
        for each in (self.name, self.lines):
            each.textChanged.connect(self._forget_refusal)

    def begin(self) -> None:
        super().begin()
        wanted = self._shown
        self._show("", None, "")  # its file may have changed
        self._reload(wanted)

    def done(self, result: int) -> None:
        """Save and close. Escape discards an edit only if saving it has been refused."""
        if result == SearchListDialog.DialogCode.Rejected and self._was_refused:
            self._show("", None, "")
        self._save(lambda: SearchListDialog.done(self, result))

    def add_folder(self, path: str) -> None:
        self.show_status("Reading the folder…")
        self._run(
            lambda each: Wildcards(each.database).add(path),
            lambda _: self._reload(),
            TaskQueue.OWN_THREAD,
        )

    def _reload(self, wanted: str = "", then: Callable[[], object] | None = None) -> None:
        def work(library: Library) -> _Found:
            catalog = (wildcards := Wildcards(library.database)).catalog()
            return (wildcards.folders(), catalog, *catalog.listing())

        def show(found: _Found) -> None:
            folders, self._catalog, self._all, warnings = found
            chosen, count = self.folders.currentText(), self.folders.count()
            self.folders.clear()
            self.folders.addItems([str(folder) for folder in folders])
            self.folders.setCurrentIndex(len(folders) - 1)
            if count == len(folders):
                self.folders.setCurrentText(chosen)
            for each in (self.folders, self.reveal, self.remove):
                each.setEnabled(bool(folders))
            self._list(wanted)
            self.show_status("" if self._all else _EMPTY, warnings)
            self._state.refresh()
            if then:
                then()

        self._run(work, show, TaskQueue.OWN_THREAD)

    def _list(self, wanted: str = "") -> None:
        found = [each for each in self._all if matches_query(each.name, self.search.text())]
        names, wanted = [each.name for each in found], wanted or self._shown
        items = [QTreeWidgetItem([name, f"{lines:,}"]) for name, lines in found[:MAX_LISTED]]
        with QSignalBlocker(self.list):
            self._fill(items, names.index(wanted) if wanted in names else 0)
        self._show_lines()

    def _show_lines(self) -> None:
        item = self.list.currentItem()
        self.insert.setEnabled(item is not None)
        if (name := item.text(0) if item else "") != self._shown or not name:
            self._save(lambda: self._open(name), name)

    def _open(self, name: str) -> None:
        """Show a wildcard's file to edit, or if that is not safe, only its lines."""
        catalog = self._catalog
        self._show(name, None, "")
        if not name or catalog is None:
            return

        def read(_: Library) -> tuple[WildcardText | None, str, str]:
            first, *others = catalog.files_of(name)
            file = read_wildcard(first)
            if not (others or file.doubts or len(file.text) > MAX_EDITED_CHARS):
                return file, file.text, ""
            lines = catalog.lines(name)
            more = [f"… and {len(lines) - MAX_LINES:,} more"] if len(lines) > MAX_LINES else []
            cause = "is in several files" if others else "is too long, or not UTF-8"
            note = f"It {cause}, so edit it in another app: {first}"
            return None, "\n".join([*lines[:MAX_LINES], *more]), note

        def show(found: tuple[WildcardText | None, str, str]) -> None:
            if self._shown == name:
                self._show(name, *found)

        self._run(read, show)

    def _show(self, name: str, file: WildcardText | None, text: str, note: str = "") -> None:
        self._shown, self._file, self._was_refused = name, file, False
        self.name.clear()
        self.name.setVisible(not name)
        self.place.setText(f"In {file.path.name}, in {file.path.parent}" if file else note)
        self.lines.setReadOnly(bool(name) and file is None)
        self.lines.setPlainText(text)

    def _forget_refusal(self) -> None:
        self._was_refused = False

    def _begin_new(self) -> None:
        with QSignalBlocker(self.list):
            self.list.setCurrentIndex(self.list.rootIndex())
        self._show("", None, "")
        self.name.setFocus()

    def _save(self, then: Callable[[], object] | None = None, wanted: str = "") -> None:
        """Save any edit, and then go on. If it is refused, the edit stays on show."""
        if self._is_saving:
            return
        if not self.lines.document().isModified():
            if then:
                then()
            return
        file, name = self._file, self._shown or self.name.text()
        folder = Path(self.folders.currentText()) if self.folders.count() else None
        text = self.lines.toPlainText()

        def work(library: Library) -> WildcardText:
            if file:
                return rewrite_wildcard(file, text)
            return save_wildcard(library, name, text, folder)

        def saved(now: WildcardText) -> None:
            self._is_saving = self._was_refused = False
            self.lines.document().setModified(self.lines.toPlainText() != text)
            self._file, self._shown = now, self._shown or wildcard_name(name)
            if file is None:
                self.name.hide()
                self.place.setText(f"In {now.path.name}, in {now.path.parent}")
                with QSignalBlocker(self.search):
                    self.search.clear()
            self._reload(wanted, None if wanted else then)

        def refused(error: LongbrushError) -> None:
            self._is_saving, self._was_refused = False, True
            self.show_status("", [f"{error} Closing now discards the edit."])

        self._is_saving = True
        self._state.run(work, saved, refused, TaskQueue.OWN_THREAD)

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
