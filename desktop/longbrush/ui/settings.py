"""The Settings dialog: colours, notifications, folders and backups."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QDialog, QWidget

from longbrush.core.home import Home, choose_home
from longbrush.core.launcher import add_to_menu
from longbrush.core.setup.library_copy import copy_library
from longbrush.state.background import TaskQueue
from longbrush.state.task import BackgroundTask
from longbrush.state.workspace import Workspace
from longbrush.ui.appearance import switch_scheme
from longbrush.ui.dialogs import ask_folder
from longbrush.ui.folders import FoldersPanel
from longbrush.ui.inputs import narrow_combo
from longbrush.ui.layouts import STRETCH, column, labelled, lay_out_dialog, row
from longbrush.ui.widgets import ElidedLabel, ProgressBar, button, label, styled
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import format_size

SCHEMES = {"system": "As the system", "dark": "Dark", "light": "Light"}


class LibraryFolderPanel(QWidget):
    """Controls to copy the library to another folder, and to choose which library opens."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._copy = workspace, Path()
        self.copy = button(
            "Copy to a folder…", lambda: ask_folder(self, "Copy the library to", self.copy_to)
        )
        self.other = button(
            "Open another library…", lambda: ask_folder(self, "Open a library", self.choose)
        )
        self.usual = button("Open the usual one", lambda: self.choose(None))
        self.use_copy = button("Use the copy from now on", lambda: self.choose(self._copy))
        self.meter, self.status = ProgressBar(), label(kind="muted", wrap=True)
        buttons = row(self.copy, self.other, self.usual, STRETCH)
        self.setLayout(column(buttons, self.status, self.meter, row(self.use_copy, STRETCH)))
        self.usual.setVisible(workspace.home.is_chosen)
        self.copy.setEnabled(workspace.studio is not None)
        workspace.opened.connect(lambda: self.copy.setEnabled(True))
        self._show_status(
            "A copy holds the library, pictures and models, and opens on any drive or computer."
        )

    def copy_to(self, folder: Path) -> None:
        def on_bytes(done: int, total: int) -> None:
            task.report(f"Copying: {format_size(done)} of {format_size(total)}", done, total)

        def show() -> None:
            self.status.setText(task.stage or self.status.text())
            self.meter.set_fraction(task.share)

        if studio := self._workspace.studio:
            self._show_status("Preparing the copy…", is_busy=True)
            task, work = BackgroundTask(), functools.partial(copy_library, studio, folder, on_bytes)
            task.start(self._workspace.background, work, self._copied, self._fail, show)

    def choose(self, folder: Path | None) -> None:
        def chosen(home: Home) -> None:
            text = f"Close Longbrush and start it again, and it opens the library in {home.root}."
            self._show_status(text)

        work = functools.partial(choose_home, folder)
        self._workspace.background.run(TaskQueue.OWN_THREAD, work, chosen, self._fail)

    def _copied(self, root: Path) -> None:
        self._copy = root
        text = f"The library is copied to {root}. What you draw here from now on is not in it."
        self._show_status(text)
        self.use_copy.show()
        _fit(self.window())

    def _fail(self, error: LongbrushError) -> None:
        self._show_status(str(error), "failure")

    def _show_status(self, text: str, kind: str = "muted", is_busy: bool = False) -> None:
        styled(self.status, kind).setText(text)
        self.meter.setVisible(is_busy)
        self.use_copy.hide()
        self.copy.setEnabled(self._workspace.studio is not None and not is_busy)
        for each in (self.other, self.usual):
            each.setEnabled(not is_busy)
        _fit(self.window())


def _fit(dialog: QWidget) -> None:
    """Resize a dialog, which does not grow by itself for wrapped text or a wide font."""

    def resize() -> None:
        width = max(dialog.width(), dialog.minimumSizeHint().width())
        dialog.resize(width, dialog.heightForWidth(width))

    QTimer.singleShot(0, dialog, resize)


class SettingsDialog(QDialog):
    def __init__(self, workspace: Workspace, parent: QWidget) -> None:
        super().__init__(parent)
        self._workspace, preferences = workspace, workspace.preferences
        self.scheme, self.note = narrow_combo(SCHEMES, preferences.scheme), ElidedLabel("muted")
        self.notify = QCheckBox("Show a notification when long work ends")
        self.notify.setChecked(preferences.notify)
        self.back_up = button("Back up now", self._back_up)
        self.back_up.setEnabled(workspace.studio is not None)
        workspace.opened.connect(lambda: self.back_up.setEnabled(True))
        buttons = [self.back_up]
        if sys.platform == "linux":
            add = functools.partial(self._write_file, add_to_menu)
            buttons.append(button("Add to the applications menu", add))
        self.folders = FoldersPanel(workspace)
        self.library_folder = LibraryFolderPanel(workspace)
        about = "The library is backed up daily. Backups hold no pictures or models."
        lay_out_dialog(
            self,
            "Settings",
            label("Settings", "title"),
            column(labelled("Theme", self.scheme), self.notify),
            column(label("Folders", "heading"), self.folders),
            column(label("Copies and backups", "heading"), self.library_folder),
            column(row(*buttons, STRETCH), label(about, "muted")),
            row(self.note, button("Close", self.accept)),
        )
        self.setMinimumWidth(600)
        self.scheme.currentIndexChanged.connect(self._save)
        self.scheme.currentIndexChanged.connect(lambda: switch_scheme(preferences.scheme))
        self.notify.toggled.connect(self._save)
        self.folders.resized.connect(lambda: _fit(self))

    def showEvent(self, event: QShowEvent) -> None:
        self.folders.refresh()  # a command may have moved one
        super().showEvent(event)

    def _save(self) -> None:
        preferences = self._workspace.preferences
        preferences.scheme, preferences.notify = self.scheme.currentData(), self.notify.isChecked()
        self._workspace.save_preferences()

    def _back_up(self) -> None:
        if studio := self._workspace.studio:
            self._write_file(lambda: studio.library.database.backups.daily(again=True))

    def _write_file(self, write: Callable[[], Path]) -> None:
        self._workspace.background.run(
            TaskQueue.OWN_THREAD, write, lambda path: self.note.setText(f"Wrote {path.name}")
        )
