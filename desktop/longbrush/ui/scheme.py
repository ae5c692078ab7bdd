"""Whether the dark or the light scheme is in use. `appearance` changes it in a running window."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication

is_light = False


def choose(preference: str) -> None:
    global is_light
    hints, schemes = QGuiApplication.styleHints(), Qt.ColorScheme
    # This colours the title bar. Unknown lets the system's own scheme show through again.
    forced = {"light": schemes.Light, "dark": schemes.Dark}
    hints.setColorScheme(forced.get(preference, schemes.Unknown))
    is_light = forced.get(preference, hints.colorScheme()) == schemes.Light
