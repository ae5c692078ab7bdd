"""Choosing, writing, importing and exporting styles."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QFileDialog, QLineEdit, QPlainTextEdit, QTreeWidgetItem

from longbrush.core.library.library import Library
from longbrush.core.library.prompts.styles import Style, Styles
from longbrush.core.library.spelling import folded
from longbrush.core.recipes.prompting.dynamic import PromptCompiler
from longbrush.state.editor import EditorState
from longbrush.ui.create.editor import PromptPanel
from longbrush.ui.create.list_dialog import SearchListDialog, matches_query
from longbrush.ui.layouts import STRETCH, column, row
from longbrush.ui.widgets import button, label, named

_HINT = "A ticked style is added after your prompt, or around it where it says {prompt}."
_EMPTY = "No styles yet. Write one on the right, or import a styles.csv."
_NONE = Style("", "")


class StylesDialog(SearchListDialog):
    """The styles dialog. Edits are saved on leaving a style, so that nothing is lost."""

    TITLE = "Styles"

    def __init__(self, state: EditorState, editor: PromptPanel) -> None:
        super().__init__(state, editor)
        self._all: list[Style] = []
        self._listed: list[Style] = []
        self._deleted: list[Style] = []
        self._shown = _NONE
        self.name = named(QLineEdit(placeholderText="Name"), "The style's name")
        self.prompt = named(QPlainTextEdit(tabChangesFocus=True), "The style's prompt")
        self.prompt.setPlaceholderText("ink wash of {prompt}, rice paper")
        self.negative = named(QPlainTextEdit(tabChangesFocus=True), "The style's negative prompt")
        self.negative.setPlaceholderText("Negative prompt")
        self.negative.setFixedHeight(96)
        self.new = button("New from the prompt", lambda: self._save(self._begin_new))
        self.save = button("Save", self._save)
        self.delete = button("Delete", self._delete, "danger")
        self.undo = button("Undo", self._undelete)
        self.spell_out = button(
            "Write into the prompt", lambda: self._save(self._write_into_prompt)
        )
        self.spell_out.setToolTip("Put the ticked styles' words in the prompt, to edit them there")
        self._lay_out()
        self.search.textChanged.connect(self._list)
        self.search.returnPressed.connect(self._toggle_current)
        self.list.itemChanged.connect(self._tick)
        self.list.currentItemChanged.connect(self._show_current)

    def _lay_out(self) -> None:
        actions = row(self.new, STRETCH, self.undo, self.delete, self.save)
        fields = column(self.name, self.prompt, self.negative, actions)
        body = row(column(self.search, self.list), fields, gap=4)
        body.setStretch(0, 2)
        body.setStretch(1, 3)
        files = button("Import…", self._ask_import), button("Export…", self._ask_export)
        foot = row(*files, STRETCH, self.spell_out, button("Done", self.accept))
        self.setLayout(column(label(_HINT, "muted", wrap=True), body, self.outcome, foot, margin=4))

    def begin(self) -> None:
        super().begin()
        self._change(lambda styles: self._shown.name)

    def done(self, result: int) -> None:
        """Save and close. Escape discards an edit only if saving it has been refused."""
        was_refused = self.outcome.property("kind") == "failure"
        if result == SearchListDialog.DialogCode.Rejected and was_refused:
            self._show(self._shown)
        self._save(lambda: SearchListDialog.done(self, result))

    def import_file(self, path: str) -> None:
        def done(result: tuple[list[Style], list[str]]) -> None:
            said = f"Styles imported: {len(result[0])}."
            self._change(lambda styles: self._shown.name, lambda: self.show_status(said, result[1]))

        self._run(lambda library: Styles(library.database).import_csv(Path(path)), done)

    def export_file(self, path: str) -> None:
        self._run(
            lambda library: Styles(library.database).export_csv(Path(path), replace=True),
            lambda count: self.show_status(f"Styles written to {path}: {count}."),
        )

    def _change(
        self, change: Callable[[Styles], str], then: Callable[[], object] | None = None
    ) -> None:
        """Run `change` in the background, reload, and show the style whose name it returns."""

        def work(library: Library) -> tuple[str, list[Style]]:
            return change(styles := Styles(library.database)), styles.all()

        def done(result: tuple[str, list[Style]]) -> None:
            self._all = result[1]
            wanted = (each for each in self._all if folded(each.name) == folded(result[0]))
            self._show(next(wanted, next(iter(self._all), _NONE)))
            self._list()
            self.show_status("" if self._all else _EMPTY)
            self._state.refresh()
            if then:
                then()

        self._run(work, done)

    def _list(self) -> None:
        self._listed = [s for s in self._all if matches_query(" ".join(s), self.search.text())]
        ticked = set(map(folded, self._editor.styles))
        items = [QTreeWidgetItem([style.name]) for style in self._listed]
        for item, style in zip(items, self._listed, strict=True):
            is_ticked = folded(style.name) in ticked
            item.setCheckState(0, Qt.CheckState.Checked if is_ticked else Qt.CheckState.Unchecked)
        with QSignalBlocker(self.list):
            self._fill(items, self._listed.index(self._shown) if self._shown in self._listed else 0)
        if self._typed() == self._shown:
            self._show_current()
        self.undo.setVisible(bool(self._deleted))
        self.spell_out.setEnabled(bool(ticked))

    def _typed(self) -> Style:
        return Style(self.name.text(), self.prompt.toPlainText(), self.negative.toPlainText())

    def _show(self, style: Style) -> None:
        self.name.setText(style.name)
        self.prompt.setPlainText(style.prompt)
        self.negative.setPlainText(style.negative)
        self._shown = self._typed()._replace(name=style.name)
        self.delete.setEnabled(bool(style.name))

    def _show_current(self) -> None:
        if self._row >= 0 and (style := self._listed[self._row]).name != self._shown.name:
            self._save(lambda: self._show(style), show=style.name)

    def _save(self, then: Callable[[], object] | None = None, show: str | None = None) -> None:
        typed, before = self._typed(), self._shown

        def save(styles: Styles) -> str:
            styles.save(typed, in_place_of=before.name)
            return show or typed.name

        def saved() -> None:
            self._rename(before.name, " ".join(typed.name.split()))
            self.show_status(f"Saved {typed.name}.")
            if then:
                then()

        if typed != before:
            self._change(save, saved)
        elif then:
            then()

    def _rename(self, old: str, new: str) -> None:
        """Rename a style among the editor's ticked styles, or untick it if `new` is empty."""
        names = (new if folded(name) == folded(old) else name for name in self._editor.styles)
        self._editor.set_styles(tuple(filter(None, names)))
        self._list()

    def _tick(self, item: QTreeWidgetItem) -> None:
        others = [name for name in self._editor.styles if folded(name) != folded(item.text(0))]
        own = [item.text(0)] if item.checkState(0) == Qt.CheckState.Checked else []
        self._editor.set_styles((*others, *own))
        self.spell_out.setEnabled(bool(self._editor.styles))

    def _toggle_current(self) -> None:
        if item := self.list.currentItem():
            is_ticked = item.checkState(0) == Qt.CheckState.Checked
            item.setCheckState(0, Qt.CheckState.Unchecked if is_ticked else Qt.CheckState.Checked)

    def _begin_new(self) -> None:
        with QSignalBlocker(self.list):
            self.list.setCurrentIndex(self.list.rootIndex())
        self._show(Style("", self._editor.prompt.text, self._editor.negative.text))
        self.name.setFocus()

    def _delete(self) -> None:
        self._deleted.append(style := self._shown)
        self.delete.setEnabled(False)
        self._change(
            lambda styles: styles.remove(style.name).name, lambda: self._rename(style.name, "")
        )

    def _undelete(self) -> None:
        def put_back(styles: Styles) -> str:
            styles.save(style, in_place_of="")
            return style.name

        style = self._deleted.pop()
        self.undo.setVisible(bool(self._deleted))
        self._save(lambda: self._change(put_back))

    def _write_into_prompt(self) -> None:
        def done(texts: tuple[str, str]) -> None:
            self._editor.write(*texts)
            self.accept()

        typed = self._editor.prompt.text, self._editor.negative.text, self._editor.styles
        self._run(lambda library: PromptCompiler(library).with_styles(*typed), done)

    def _ask_import(self) -> None:
        chooser = self._choose(
            "Import styles", lambda path: self._save(lambda: self.import_file(path))
        )
        chooser.setFileMode(QFileDialog.FileMode.ExistingFile)
        chooser.setNameFilters(["Styles (*.csv *.tsv *.txt)", "All files (*)"])
        chooser.open()

    def _ask_export(self) -> None:
        chooser = self._choose(
            "Export styles", lambda path: self._save(lambda: self.export_file(path))
        )
        chooser.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        chooser.setDefaultSuffix("csv")
        chooser.selectFile("styles.csv")
        chooser.open()
