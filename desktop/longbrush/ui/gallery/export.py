"""The dialog that exports pictures."""

from pathlib import Path

from PySide6.QtCore import QStandardPaths
from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from longbrush.core.library.gallery.export_log import EXPORT_FOLDER
from longbrush.core.library.gallery.exports import ExportOptions
from longbrush.core.library.pictures.export import SUFFIXES
from longbrush.core.library.pictures.export_naming import (
    DEFAULT_NAME,
    NAME_FIELDS,
    check_name_pattern,
    export_name,
    fitted_size,
    parse_export_size,
)
from longbrush.state.gallery.gallery import GalleryState
from longbrush.ui.dialogs import InputDialog, ask_folder
from longbrush.ui.inputs import narrow_combo
from longbrush.ui.layouts import labelled
from longbrush.ui.widgets import ElidedLabel, icon_button, label, show_text
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.wording import plural

FORMATS = {"png": "PNG, lossless", "jpeg": "JPEG, opens anywhere", "webp": "WebP, small"}


class ExportDialog(InputDialog):
    def __init__(self, state: GalleryState, parent: QWidget) -> None:
        ids, preferences = state.browser.selected(), state.preferences
        usual = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.PicturesLocation)
        self.folder = QLineEdit(preferences.export_folder or str(Path(usual, EXPORT_FOLDER)))
        self.format = narrow_combo(FORMATS, preferences.export_format)
        self.longest = QLineEdit(preferences.export_size)
        self.longest.setPlaceholderText("As they are; or at most 2048, or 1920x1080")
        self.pattern = QLineEdit(preferences.export_name, placeholderText=DEFAULT_NAME)
        self.example, self.problem = ElidedLabel(), label("", "failure", wrap=True)
        self._count, self._first = len(ids), state.browser.entries.get(next(iter(ids), None))
        self.metadata = QCheckBox("Keep the prompt and settings in the files")
        self.metadata.setChecked(preferences.export_metadata)
        browse = icon_button(
            "folder",
            "Choose a folder",
            lambda: ask_folder(self, "Export to", lambda path: self.folder.setText(str(path))),
        )
        body = (
            labelled("Folder", self.folder, browse),
            labelled("Format", self.format),
            labelled("Size", self.longest),
            labelled("Name", self.pattern),
            label(f"Names can use {' '.join(f'{{{each}}}' for each in NAME_FIELDS)}", "muted"),
            self.metadata,
            self.example,
            self.problem,
            label("These are copies. None is enlarged, and no file is overwritten.", "muted"),
        )
        super().__init__(parent, f"Export {plural(len(ids), 'picture')}", "Export", *body)
        for field in (self.folder, self.longest, self.pattern):
            field.textChanged.connect(self._check)
        self.format.currentIndexChanged.connect(self._check)
        self._check()
        self.accepted.connect(lambda: self._export(state, ids))

    def _size_and_name(self) -> tuple[tuple[int, int] | None, str]:
        check_name_pattern(name := self.pattern.text().strip() or DEFAULT_NAME)
        return parse_export_size(self.longest.text()), name

    def _check(self) -> None:
        """Show what the first copy will be, or what is wrong."""
        problem = example = ""
        try:
            box, pattern = self._size_and_name()
        except LongbrushError as error:
            problem = str(error)
        else:
            if first := self._first:
                size = fitted_size((first.facts.width, first.facts.height), box)
                number = "1".zfill(len(str(self._count)))
                name = export_name(pattern, first.path, first.facts, size, number, first.made_at)
                name += SUFFIXES[self.format.currentData()]
                example = f"For example: {name}, {size[0]}×{size[1]}"
        show_text(self.problem, problem)
        show_text(self.example, example)
        self.ok_button.setEnabled(bool(self.folder.text().strip()) and not problem)

    def _export(self, state: GalleryState, ids: list[int]) -> None:
        folder = self.folder.text().strip().strip('"')  # Windows copies a path in quotes
        kind, with_metadata = self.format.currentData(), self.metadata.isChecked()
        state.update_preferences(
            export_folder=folder,
            export_format=kind,
            export_metadata=with_metadata,
            export_size=self.longest.text(),
            export_name=self.pattern.text(),
        )
        destination = Path.home() / Path(folder).expanduser()
        state.tasks.export(
            ids, ExportOptions(destination, kind, with_metadata, *self._size_and_name())
        )
