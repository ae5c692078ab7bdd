"""The dialog for closing the window while a rented machine is running."""

import functools
from collections.abc import Callable

from PySide6.QtWidgets import QDialog, QWidget

from longbrush.core.clouds.offers import dollars
from longbrush.core.clouds.rental import Rental
from longbrush.core.renting import wording
from longbrush.state.workspace import Workspace
from longbrush.ui.clouds.alarm import MoneyAlarm
from longbrush.ui.clouds.destroy import DestroyConfirmation
from longbrush.ui.layouts import STRETCH, lay_out_dialog, row
from longbrush.ui.widgets import button, label, show_text
from longbrush_agent.contract.errors import LongbrushError

CONFIRMING = "Waiting for the provider to confirm it…"
STAYING = (
    "Longbrush stays open until the queue is done, to make sure of the stop, and then closes. "
    "Leave this computer on."
)


class QuitDialog(QDialog):
    """A dialog that closes the window only once the chosen stop or destruction is confirmed."""

    def __init__(self, workspace: Workspace, close: Callable[[], object], parent: QWidget) -> None:
        super().__init__(parent)
        self._rentals, self._jobs, self._close = workspace.rentals, workspace.jobs, close
        self._running = [each for each in self._rentals.live if each.state.is_on]
        self._waiting: set[str] = set()
        busy = {view.job.host for view in workspace.jobs.views() if view.job.state.is_open}
        names = " and ".join(each.name for each in self._running)
        them = "them" if self._running[1:] else "it"
        texts = [_about(each, each.name in busy) for each in self._running]
        text = "\n\n".join(filter(None, [*texts, workspace.jobs.close_warning()]))
        self.text = label(text, wrap=True)
        self.status = label(wrap=True)
        self.status.hide()
        self.question = DestroyConfirmation(self._rentals, self)
        self.stop = button(f"Stop {them} now", self._stop)
        self.when_done = button("Stop when the queue is done", self._stop_when_done)
        self.end = button(f"Destroy {them}…", lambda: self.question.ask(*self._labels), "danger")
        rate = dollars(sum(max(each.rate, each.rates.running) for each in self._running))
        # It names its price but is not filled, since it would then look like the advised answer.
        self.leave = button(f"Leave {them} running, at {rate} an hour", close)
        self.alarm = MoneyAlarm()
        has_work = any(each.name in busy for each in self._running)
        if has_work:
            self.end.hide()
        if not (has_work and all(each.ready for each in self._running)):
            self.when_done.hide()
        actions = (self.leave, self.end, self.stop, self.when_done)
        buttons = row(button("Cancel", self.reject), STRETCH, *actions)
        title = label(f"{names} {'are' if self._running[1:] else 'is'} still billing", "title")
        parts = title, self.text, self.alarm, self.status, buttons
        lay_out_dialog(self, "Close Longbrush?", *parts, width_px=520)
        self._warn_of_doubts()
        usual = self.stop if self.when_done.isHidden() else self.when_done
        usual.setDefault(True)
        usual.setFocus()
        self.question.agreed.connect(self._await_all)
        self.question.done.connect(self._confirmed)
        self.question.failed.connect(self._failed)
        self._rentals.changed.connect(self._notice_stops)

    @property
    def _labels(self) -> list[str]:
        return [each.label for each in self._running]

    def _warn_of_doubts(self) -> None:
        guards = {each.name: wording.auto_stop_summary(each) for each in self._running}
        doubts = {name: guard for name, guard in guards.items() if not guard.sure}
        heading = "; ".join(dict.fromkeys(guard.short for guard in doubts.values()))
        lines = (
            f"{name}: {it.long}" if self._running[1:] else it.long for name, it in doubts.items()
        )
        self.alarm.show_warning(heading, "\n".join(lines))

    def _await_all(self) -> None:
        self._waiting = set(self._labels)
        self._show_status(CONFIRMING, "muted")

    def _stop(self) -> None:
        self._await_all()
        for key in self._labels:
            self._rentals.stop(key, functools.partial(self._confirmed, key), self._failed)

    def _stop_when_done(self) -> None:
        def told(key: str) -> None:
            rental = self._rentals.get(key)
            if rental and wording.auto_stop_summary(rental).sure and not self._jobs.close_warning():
                self._confirmed(key)
            else:
                self._show_status(STAYING, "")
                self.when_done.setEnabled(False)

        self._await_all()
        for key in self._labels:
            self._rentals.stop_when_done(key, True, functools.partial(told, key), self._failed)

    def _notice_stops(self) -> None:
        for key in sorted(self._waiting):
            if (rental := self._rentals.get(key)) and not (rental.state.is_on or rental.wish):
                self._confirmed(key)

    def _confirmed(self, key: str) -> None:
        self._waiting.discard(key)
        if not self._waiting and self.isVisible():
            self._close()

    def _failed(self, error: LongbrushError) -> None:
        self._show_status(str(error), "failure")

    def _show_status(self, text: str, kind: str) -> None:
        show_text(self.status, text, kind)
        for each in (self.stop, self.end, self.when_done):
            each.setEnabled(kind != "muted")


def _about(rental: Rental, has_work: bool) -> str:
    price = f"{rental.name} costs {wording.rate_words(rental)}; {wording.spend_words(rental)}."
    summary = wording.auto_stop_summary(rental)
    guard = summary.long if summary.sure else ""
    if not has_work:
        return f"{price} {guard}"
    work = (
        "It has work to finish. Pictures that it draws while Longbrush is closed stay on its disk, "
        "and reach your gallery when you start it again."
    )
    return f"{price} {guard}\n\n{work}"
