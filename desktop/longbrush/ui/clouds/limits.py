"""The form and dialog for a rental's idle limit, spending cap and expiry."""

from collections.abc import Callable

from PySide6.QtWidgets import QCheckBox, QDialog, QWidget

from longbrush.core.clouds import offers
from longbrush.core.clouds.offers import Limits, dollars
from longbrush.core.clouds.rental import Rental
from longbrush.core.renting.wording import auto_stop_summary
from longbrush.ui.clouds.alarm import MoneyAlarm
from longbrush.ui.inputs import number_box
from longbrush.ui.layouts import STRETCH, column, labelled, lay_out_dialog, row
from longbrush.ui.widgets import button, label, named

KEPT = (
    "A stopped machine's disk bills until it is destroyed. The days are checked whenever Longbrush "
    "runs. A machine that holds pictures which you have not collected is never destroyed."
)
DEFAULT_DAYS = 7


class LimitsForm(QWidget):
    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.idle = named(number_box(1, offers.MAX_IDLE_MINUTES), "Idle minutes")
        self.cap = number_box(0.05, offers.MAX_CAP, 1, decimals=2)
        self.cap.setPrefix("$")
        self.destroys = QCheckBox("Destroy it at either limit, in place of stopping it")
        self.expires = QCheckBox("Destroy it once it has been stopped for")
        self.days = named(number_box(1, offers.MAX_STOPPED_DAYS), "Days")
        self.days.setFixedWidth(56)
        self.days.setValue(limits.destroy_after_days or DEFAULT_DAYS)
        self.expires.setChecked(bool(limits.destroy_after_days))
        self.days.setEnabled(self.expires.isChecked())
        self.expires.toggled.connect(self.days.setEnabled)
        self.idle.setValue(limits.idle_minutes)
        self.cap.setValue(limits.cap)
        self.destroys.setChecked(limits.destroy)
        rows = [
            labelled("Idle", self.idle, label("minutes with nothing to draw or transfer", "muted")),
            labelled("Cap", self.cap, label("in all, even in the middle of a job", "muted")),
        ]
        for box, line in zip((self.idle, self.cap), rows, strict=True):
            box.setFixedWidth(88)
            line.addStretch(1)
        expiry = row(self.expires, self.days, label("days"), STRETCH)
        self.setLayout(column(*rows, self.destroys, expiry, label(KEPT, "muted", wrap=True)))

    @property
    def limits(self) -> Limits:
        days = int(self.days.value()) if self.expires.isChecked() else 0
        return Limits(self.idle.value(), self.cap.value(), self.destroys.isChecked(), days)


class LimitsDialog(QDialog):
    def __init__(self, rental: Rental, save: Callable[[Limits], object], parent: QWidget) -> None:
        super().__init__(parent)
        title = f"The limits of {rental.name}"
        self.form, self.save = LimitsForm(rental.limits), button("Save", self.accept, default=True)
        guard, alarm = auto_stop_summary(rental), MoneyAlarm()
        promise = guard.long if rental.state.is_on and guard.sure else ""
        about = label(f"It has cost {dollars(rental.spent())} so far. {promise}", wrap=True)
        buttons = row(STRETCH, button("Cancel", self.reject), self.save)
        lay_out_dialog(self, title, label(title, "title"), about, alarm, self.form, buttons)
        alarm.show_warning(guard.short, guard.long if rental.state.is_on and not guard.sure else "")
        self.setMinimumWidth(520)
        self.accepted.connect(lambda: save(self.form.limits))
