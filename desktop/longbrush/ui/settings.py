"""The few settings that belong to no room."""

import sys
from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QCheckBox, QDialog, QLayout, QWidget

from longbrush.core.launcher import add_to_menu
from longbrush.state.background import Lane
from longbrush.state.workspace import Workspace
from longbrush.ui.widgets import (
    STRETCH,
    OneLine,
    button,
    column,
    label,
    labelled,
    named,
    narrow_combo,
    open_folder,
    row,
)

SCHEMES = {"system": "As the system", "dark": "Dark", "light": "Light"}


class SettingsDialog(QDialog):
    def __init__(self, workspace: Workspace, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Settings")
        self._workspace, preferences, home = workspace, workspace.preferences, workspace.home
        self.scheme, self.note = narrow_combo(), OneLine("muted")
        for key, title in SCHEMES.items():
            self.scheme.addItem(title, key)
        self.scheme.setCurrentIndex(max(0, self.scheme.findData(preferences.scheme)))
        self.notify = QCheckBox("Tell the desktop when long work ends")
        self.notify.setChecked(preferences.notify)
        self.back_up = button("Back up now", self._back_up)
        self.back_up.setEnabled(workspace.studio is not None)
        workspace.opened.connect(lambda: self.back_up.setEnabled(True))
        chores = [self.back_up]
        if sys.platform == "linux":
            chores.append(button("Add to the applications menu", lambda: self._do(add_to_menu)))
        places = _place("Pictures", home.pictures), _place("Library", home.root)
        about = label(
            "The library is backed up daily. Backups hold no pictures or models.", "muted"
        )
        self.setLayout(
            column(
                label("Settings", "title"),
                column(labelled("Colours", self.scheme), self.notify),
                column(*places, about, row(*chores, STRETCH)),
                row(self.note, button("Close", self.accept)),
                gap=4,
                margin=5,
            )
        )
        self.setMinimumWidth(520)
        self.scheme.currentIndexChanged.connect(self._keep)
        self.scheme.currentIndexChanged.connect(
            lambda: self.note.setText("The colours change when you next open Longbrush.")
        )
        self.notify.toggled.connect(self._keep)

    def _keep(self) -> None:
        preferences = self._workspace.preferences
        preferences.scheme, preferences.notify = self.scheme.currentData(), self.notify.isChecked()
        self._workspace.save_preferences()

    def _back_up(self) -> None:
        if studio := self._workspace.studio:
            self._do(lambda: studio.library.database.backups.daily(again=True))

    def _do(self, write: Callable[[], Path]) -> None:
        self._workspace.background.run(
            Lane.OWN_THREAD, write, lambda path: self.note.setText(f"Wrote {path.name}")
        )


def _place(title: str, folder: Path) -> QLayout:
    (shown := OneLine("muted")).setText(str(folder))
    return labelled(
        title, shown, named(button("Open", lambda: open_folder(folder)), f"Open {title}")
    )
