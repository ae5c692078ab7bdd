"""The Library's search and filter bar, and its message banner."""

from collections.abc import Callable

from PySide6.QtCore import QSignalBlocker, QTimer, Signal
from PySide6.QtWidgets import QFrame, QLineEdit, QWidget

from longbrush.core.library.models.filters import ModelCategory, ModelFilter, ModelSortOrder
from longbrush.ui.inputs import fill_combo, narrow_combo
from longbrush.ui.layouts import row
from longbrush.ui.widgets import button, icon_button, label, named, styled

ALL_FAMILIES = "All families"
COMBO_PX = 124
BANNER_TIMEOUT_MS = 12_000


class ModelFilterBar(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.search = named(QLineEdit(clearButtonEnabled=True), "Search")
        self.search.setPlaceholderText("Search names, triggers, notes, hashes")
        self.family, self.order = named(narrow_combo(), "Family"), named(narrow_combo(), "Order")
        self.family.addItem(ALL_FAMILIES, "")
        self.order.addItems([*ModelSortOrder])
        self.fitting = button("Only what fits", self.changed.emit)
        self.fitting.setCheckable(True)
        self.fitting.setToolTip("Hide what does not fit the chosen model")
        self._families: list[str] = []
        for combo in (self.family, self.order):
            combo.setFixedWidth(COMBO_PX)
            combo.currentIndexChanged.connect(self.changed)
        self.search.textChanged.connect(self.changed)
        self.setLayout(row(self.search, self.family, self.order, self.fitting))

    def query(self, shelf: ModelCategory, first: frozenset[str]) -> ModelFilter:
        family, order = self.family.currentData(), ModelSortOrder(self.order.currentText())
        text, only_fitting = self.search.text(), self.fitting.isChecked()
        return ModelFilter(shelf, text, family, only_fitting, order, first)

    def list_families(self, families: list[str]) -> None:
        if families != self._families:
            self._families, chosen = families, self.family.currentData()
            with QSignalBlocker(self.family):
                fill_combo(self.family, {it: it or ALL_FAMILIES for it in ("", *families)}, chosen)

    def clear(self) -> None:
        with QSignalBlocker(self):
            self.search.clear()
            self.family.setCurrentIndex(0)
            self.fitting.setChecked(False)
        self.changed.emit()


class Banner(QFrame):
    """A message with an optional action. It overlays the cards, so that they do not move."""

    dismissed = Signal()

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        styled(self, "banner")
        self._on_action: Callable[[], object] = self.hide
        self.text, self.action = label(wrap=True), button("", self._act)
        dismiss = icon_button("close", "Dismiss", self.dismiss)
        self.setLayout(row(self.text, self.action, dismiss, margin=(3, 2, 2, 2), grow=0))
        self._timer = QTimer(self, singleShot=True, interval=BANNER_TIMEOUT_MS)
        self._timer.timeout.connect(self.hide)
        self.hide()

    def show_message(
        self, text: str, title: str = "", on_action: Callable[[], object] | None = None
    ) -> None:
        self.text.setText(text)
        self.action.setText(title)
        self.action.setVisible(on_action is not None)
        self._on_action = on_action or self.hide
        self._timer.stop()
        self.show()

    def show_briefly(self, text: str) -> None:
        self.show_message(text)
        self._timer.start()

    def dismiss(self) -> None:
        self.hide()
        self.dismissed.emit()

    def _act(self) -> None:
        self.hide()
        self._on_action()
