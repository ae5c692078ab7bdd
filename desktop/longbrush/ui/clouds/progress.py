"""The page that follows a machine's start."""

import time
from collections.abc import Callable

from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QLabel

from longbrush.core.hosts.stages import SetupStage
from longbrush.core.renting import wording
from longbrush.state.rentals import LaunchProgress, RentalsState
from longbrush.ui.checklist import SetupChecklist
from longbrush.ui.clouds.alarm import MoneyAlarm
from longbrush.ui.clouds.destroy import DestroyConfirmation
from longbrush.ui.clouds.page import WizardPage
from longbrush.ui.layouts import STRETCH, row
from longbrush.ui.widgets import button, label, styled
from longbrush_agent.contract.errors import LongbrushError

MEANWHILE = "You can keep working: what you queue is drawn when it is ready."


class ProgressPage(WizardPage):
    def __init__(self, rentals: RentalsState, close: Callable[[], object]) -> None:
        super().__init__("")
        self._rentals = rentals
        self.launching: LaunchProgress | None = None
        self.checklist = SetupChecklist(SetupStage)
        self._spend = label(kind="muted")
        self._test_picture = QLabel()
        self.outcome = label(wrap=True)
        self.cancel, self.leave = button("", self._cancel), button("", close)
        outcome = row(self._test_picture, self.outcome, gap=4, grow=1)
        self.alarm = MoneyAlarm()
        body = self._spend, self.checklist, outcome, self.alarm, STRETCH
        self.lay_out(*body, back=self.cancel, buttons=[self.leave])
        self.question = DestroyConfirmation(rentals, self)
        self.question.failed.connect(self.show_status)
        rentals.changed.connect(self._show)

    def follow(self, launching: LaunchProgress) -> None:
        self.launching = launching
        self.checklist.start()
        for stage, detail in launching.reports:
            self.checklist.report(stage, detail)
        launching.reported.connect(self.checklist.report)
        self._show()

    def _cancel(self) -> None:
        if self.launching and (rental := self._rentals.get(self.launching.label)):
            if rental.was_ready:
                self.cancel.setEnabled(False)
                self._rentals.stop(rental.label)
            else:
                self.question.ask(rental.label)

    def _show(self) -> None:
        if not (launching := self.launching):
            return
        rental, outcome = self._rentals.get(launching.label), launching.outcome
        self.title.setText(f"Starting {rental.name}" if rental else "Starting")
        was_ready = rental and rental.was_ready
        self.cancel.setText("Cancel, and stop it" if was_ready else "Cancel, and destroy it…")
        styled(self.cancel, "" if was_ready else "danger").setVisible(outcome is None)
        self.cancel.setEnabled(bool(rental and not rental.wish))
        self._test_picture.hide()
        self.alarm.hide()
        if outcome is None:
            minutes, seconds = divmod(int(time.monotonic() - launching.started_at), 60)
            money = [wording.rate_words(rental), wording.spend_words(rental)] if rental else []
            self._spend.setText(" · ".join(filter(None, [f"{minutes}:{seconds:02}", *money])))
            self.outcome.setText(MEANWHILE)
            self.leave.setText("Hide")
        elif isinstance(outcome, LongbrushError):
            self.checklist.end("failed")
            self.outcome.setText(str(outcome))
            self.leave.setText("Close")
        elif rental:
            self.checklist.end("done")
            (picture := QPixmap()).loadFromData(outcome.picture)
            self._test_picture.setPixmap(picture)
            self._test_picture.show()
            self.title.setText(f"{rental.name} is ready")
            warnings = (device.warning for device in outcome.devices if device.warning)
            guard = wording.auto_stop_summary(rental)
            lines = ["It drew this blue square.", guard.long if guard.sure else "", *warnings]
            self.outcome.setText(" ".join(filter(None, [*lines, *outcome.warnings])))
            self.alarm.show_warning(guard.short, "" if guard.sure else guard.long)
            self.leave.setText("Start drawing")
