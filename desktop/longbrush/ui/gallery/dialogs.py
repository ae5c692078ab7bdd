"""The gallery's few questions. None blocks the window's other work."""

from collections.abc import Callable, Iterable
from pathlib import Path

from PySide6.QtCore import QStandardPaths, Qt
from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QFileDialog,
    QLineEdit,
    QPlainTextEdit,
    QWidget,
)

from longbrush.core.library.gallery.change import pictures
from longbrush.core.library.gallery.exports import Export
from longbrush.core.library.gallery.marks import MAX_NAME_CHARS
from longbrush.state.gallery.room import GalleryState
from longbrush.ui.widgets import (
    STRETCH,
    Item,
    button,
    column,
    icon_button,
    label,
    labelled,
    named,
    narrow_combo,
    row,
)

FORMATS = {"png": "PNG, lossless", "jpeg": "JPEG, opens anywhere", "webp": "WebP, small"}


class _Dialog(QDialog):
    def __init__(self, parent: QWidget, title: str, verb: str, *body: Item) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.go, self.cancel = button(verb, self.accept), button("Cancel", self.reject)
        self.go.setDefault(True)
        buttons = row(STRETCH, self.cancel, self.go)
        self.setLayout(column(label(title, "title"), *body, buttons, gap=3, margin=4))
        self.setMinimumWidth(440)

    def require(self, field: QLineEdit) -> None:
        field.textChanged.connect(lambda text: self.go.setEnabled(bool(text.strip())))
        self.go.setEnabled(bool(field.text().strip()))


class ExportDialog(_Dialog):
    def __init__(self, state: GalleryState, parent: QWidget) -> None:
        ids, habits = state.browser.selected(), state.habits
        usual = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.PicturesLocation)
        self.folder = QLineEdit(habits.export_folder or str(Path(usual, "Longbrush exports")))
        self.format = narrow_combo()
        for kind, words in FORMATS.items():
            self.format.addItem(words, kind)
        self.format.setCurrentIndex(max(0, self.format.findData(habits.export_format)))
        self.metadata = QCheckBox("Keep the prompt and settings in the files")
        self.metadata.setChecked(habits.export_metadata)
        browse = icon_button(
            "folder",
            "Choose a folder",
            lambda: ask_folder(self, "Export to", lambda path: self.folder.setText(str(path))),
        )
        body = (
            labelled("Folder", self.folder, browse),
            labelled("Format", self.format),
            self.metadata,
            label("These are copies, and no file is overwritten.", "muted"),
        )
        super().__init__(parent, f"Export {pictures(len(ids))}", "Export", *body)
        self.require(self.folder)
        self.accepted.connect(lambda: self._export(state, ids))

    def _export(self, state: GalleryState, ids: list[int]) -> None:
        folder = self.folder.text().strip().strip('"')  # Windows copies a path in quotes
        kind, with_metadata = self.format.currentData(), self.metadata.isChecked()
        state.remember(export_folder=folder, export_format=kind, export_metadata=with_metadata)
        state.chores.export(
            ids, Export(Path.home() / Path(folder).expanduser(), kind, with_metadata)
        )


def ask_name(
    parent: QWidget, title: str, verb: str, on_name: Callable[[str], object], start: str = ""
) -> None:
    field = named(QLineEdit(start, maxLength=MAX_NAME_CHARS), "Name")
    field.selectAll()
    dialog = _Dialog(parent, title, verb, field)
    dialog.require(field)
    dialog.accepted.connect(lambda: on_name(field.text()))
    dialog.open()


def ask_choice(
    parent: QWidget, title: str, verb: str, on_name: Callable[[str], object], names: list[str]
) -> None:
    """One of the names, or a new one."""
    choice, field = named(narrow_combo(), "Name"), QLineEdit(maxLength=MAX_NAME_CHARS)
    choice.setLineEdit(field)
    choice.addItems(names)
    dialog = _Dialog(parent, title, verb, label("Choose one, or type a new name.", "muted"), choice)
    dialog.require(field)
    dialog.accepted.connect(lambda: on_name(field.text()))
    dialog.open()


def ask_folder(parent: QWidget, title: str, on_folder: Callable[[Path], object]) -> None:
    dialog = QFileDialog(parent, title, fileMode=QFileDialog.FileMode.Directory)
    dialog.setOption(QFileDialog.Option.ShowDirsOnly)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.fileSelected.connect(lambda name: on_folder(Path(name)))
    dialog.open()


def show_lines(parent: QWidget, title: str, lines: Iterable[str]) -> None:
    text = named(QPlainTextEdit("\n".join(lines), readOnly=True), title)
    dialog = _Dialog(parent, title, "Close", text)
    dialog.cancel.hide()
    dialog.resize(760, 440)
    dialog.open()
