"""Dark or light. Colours are constants, so this is settled before `theme` is first imported."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication

is_light = False


def choose(preference: str) -> None:
    global is_light
    hints, schemes = QGuiApplication.styleHints(), Qt.ColorScheme
    is_light = preference == "light" or (
        preference == "system" and hints.colorScheme() == schemes.Light
    )
    hints.setColorScheme(schemes.Light if is_light else schemes.Dark)  # for the title bar
