"""When a machine stops itself."""

from collections.abc import Callable

from PySide6.QtWidgets import QCheckBox, QDialog, QWidget

from longbrush.core.clouds.offers import MAX_CAP, MAX_IDLE_MINUTES, Limits, dollars
from longbrush.core.clouds.rental import Rental
from longbrush.core.jobs.renting.wording import guard_words
from longbrush.ui.widgets import STRETCH, button, column, label, labelled, number_box, row

KEPT = "One that holds pictures which you have not collected is only ever stopped."


class LimitsForm(QWidget):
    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.idle = number_box(1, MAX_IDLE_MINUTES)
        self.cap = number_box(0.05, MAX_CAP, 1, decimals=2)
        self.cap.setPrefix("$")
        self.destroys = QCheckBox("Destroy it then, so that its disk is billed no more")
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
        self.setLayout(column(*rows, self.destroys, label(KEPT, "muted", wrap=True)))

    @property
    def limits(self) -> Limits:
        return Limits(self.idle.value(), self.cap.value(), self.destroys.isChecked())


class LimitsDialog(QDialog):
    def __init__(self, rental: Rental, save: Callable[[Limits], object], parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle(title := f"When {rental.name} stops itself")
        self.form, self.save = LimitsForm(rental.limits), button("Save", self.accept)
        self.save.setDefault(True)
        guard = guard_words(rental).long * rental.state.is_on
        about = label(f"It has cost {dollars(rental.spent())} so far. {guard}", "muted", wrap=True)
        buttons = row(STRETCH, button("Cancel", self.reject), self.save)
        self.setLayout(column(label(title, "title"), about, self.form, buttons, gap=4, margin=5))
        self.setMinimumWidth(520)
        self.accepted.connect(lambda: save(self.form.limits))
