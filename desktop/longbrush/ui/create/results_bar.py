"""Small parts of the Create room's large view: the finishing buttons, and the passing message."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QFrame, QLayout, QPushButton, QWidget

from longbrush.core.recipes.finishing import FinishMode
from longbrush.ui import theme
from longbrush.ui.finish_modes import FINISH_MODES
from longbrush.ui.layouts import STRETCH, row
from longbrush.ui.widgets import ElidedLabel, button, named, styled

MESSAGE_MS = 8000


def finish_icon_name(mode: FinishMode) -> str:
    return f"finish-{mode.value}"


class FinishButtons(QWidget):
    """A button for each finishing mode. Where their names do not fit, they show only icons."""

    chosen = Signal(FinishMode)

    def __init__(self) -> None:
        super().__init__()
        self.buttons = {mode: self._button(mode) for mode in FINISH_MODES}
        self.setLayout(layout := row(*self.buttons.values(), STRETCH, gap=1))
        layout.setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)

    def minimumSizeHint(self) -> QSize:
        side = theme.CONTROL_PX
        return QSize(len(self.buttons) * (side + 2 * theme.STEP), side)

    def resizeEvent(self, event: QResizeEvent) -> None:
        for mode, each in self.buttons.items():
            each.setText(FINISH_MODES[mode].name)
        needed = sum(each.sizeHint().width() + theme.STEP for each in self.buttons.values())
        if needed - theme.STEP > self.width():
            for each in self.buttons.values():
                each.setText("")

    def _button(self, mode: FinishMode) -> QPushButton:
        spec = FINISH_MODES[mode]
        made = named(button(spec.name, lambda: self.chosen.emit(mode), "finish"), spec.name)
        made.setIcon(theme.icon(finish_icon_name(mode)))
        made.setToolTip(f"{spec.name}: {spec.meaning}")
        return made


class PassingMessage(QFrame):
    """A line that floats at the top of its parent for a few seconds, perhaps with Undo."""

    def __init__(self, parent: QWidget, undo: Callable[[], object]) -> None:
        super().__init__(parent)
        styled(self, "card")
        self._area = parent
        self.text, self.undo = ElidedLabel(), button("Undo", undo, "quiet")
        self.undo.setToolTip("Ctrl+Z")
        self.undo.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # a click leaves the keys to the pictures
        self.setLayout(row(self.text, self.undo, margin=(3, 1, 2, 1)))
        self._timer = QTimer(self, singleShot=True, interval=MESSAGE_MS)
        self._timer.timeout.connect(self._expire)
        parent.installEventFilter(self)
        self.hide()

    def show_message(self, text: str, can_undo: bool) -> None:
        self.text.setText(text)
        self.undo.setVisible(can_undo)
        self._place()
        self.setVisible(bool(text))
        self.raise_()
        self._timer.start()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._place()
        return False

    def _place(self) -> None:
        wanted = self.text.fontMetrics().horizontalAdvance(self.text.text()) + 7 * theme.STEP
        wanted += 0 if self.undo.isHidden() else self.undo.sizeHint().width() + 2 * theme.STEP
        width = min(wanted, self._area.width() - 8 * theme.STEP)
        left = (self._area.width() - width) // 2
        self.setGeometry(left, theme.STEP, width, theme.CONTROL_PX + theme.STEP)

    def _expire(self) -> None:
        if self.underMouse() or self.undo.hasFocus():
            self._timer.start()
        else:
            self.hide()
