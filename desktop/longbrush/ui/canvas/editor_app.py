"""Choosing the app that Edit in another app opens."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from longbrush.ui.dialogs import InputDialog
from longbrush.ui.inputs import narrow_combo
from longbrush.ui.layouts import row
from longbrush.ui.widgets import button, label, named

# Each editor's command, and where its Windows and macOS installers put it.
_EDITORS = {
    "Krita": ("krita", "Krita*/bin/krita.exe", "krita.app"),
    "Photoshop": ("photoshop", "Adobe/Adobe Photoshop*/Photoshop.exe", "Adobe Photoshop*/*.app"),
    "GIMP": ("gimp", "GIMP*/bin/gimp-[0-9]*.exe", "GIMP*.app"),
    "Paint.NET": ("paintdotnet", "paint.net/paintdotnet.exe", ""),
    "Paint": ("mspaint", "", ""),
}


def installed_editors() -> dict[str, str]:
    """Return the names of the well-known editors that this computer has, by path."""
    is_mac, found = sys.platform == "darwin", {}
    folder = "/Applications" if is_mac else os.environ.get("PROGRAMFILES")
    for name, (command, on_windows, on_mac) in _EDITORS.items():
        pattern = on_mac if is_mac else on_windows
        installed = sorted(Path(folder).glob(pattern)) if folder and pattern else []
        if path := str(installed[-1]) if installed else shutil.which(command):
            found[path] = name
    return found


class EditorAppDialog(InputDialog):
    def __init__(self, parent: QWidget, current: str, on_chosen: Callable[[str], object]) -> None:
        apps = ({current: Path(current).stem} if current else {}) | installed_editors()
        self.apps = named(narrow_combo(apps, current), "App")
        self.apps.setPlaceholderText("No well-known editor was found")
        self.browse = button("Another app…", self._browse)
        hint = "The app gets a copy of the picture. Each time you save the copy, it comes back."
        body = label(hint, "muted", wrap=True), row(self.apps, self.browse)
        super().__init__(parent, "Choose the app for editing", "Use this app", *body)
        self.ok_button.setEnabled(bool(apps))
        self.accepted.connect(lambda: on_chosen(self.apps.currentData()))

    def _browse(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Choose an app")[0]:
            self.apps.insertItem(0, Path(name).stem, name)
            self.apps.setCurrentIndex(0)
            self.ok_button.setEnabled(True)
