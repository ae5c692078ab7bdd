"""The dark or light scheme. Choose it before importing `theme`, whose colours are constants."""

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
