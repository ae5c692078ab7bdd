"""The dialog that exports pictures."""

from pathlib import Path

from PySide6.QtCore import QStandardPaths
from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from longbrush.core.library.gallery.exports import ExportOptions
from longbrush.state.gallery.gallery import GalleryState
from longbrush.ui.dialogs import InputDialog, ask_folder
from longbrush.ui.inputs import narrow_combo
from longbrush.ui.layouts import labelled
from longbrush.ui.widgets import icon_button, label
from longbrush_agent.contract.wording import plural

FORMATS = {"png": "PNG, lossless", "jpeg": "JPEG, opens anywhere", "webp": "WebP, small"}


class ExportDialog(InputDialog):
    def __init__(self, state: GalleryState, parent: QWidget) -> None:
        ids, preferences = state.browser.selected(), state.preferences
        usual = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.PicturesLocation)
        self.folder = QLineEdit(preferences.export_folder or str(Path(usual, "Longbrush exports")))
        self.format = narrow_combo(FORMATS, preferences.export_format)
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
            self.metadata,
            label("These are copies, and no file is overwritten.", "muted"),
        )
        super().__init__(parent, f"Export {plural(len(ids), 'picture')}", "Export", *body)
        self.require_text(self.folder)
        self.accepted.connect(lambda: self._export(state, ids))

    def _export(self, state: GalleryState, ids: list[int]) -> None:
        folder = self.folder.text().strip().strip('"')  # Windows copies a path in quotes
        kind, with_metadata = self.format.currentData(), self.metadata.isChecked()
        state.update_preferences(
            export_folder=folder, export_format=kind, export_metadata=with_metadata
        )
        destination = Path.home() / Path(folder).expanduser()
        state.tasks.export(ids, ExportOptions(destination, kind, with_metadata))
