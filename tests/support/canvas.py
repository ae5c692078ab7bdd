"""A hand on the canvas. Points are in the picture's pixels."""

from PySide6.QtCore import QEvent, QPointF, QRect, Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QApplication

from longbrush.ui.canvas.scene import frame_handles

LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


def on_screen(view, x, y):
    return view.to_screen(QRect(0, 0, 1, 1)).topLeft() + QPointF(x, y) * view.zoom


def send_mouse(view, kind, position, button=LEFT):
    changed = NONE if kind == QEvent.Type.MouseMove else button
    held = NONE if kind == QEvent.Type.MouseButtonRelease else button
    plain = Qt.KeyboardModifier.NoModifier
    event = QMouseEvent(kind, position, view.mapToGlobal(position), changed, held, plain)
    QApplication.sendEvent(view, event)


def drag_on_screen(view, *positions, button=LEFT):
    send_mouse(view, QEvent.Type.MouseButtonPress, positions[0], button)
    for position in positions[1:]:
        send_mouse(view, QEvent.Type.MouseMove, position, button)
    send_mouse(view, QEvent.Type.MouseButtonRelease, positions[-1], button)


def drag(view, *points, button=LEFT):
    drag_on_screen(view, *(on_screen(view, *point) for point in points), button=button)


def drag_frame(panel, sides, x, y):
    view, picture = panel.view, QRect(0, 0, *panel.state.document.size)
    start = frame_handles(view.to_screen(picture))[sides].center()
    drag_on_screen(view, start, start + QPointF(x, y) * view.zoom)


def settled(user):
    """Wait until the canvas shows its picture, and return its panel."""
    panel = user.window.centre.canvas
    user.wait(lambda: panel.isVisible() and panel.state.picture and not panel.state.is_busy)
    return panel


def drawn(user, count=1):
    """Press Generate, and return the pictures of the new candidates."""
    panel, controls = settled(user), user.window.controls
    before = len(panel.candidates.all)
    controls.settings.count.box.setValue(count)
    user.click(controls.generate_button)
    user.wait(lambda: len(panel.candidates.all) == before + count and panel.candidates.shown)
    user.wait(lambda: not panel.candidates.open_jobs())
    return [each.picture for each in panel.candidates.all[before:]]
