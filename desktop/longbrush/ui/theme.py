"""The design tokens, and the palette and style sheet that are made from them."""

import atexit
import functools
import re
import shutil
import tempfile
from pathlib import Path
from string import Template

from PySide6.QtGui import QColor, QIcon, QPainter, QPalette
from PySide6.QtWidgets import QApplication

from longbrush.core.home import RESOURCES
from longbrush.ui import scheme

DARK = "#191a1d", "#26282d", "#3a3d44", "#e9eaed", "#a9adb6", "#7cb8ff", "#ff8a80"
LIGHT = "#ffffff", "#f0f1f3", "#d3d6dc", "#1b1d21", "#50555f", "#0b57a8", "#a82018"
WELL, PANEL, RAISED, TEXT, MUTED, ACCENT, FAILURE = LIGHT if scheme.is_light else DARK
STEP = 4  # every gap is a multiple of this
CONTROL_PX = 28
SMALL_PX, BODY_PX, TITLE_PX = 12, 13, 16


@functools.cache
def _icons() -> Path:
    """Return the icon folder: for the light scheme, recoloured copies, since QSS needs files."""
    if not scheme.is_light:
        return RESOURCES / "icons"
    folder, light = Path(tempfile.mkdtemp(prefix="longbrush-")), dict(zip(DARK, LIGHT, strict=True))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for path in RESOURCES.glob("icons/*.svg"):
        drawing = re.sub("|".join(DARK), lambda it: light[it[0]], path.read_text("utf-8"))
        (folder / path.name).write_text(drawing, "utf-8")
    return folder


@functools.cache
def icon(name: str) -> QIcon:
    return QIcon(str(_icons() / f"{name}.svg"))


def use_small_font(painter: QPainter) -> None:
    font = painter.font()
    font.setPixelSize(SMALL_PX)
    painter.setFont(font)


def apply_palette(app: QApplication) -> None:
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
    app.setWindowIcon(QIcon(str(RESOURCES / "icons" / "longbrush.svg")))


def apply_style_sheet(app: QApplication) -> None:
    """Apply the style sheet. Call this after building the window: under a style sheet, a widget
    is restyled whenever it is moved into a layout, which doubles the build time."""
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
        icons=_icons().as_posix(),
    )
    app.setStyleSheet(sheet)
