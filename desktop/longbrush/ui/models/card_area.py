"""The middle of the Library: the card grid, its empty state and the banner."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QGridLayout, QWidget

from longbrush.core.library.models.filters import ModelCategory, ModelGroup
from longbrush.ui.layouts import STRETCH, column, frame, row
from longbrush.ui.models.bars import Banner
from longbrush.ui.models.sidebar import KIND_TITLES
from longbrush.ui.widgets import button, label, styled
from longbrush_agent.contract.probe.file import ModelKind

_HOW_TO_ADD = (
    "Add the folders that you have, such as A1111's, ComfyUI's or Stability Matrix's. Their "
    "previews and trigger words come too, and no file is moved or changed."
)
_EMPTY: dict[ModelCategory, tuple[str, str]] = {
    ModelGroup.FAVOURITES: ("No favourites yet", "Right-click a card to make it one."),
    ModelGroup.DUPLICATES: ("No duplicates", "No file that has been hashed is here twice."),
}
Act = Callable[[], object]


class CardArea(QFrame):
    def __init__(
        self,
        grid: QWidget,
        add_folder: Act,
        get_models: Act,
        clear_filters: Act,
        browse: Act | None = None,
    ) -> None:
        super().__init__()
        styled(self, "well")
        self.title, self._advice = label(kind="title"), label(kind="muted", wrap=True)
        self._advice.setFixedWidth(380)
        for each in (self.title, self._advice):
            each.setAlignment(Qt.AlignmentFlag.AlignCenter)
        adding = button("Add a folder…", add_folder), button("Download from a link…", get_models)
        browsing = [button("Browse Civitai", browse)] if browse else []
        self._adding = frame(row(*adding, *browsing))
        self.clear = button("Show them all", clear_filters)
        advice = row(STRETCH, self._advice, STRETCH)
        buttons = row(STRETCH, self._adding, self.clear, STRETCH)
        self._empty = frame(column(STRETCH, self.title, advice, buttons, STRETCH, gap=3))
        self.banner = Banner(self)
        layers = QGridLayout(self)
        layers.setContentsMargins(8, 8, 0, 0)
        layers.addWidget(grid, 0, 0)
        layers.addWidget(self._empty, 0, 0)
        strip = column(self.banner, margin=4)
        layers.addLayout(strip, 0, 0, Qt.AlignmentFlag.AlignBottom)
        self.banner.raise_()

    def show_for(self, shelf: ModelCategory, shelved: int, shown: int) -> None:
        what = KIND_TITLES[shelf] if isinstance(shelf, ModelKind) else "models"
        what = what.lower() if what[1:].islower() else what
        title, advice = _EMPTY.get(shelf, (f"No {what} yet", _HOW_TO_ADD))
        if shelved:
            title, advice = "Nothing matches", f"The search and filters hide all {shelved:,} here."
        self.title.setText(title)
        self._advice.setText(advice)
        self._adding.setVisible(advice == _HOW_TO_ADD)
        self.clear.setVisible(bool(shelved))
        self._empty.setVisible(not shown)
