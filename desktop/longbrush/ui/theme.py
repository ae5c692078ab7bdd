"""The design tokens, and the palette and style sheet that are made from them."""

import functools
from string import Template

from PySide6.QtGui import QColor, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from longbrush.core.home import RESOURCES

WELL, PANEL, RAISED = "#191a1d", "#26282d", "#3a3d44"
TEXT, MUTED = "#e9eaed", "#a9adb6"
ACCENT, FAILURE = "#7cb8ff", "#ff8a80"
STEP = 4  # every gap is a multiple of this
CONTROL_PX = 28
SMALL_PX, BODY_PX, TITLE_PX = 12, 13, 16


@functools.cache
def icon(name: str) -> QIcon:
    return QIcon(str(RESOURCES / "icons" / f"{name}.svg"))


def apply_theme(app: QApplication) -> None:
    app.setStyle("Fusion")
    role = QPalette.ColorRole
    colours = {
        PANEL: (role.Window, role.Button, role.AlternateBase, role.ToolTipBase),
        WELL: (role.Base, role.HighlightedText),
        TEXT: (role.WindowText, role.Text, role.ButtonText, role.ToolTipText),
        MUTED: (role.PlaceholderText,),
        ACCENT: (role.Highlight, role.Link, role.Accent),
    }
    palette = QPalette(QColor(PANEL))
    for colour, roles in colours.items():
        for each in roles:
            palette.setColor(each, QColor(colour))
    app.setPalette(palette)
    font = app.font()
    font.setPixelSize(BODY_PX)
    app.setFont(font)
    files = [RESOURCES / "theme.qss", *sorted(RESOURCES.glob("theme-*.qss"))]
    sheet = Template("".join(file.read_text("utf-8") for file in files)).substitute(
        well=WELL,
        panel=PANEL,
        raised=RAISED,
        text=TEXT,
        muted=MUTED,
        accent=ACCENT,
        failure=FAILURE,
        inner=CONTROL_PX - 2,
        small=SMALL_PX,
        title=TITLE_PX,
        icons=(RESOURCES / "icons").as_posix(),
    )
    app.setStyleSheet(sheet)
    app.setWindowIcon(icon("longbrush"))
