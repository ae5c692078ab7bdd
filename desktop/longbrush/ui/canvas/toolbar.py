"""The row of tools above the canvas."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QAction, QActionGroup, QColor, QIcon, QPixmap
from PySide6.QtWidgets import QColorDialog, QMenu, QSlider, QToolButton, QWidget

from longbrush.state.canvas.canvas import CanvasState
from longbrush.state.canvas.document import InvertMark
from longbrush.ui.canvas.gestures import CanvasTool
from longbrush.ui.canvas.view import ZOOM_STEP, CanvasView
from longbrush.ui.inputs import ignoring_wheel, number_box
from longbrush.ui.layouts import STRETCH, row
from longbrush.ui.shortcuts import add_shortcut
from longbrush.ui.theme import icon
from longbrush.ui.widgets import icon_button, menu_button, named

# Each tool's icon, name and key.
TOOLS = {
    CanvasTool.MASK_BRUSH: ("mask", "Mask brush", "B"),
    CanvasTool.LASSO: ("lasso", "Mask lasso", "L"),
    CanvasTool.RECTANGLE: ("rectangle", "Mask rectangle", "R"),
    CanvasTool.COLOUR_BRUSH: ("brush", "Colour brush", "C"),
    CanvasTool.PICKER: ("picker", "Pick a colour from the picture", "I"),
    CanvasTool.PAN: ("pan", "Move the view", "H"),
}
MAX_BRUSH_PX = 2000
BRUSH_SHARE = 1 / 12  # of a new picture's long side
PAN_KEY_PX = 64
_SLIDER_STEPS = 100


class CanvasToolbar(QWidget):
    """Its keys work while the focus is anywhere in `panel`. `menu` has the rarer actions."""

    def __init__(self, panel: QWidget, view: CanvasView, canvas: CanvasState) -> None:
        super().__init__()
        self._panel, self._view, self._canvas = panel, view, canvas
        self._long_side = 0
        self._tool_group = QActionGroup(self)
        self.tools = {tool: self._tool_button(tool) for tool in TOOLS}
        self.erase = self._button("eraser", "Erase with the tool", self._follow_erase, "E")
        self.erase.defaultAction().setCheckable(True)
        self.swatch = icon_button("brush", "Choose the brush's colour", self._ask_colour)
        self.brush = named(number_box(1, MAX_BRUSH_PX), "Brush size")
        self.brush.setSuffix(" px")
        self.brush.setFixedWidth(76)
        self._slider = named(ignoring_wheel(QSlider(Qt.Orientation.Horizontal)), "Brush size")
        self._slider.setRange(0, _SLIDER_STEPS)
        self._slider.setMaximumWidth(120)
        self.invert = self._button("invert", "Invert the mask", self._invert, "Ctrl+Shift+I")
        self.undo = self._button("undo", "Undo", canvas.undo, "Ctrl+Z")
        self.redo = self._button("redo", "Redo", canvas.redo, "Ctrl+Shift+Z", "Ctrl+Y")
        self.menu = QMenu(self)
        self.clear_mask = self.add_action("Clear the mask", lambda: canvas.edit(mask=()), "Ctrl+D")
        self.clear_paint = self.add_action("Clear the paint", lambda: canvas.edit(paint=()))
        self.zoom = self._zoom_button()
        self._lay_out()
        self._wire()

    def add_action(self, text: str, act: Callable[[], object], *keys: str) -> QAction:
        self.menu.addAction(action := add_shortcut(self._panel, text, act, *keys))
        return action

    def choose(self, tool: CanvasTool) -> None:
        self._view.tool = tool
        self.tools[tool].defaultAction().setChecked(True)
        self._view.update()

    def set_colour(self, colour: QColor) -> None:
        self._view.colour = colour
        (swatch := QPixmap(32, 32)).fill(colour)
        self.swatch.setIcon(QIcon(swatch))

    def _lay_out(self) -> None:
        tools = list(self.tools.values())
        groups = (
            row(*tools[:3], self.invert, gap=0),
            row(tools[3], self.swatch, tools[4], gap=0),
            row(self.erase, tools[5], gap=0),
            row(self._slider, self.brush, gap=1),
        )
        more = menu_button("more", "More for the canvas", self.menu)
        ends = row(self.undo, self.redo, self.zoom, more, gap=0)
        self.setLayout(row(*groups, STRETCH, ends, gap=3))

    def _wire(self) -> None:
        view, brush = self._view, self.brush
        self._slider.valueChanged.connect(lambda at: brush.setValue(self._brush_at(at)))
        brush.valueChanged.connect(self._follow_brush)
        for text, key, factor in (("Smaller brush", "[", 0.8), ("Larger brush", "]", 1.25)):
            add_shortcut(self._panel, text, partial(self._scale_brush, factor), key)
        for key, x, y in (("Left", 1, 0), ("Right", -1, 0), ("Up", 0, 1), ("Down", 0, -1)):
            pan = partial(view.pan_by, QPointF(x, y) * PAN_KEY_PX)
            add_shortcut(view, f"Look {key.lower()}", pan, f"Shift+{key}")
        view.picked.connect(self._paint_with)
        view.zoomed.connect(
            lambda: self.zoom.setText(f"{view.zoom * view.devicePixelRatioF():.0%}")
        )
        self._canvas.changed.connect(self._follow_canvas)
        self.choose(CanvasTool.MASK_BRUSH)
        self.set_colour(view.colour)
        self._follow_canvas()

    def _button(self, symbol: str, text: str, act: Callable[[], object], *keys: str) -> QToolButton:
        action = add_shortcut(self._panel, text, act, *keys)
        action.setIcon(icon(symbol))
        action.setToolTip(f"{text} ({keys[0]})")
        made = icon_button(symbol, text)
        made.setDefaultAction(action)
        return made

    def _tool_button(self, tool: CanvasTool) -> QToolButton:
        symbol, text, key = TOOLS[tool]
        made = self._button(symbol, text, partial(self.choose, tool), key)
        self._tool_group.addAction(made.defaultAction()).setCheckable(True)
        return made

    def _zoom_button(self) -> QToolButton:
        view, menu = self._view, QMenu(self)
        for text, act, *keys in (
            ("Zoom in", partial(view.zoom_by, ZOOM_STEP), "+", "="),
            ("Zoom out", partial(view.zoom_by, 1 / ZOOM_STEP), "-"),
            ("Fit the picture", view.fit, "0"),
            ("Actual pixels", view.show_actual_pixels, "1"),
        ):
            menu.addAction(add_shortcut(self._panel, text, act, *keys))
        made = menu_button("loupe", "Zoom", menu)
        made.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextOnly)
        made.setFixedWidth(52)
        return made

    def _follow_canvas(self) -> None:
        canvas, document = self._canvas, self._canvas.document
        self.undo.defaultAction().setEnabled(canvas.can_undo)
        self.redo.defaultAction().setEnabled(canvas.can_redo)
        self.clear_mask.setEnabled(bool(document and document.mask))
        self.clear_paint.setEnabled(bool(document and document.paint))
        if document and max(document.size) != self._long_side:
            before, self._long_side = self._long_side, max(document.size)
            self.brush.setValue(
                self._long_side * (self.brush.value() / before if before else BRUSH_SHARE)
            )
            self._follow_brush()

    def _brush_at(self, position: int) -> float:
        """Map the slider to a width, finely at the small end, up to half of the picture."""
        return 1 + (position / _SLIDER_STEPS) ** 2 * self._long_side / 2

    def _follow_brush(self) -> None:
        self._view.brush_px = width = self.brush.value()
        position = min(range(_SLIDER_STEPS + 1), key=lambda at: abs(self._brush_at(at) - width))
        if round(self._brush_at(self._slider.value())) != width:
            self._slider.blockSignals(True)
            self._slider.setValue(position)
            self._slider.blockSignals(False)
        self._view.update()

    def _scale_brush(self, factor: float) -> None:
        self.brush.setValue(self.brush.value() * factor + (0.5 if factor > 1 else -0.5))

    def _follow_erase(self) -> None:
        self._view.is_erasing = self.erase.isChecked()

    def _invert(self) -> None:
        if document := self._canvas.document:
            self._canvas.edit(mask=(*document.mask, InvertMark()))

    def _ask_colour(self) -> None:
        dialog = QColorDialog(self._view.colour, self)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.colorSelected.connect(self._paint_with)
        dialog.open()

    def _paint_with(self, colour: QColor) -> None:
        self.set_colour(colour)
        self.choose(CanvasTool.COLOUR_BRUSH)
        self.erase.defaultAction().setChecked(False)
        self._follow_erase()
