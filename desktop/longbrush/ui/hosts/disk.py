"""The dialog that lists a host's disk usage and deletes its cached files."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QAbstractItemView, QDialog, QTreeWidgetItem, QWidget

from longbrush.core.setup.host_disk import COMPILED, OTHER, RESULTS, HostDisk
from longbrush.state.host_disk import HostDiskState
from longbrush.ui import theme
from longbrush.ui.clouds.table import FiguresTable
from longbrush.ui.dialogs import confirm
from longbrush.ui.hosts.wording import host_title
from longbrush.ui.layouts import STRETCH, column, lay_out_dialog, row
from longbrush.ui.widgets import ProgressBar, button, label, named, show_text
from longbrush_agent.contract.files import format_size

ABOUT = (
    "These are the machine's copies, and it fetches them again when a job needs them. Your model "
    "files, models that a job is using, and pictures that you have not collected always stay. When "
    "the disk is nearly full, Longbrush deletes the copies used longest ago, and tells you."
)
AFTERWARDS = "The next job that needs any of it waits while it is fetched or compiled again."
NAME = Qt.ItemDataRole.UserRole


class DiskDialog(QDialog):
    def __init__(self, state: HostDiskState, parent: QWidget) -> None:
        super().__init__(parent)
        title = f"Disk space · {host_title(state.host)}"
        self._state = state
        self._shown: HostDisk | None = None
        self._compiled: QTreeWidgetItem | None = None
        self.question: QDialog | None = None
        self.summary, self.meter = label(), named(ProgressBar(), "Share of the disk that is used")
        self.table = named(FiguresTable(text_columns=1), "What the disk holds")
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.note, self.failure = label(wrap=True), label(kind="failure", wrap=True)
        self.refresh = button("Refresh", state.read)
        self.delete = button(
            "Delete selected…", lambda: self._confirm_delete(self.table.selectedItems())
        )
        self.delete_all = button(
            "Delete all unused…", lambda: self._confirm_delete(self._deletable())
        )
        head = column(row(label(title, "title"), STRETCH, self.summary), self.meter)
        body = self.table, label(ABOUT, "muted", wrap=True), self.note, self.failure
        close = button("Close", self.reject)
        foot = row(self.delete, self.delete_all, STRETCH, self.refresh, close)
        lay_out_dialog(self, title, head, *body, foot, size=(680, 520))
        self.table.itemSelectionChanged.connect(self._enable)
        state.changed.connect(self._show)
        state.read()

    def _show(self) -> None:
        state = self._state
        show_text(self.note, state.note)
        show_text(self.failure, state.failure)
        if state.disk and state.disk is not self._shown:
            self._shown = state.disk
            self._fill(state.disk)
        self._enable()

    def _fill(self, disk: HostDisk) -> None:
        usage = disk.usage
        self.summary.setText(disk.summary)
        self.meter.set_fraction(max(0, 1 - usage.free_bytes / max(1, usage.total_bytes)))
        rows = []
        for model in disk.models:
            rows.append(_row(model.title, model.size, model.last_use, not model.in_use))
            rows[-1].setData(0, NAME, model.name)
        self._compiled = _row(COMPILED, usage.compiled_bytes, "", bool(usage.compiled_bytes))
        kept = _row(RESULTS, usage.results_bytes), _row(OTHER, usage.other_bytes)
        self.table.fill(("Name", "Size", "Last used"), [*rows, self._compiled, *kept])

    def _deletable(self) -> list[QTreeWidgetItem]:
        rows = map(self.table.topLevelItem, range(self.table.topLevelItemCount()))
        return [each for each in rows if each and not each.isDisabled()]

    def _enable(self) -> None:
        is_idle = not self._state.is_working
        self.refresh.setEnabled(is_idle)
        self.delete.setEnabled(is_idle and bool(self.table.selectedItems()))
        self.delete_all.setEnabled(is_idle and bool(self._deletable()))

    def _confirm_delete(self, rows: list[QTreeWidgetItem]) -> None:
        names = [each.data(0, NAME) for each in rows if each is not self._compiled]
        compiled = len(names) < len(rows)
        if self._shown:
            text = f"{self._shown.question(names, compiled)}\n\n{AFTERWARDS}"
            clear = partial(self._state.clear, names, compiled)
            self.question = confirm(self, "Delete", text, clear)


def _row(name: str, size: int, last_use: str = "", deletable: bool = False) -> QTreeWidgetItem:
    item = QTreeWidgetItem([name, format_size(size), last_use])
    if not deletable:
        item.setDisabled(True)
        for at in range(item.columnCount()):
            item.setForeground(at, QColor(theme.MUTED))
    return item
