"""What is rented, with its price, its spend and Stop. It is in view in every room."""

import html
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QFrame, QWidget

from longbrush.core.clouds.offers import HOURS_A_MONTH, Limits, dollars
from longbrush.core.clouds.rental import Rental, State, Volume
from longbrush.core.jobs.renting import wording
from longbrush.state.rentals import Launching, RentalsState
from longbrush.ui.asking import confirm
from longbrush.ui.clouds.limits import LimitsDialog
from longbrush.ui.theme import icon
from longbrush.ui.widgets import OneLine, button, column, icon_label, label, row, styled
from longbrush_agent.contract.errors import LongbrushError

_MARKS = {State.RUNNING: "online", State.STOPPED: "waiting", State.FAULTY: "failed"}


class _Row(QFrame):
    def __init__(self, rentals: RentalsState, key: str) -> None:
        super().__init__()
        self._rentals, self._key = rentals, key
        self._mark, self._name = icon_label("waiting"), label(kind="heading")
        self.what, self.money, self.remark = label(kind="muted"), label(), OneLine("muted")
        self._line = row(self._mark, self._name, self.what, self.money, self.remark, gap=3)
        self._line.setContentsMargins(16, 4, 16, 4)
        self.setLayout(self._line)


class VolumeRow(_Row):
    def __init__(self, rentals: RentalsState, key: str) -> None:
        super().__init__(rentals, key)
        self.delete = button("Delete…", self._delete)
        self._line.addWidget(self.delete)

    def show_volume(self, volume: Volume) -> None:
        self._name.setText(volume.name)
        self.what.setText(wording.volume_words(volume))
        self.money.setText(
            f"{dollars(volume.rate * HOURS_A_MONTH)} a month · {dollars(volume.spent())} spent"
        )
        self.remark.setText("Being deleted" if volume.wish else "Kept for your next machine")

    def _delete(self) -> None:
        loss = f"{self._name.text()} is deleted for good, with its models and any pictures on it."
        confirm(self, "Delete", loss, lambda: self._rentals.delete_volume(self._key))


class MachineRow(_Row):
    launch_wanted = Signal(Launching)

    def __init__(self, rentals: RentalsState, key: str) -> None:
        super().__init__(rentals, key)
        self.dialog: QDialog | None = None
        self.limits = button("Limits…", self._edit_limits, "quiet")
        self.start = button("Start", self._start)
        self.stop = button("Stop", lambda: rentals.stop(key))
        self.end = button("Destroy", self._destroy, "quiet")
        self.stop.setToolTip("Ends the GPU's bill. Its disk is kept, with its models and pictures.")
        self.end.setToolTip("Ends its whole bill. Its disk is erased, unless that is a volume.")
        self._line.addLayout(row(self.end, self.limits, self.start, self.stop))

    def show_rental(self, rental: Rental) -> None:
        launching, guard = self._rentals.launches.get(rental.label), wording.guard_words(rental)
        is_on, is_settled = rental.state.is_on, rental.ready or not rental.state.is_on
        mark = _MARKS.get(rental.state, "working") if is_settled and not rental.wish else "working"
        self._mark.setPixmap(icon(mark).pixmap(16))
        self._name.setText(rental.name)
        self.what.setText(f"{wording.machine_words(rental)}, {wording.state_words(rental)}")
        self.money.setText(f"{wording.rate_words(rental)} · {wording.spend_words(rental)}")
        remark = guard.short if is_on else rental.note
        self.remark.setText(launching.reports[-1][0] if launching and launching.reports else remark)
        if is_on:
            self.remark.setToolTip(f"<p>{html.escape(guard.long)}</p>")
        styled(self.remark, "failure" if is_on and guard.sure is False else "muted")
        self.start.setText("Progress…" if launching else "Go on" if is_on else "Start")
        self.start.setVisible(bool(launching) or not (is_on and rental.ready))
        self.stop.setVisible(is_on)

    def _start(self) -> None:
        rental = self._rentals.get(self._key)
        if self._key in self._rentals.launches:
            self.launch_wanted.emit(self._rentals.launches[self._key])
        elif rental and not rental.state.is_on and rental.is_at_cap:
            self._edit_limits(then_start=True)
        else:
            self._rentals.start(self._key)

    def _edit_limits(self, then_start: bool = False) -> None:
        def save(limits: Limits) -> None:
            rentals, key = self._rentals, self._key
            rentals.set_limits(key, limits, lambda: then_start and rentals.start(key))

        if rental := self._rentals.get(self._key):
            self.dialog = LimitsDialog(rental, save, self.window())
            self.dialog.save.setText("Save, and start it" if then_start else "Save")
            self.dialog.open()

    def _destroy(self, force: bool = False) -> None:
        def refused(error: LongbrushError) -> None:
            if error.problem.code in ("host_busy", "other_account") and not force:
                advice = " Stopping it keeps them." * (error.problem.code == "host_busy")
                loss = error.problem.message + advice
                self.dialog = confirm(self.window(), "Destroy", loss, partial(self._destroy, True))
            else:
                self._rentals.failed.emit(error)

        self._rentals.destroy(self._key, force, lambda: None, refused)


class Strip(QWidget):
    launch_wanted = Signal(Launching)

    def __init__(self, rentals: RentalsState) -> None:
        super().__init__()
        self._rentals = rentals
        self._stack = column(gap=0)
        self.machines: dict[str, MachineRow] = {}
        self.volumes: dict[str, VolumeRow] = {}
        self.setLayout(self._stack)
        rentals.changed.connect(self._show)
        self.hide()

    def _show(self) -> None:
        """A row that is not wanted is only hidden: an answer may be on its way to it."""
        rentals, shown = self._rentals, list[_Row]()
        for rental in rentals.live:
            if rental.label not in self.machines:
                self.machines[rental.label] = MachineRow(rentals, rental.label)
                self.machines[rental.label].launch_wanted.connect(self.launch_wanted)
            shown.append(machine := self.machines[rental.label])
            machine.show_rental(rental)
        for volume in rentals.pages.volumes:
            if volume.is_live and volume.ref and not rentals.pages.user_of(volume):
                if volume.label not in self.volumes:
                    self.volumes[volume.label] = VolumeRow(rentals, volume.label)
                shown.append(self.volumes[volume.label])
                self.volumes[volume.label].show_volume(volume)
        for each in (*self.machines.values(), *self.volumes.values()):
            if each.parent() is None:
                self._stack.addWidget(styled(each, "rental"))
            each.setVisible(each in shown)
        self.setVisible(bool(shown))
