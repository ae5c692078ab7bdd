"""The page on which an offer is chosen."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QTreeWidgetItem

from longbrush.core.clouds.columns import LEGEND, columns_for
from longbrush.core.clouds.offers import MAX_DISK_GB, MIN_DISK_GB, DiskTerms
from longbrush.core.clouds.ranking import GpuRequirement, RankedOffer
from longbrush.core.clouds.workloads import WORKLOADS, WorkKind
from longbrush.core.renting.search import default_terms
from longbrush.state.offers import OffersState
from longbrush.ui.clouds.charts import OfferPlot
from longbrush.ui.clouds.page import WizardPage
from longbrush.ui.clouds.table import FiguresTable
from longbrush.ui.inputs import fill_combo, ignoring_wheel, number_box
from longbrush.ui.layouts import STRETCH, column, row
from longbrush.ui.widgets import button, label, named

WORKS = {
    WorkKind.INTERACTIVE: "Trying prompts",
    WorkKind.BULK: "A bulk render",
    WorkKind.TRAINING: "Training",
}
VOLUME = "Its models and pictures are there for the next machine. It is billed until you delete it."


class _OfferItem(QTreeWidgetItem):
    def __init__(self, choice: RankedOffer, cells: list[str], orders: list[float | str]) -> None:
        super().__init__(cells)
        self.choice, self.orders = choice, orders

    def __lt__(self, other: QTreeWidgetItem) -> bool:
        assert isinstance(other, _OfferItem)
        at = self.treeWidget().sortColumn()
        return (self.orders[at], self.orders[0]) < (other.orders[at], other.orders[0])


class OffersPage(WizardPage):
    def __init__(
        self,
        shop: OffersState,
        workload: str,
        go_back: Callable[[], object],
        go_on: Callable[[], object],
    ) -> None:
        super().__init__("Choose a GPU")
        self._state = shop
        self.work = ignoring_wheel(named(QComboBox(), "Work"))
        self.model = ignoring_wheel(named(QComboBox(), "Model"))
        fill_combo(self.work, WORKS)
        fill_combo(self.model, {key: it.title for key, it in WORKLOADS.items()}, workload)
        self.disk = named(number_box(MIN_DISK_GB, MAX_DISK_GB, 10), "Disk")
        self.disk.setSuffix(" GB")
        self.disk.setKeyboardTracking(False)
        self.disk.setValue(default_terms(workload).disk_gb)
        self.volume = QCheckBox("Keep the disk when the machine is destroyed")
        self.volume.setToolTip(VOLUME)
        self.table, self.plot = named(FiguresTable(text_columns=3), "Offers"), OfferPlot()
        self.plot.setFixedSize(400, 180)
        self.reason, self.note = label(wrap=True), label(wrap=True)
        self._heading, self._legend = label(kind="heading"), label(kind="muted", wrap=True)
        self.next = button("Next", go_on)
        self._arrange(go_back)
        self.work.activated.connect(self._search)
        self.model.activated.connect(self._on_model_changed)
        self.disk.valueChanged.connect(self._search)
        self.volume.toggled.connect(self._search)
        self.table.currentItemChanged.connect(self._show_choice)
        self.table.itemActivated.connect(self.next.click)
        self.plot.chosen.connect(self.select)
        shop.changed.connect(self._show)

    def _arrange(self, go_back: Callable[[], object]) -> None:
        again = button("Look again", lambda: self._state.search(self.need, fresh=True))
        pairs = (("Work", self.work), ("Model", self.model), ("Disk", self.disk))
        fields = (row(label(text), box) for text, box in pairs)
        needs = row(*fields, self.volume, STRETCH, again, gap=4)
        words = column(self._heading, self.reason, self.note, STRETCH, self._legend)
        below = row(self.plot, words, gap=4, grow=1)
        body = column(self.table, below, gap=4, grow=0)
        self.lay_out(needs, body, back=button("Keys…", go_back), buttons=[self.next])

    @property
    def need(self) -> GpuRequirement:
        terms = DiskTerms(int(self.disk.value()), self.volume.isChecked())
        return GpuRequirement(WorkKind(self.work.currentData()), self.model.currentData(), terms)

    @property
    def choice(self) -> RankedOffer | None:
        return item.choice if isinstance(item := self.table.currentItem(), _OfferItem) else None

    @property
    def rows(self) -> list[_OfferItem]:
        items = map(self.table.topLevelItem, range(self.table.topLevelItemCount()))
        return [each for each in items if isinstance(each, _OfferItem)]

    def select(self, offer_id: str) -> None:
        self.table.setCurrentItem(next(r for r in self.rows if r.choice.offer.id == offer_id))

    def _search(self) -> None:
        self._state.search(self.need)

    def _on_model_changed(self) -> None:
        usual = default_terms(self.model.currentData()).disk_gb
        if usual == self.disk.value():
            self._search()
        else:
            self.disk.setValue(usual)  # which starts the search

    def _show(self) -> None:
        shop, need = self._state, self.need
        ranking = None if shop.is_searching else shop.ranking
        choices, columns = ranking.choices if ranking else [], columns_for(need)
        if all(choice.offer.billing == "second" for choice in choices):  # a uniform column
            columns = [each for each in columns if each.name != "billing"]
        self.table.setSortingEnabled(False)
        rows = []
        for rank, choice in enumerate(choices, 1):
            cells = [str(rank), *(each.text(choice) for each in columns)]
            rows.append(_OfferItem(choice, cells, [rank, *(e.order(choice) for e in columns)]))
        tips = ["Its place in the order of value for this work.", *(e.meaning for e in columns)]
        self.table.fill(["Value", *(each.title for each in columns)], rows, tips)
        self.table.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self.table.setSortingEnabled(True)
        self.plot.show_choices(choices, need.unit)
        heading = "Recommended" if choices else ""
        self._heading.setText("Asking for offers…" if shop.is_searching else heading)
        self.reason.setText(ranking.reason if ranking else "")
        legend = f"For {need.basis}. {LEGEND} Rings are interruptible."
        self._legend.setText(legend if choices else "")
        self.show_status("" if shop.is_searching else " ".join(shop.notes))
        if choices:
            self.select(choices[0].offer.id)
        self._show_choice()

    def _show_choice(self) -> None:
        choice = self.choice
        self.next.setEnabled(choice is not None)
        self.plot.set_current(choice.offer.id if choice else "")
        place = f", {choice.offer.place}" if choice and choice.offer.place else ""
        self.note.setText(f"Chosen: {choice.title}{place}. {choice.note}" if choice else "")
