"""The Library's sidebar: kinds of model, groups, and the user's folders."""

import html
from collections import Counter
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from longbrush.core.library.shelves import Group, Shelf, folder_counts, on_shelf
from longbrush.state.models import ModelsState
from longbrush.ui import theme
from longbrush.ui.widgets import named, styled
from longbrush_agent.contract.probe.file import Kind

KIND_TITLES = {
    Kind.LORA: "LoRAs",
    Kind.CHECKPOINT: "Models",
    Kind.EMBEDDING: "Embeddings",
    Kind.ENCODER: "Text encoders",
    Kind.VAE: "VAEs",
}


class Sidebar(QTreeWidget):
    shelf_changed = Signal()

    def __init__(self, models: ModelsState) -> None:
        super().__init__(columnCount=2)
        named(styled(self, "model-shelves"), "Shelves")
        self._models = models
        self._items: dict[Shelf, QTreeWidgetItem] = {}
        self.shelf: Shelf = Kind.LORA
        self.setHeaderHidden(True)
        self.setIndentation(12)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.header().setMinimumSectionSize(0)
        self.header().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self.currentItemChanged.connect(self._follow)

    @property
    def shelves(self) -> list[Shelf]:
        return list(self._items)

    def choose(self, shelf: Shelf) -> None:
        self.setCurrentItem(self._items[shelf])

    def fill(self) -> None:
        models = self._models.models
        kinds = Counter(model.kind for model in models)
        counts: dict[Shelf, int] = {kind: kinds[kind] for kind in KIND_TITLES}
        counts |= {group: len(on_shelf(models, group)) for group in Group}
        if not counts[Group.MISSING]:
            del counts[Group.MISSING]
        counts |= folder_counts(models, self._models.folders).items()
        if list(counts) != self.shelves:
            self._build(list(counts))
        for shelf, count in counts.items():
            self._items[shelf].setText(1, f"{count:,}" if count else "")

    def _build(self, shelves: list[Shelf]) -> None:
        opened = {shelf for shelf, item in self._items.items() if item.isExpanded()}
        before, self._items = self._items.keys(), {}
        first_folder = next((shelf for shelf in shelves if isinstance(shelf, Path)), None)
        self.blockSignals(True)
        self.clear()
        for shelf in shelves:
            parent = self._items.get(shelf.parent) if isinstance(shelf, Path) else None
            if shelf in (Group.ALL, first_folder):
                QTreeWidgetItem(self).setFlags(Qt.ItemFlag.NoItemFlags)  # a gap
            item = self._items[shelf] = QTreeWidgetItem(parent or self.invisibleRootItem())
            _describe(item, shelf)
            item.setExpanded(shelf in opened or (parent is None and shelf not in before))
        self.shelf = self.shelf if self.shelf in self._items else Kind.LORA
        self.choose(self.shelf)
        self.blockSignals(False)

    def _follow(self, current: QTreeWidgetItem | None) -> None:
        for shelf, item in self._items.items():
            if item is current:
                self.shelf = shelf
                self.shelf_changed.emit()
                return


def _describe(item: QTreeWidgetItem, shelf: Shelf) -> None:
    item.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
    if isinstance(shelf, Path):
        item.setText(0, shelf.name or str(shelf))
        item.setIcon(0, theme.icon("folder"))
        item.setToolTip(0, f"<p>{html.escape(str(shelf))}</p>")
    else:
        item.setText(0, KIND_TITLES[shelf] if isinstance(shelf, Kind) else shelf)
