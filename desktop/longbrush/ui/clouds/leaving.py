"""Closing the window while a rented machine is on."""

import functools
from collections.abc import Callable

from PySide6.QtWidgets import QDialog, QLayout, QWidget

from longbrush.core.clouds.rental import Rental
from longbrush.core.jobs.renting import wording
from longbrush.state.workspace import Workspace
from longbrush.ui.widgets import STRETCH, button, column, label, row, styled
from longbrush_agent.contract.errors import LongbrushError


class LeavingDialog(QDialog):
    """The window closes only once the provider has confirmed what was asked."""

    def __init__(self, workspace: Workspace, close: Callable[[], object], parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Close Longbrush?")
        self._rentals, self._close = workspace.rentals, close
        self._on = [each for each in self._rentals.live if each.state.is_on]
        self._waiting: set[str] = set()
        busy = {view.job.host for view in workspace.jobs.views() if view.job.state.is_open}
        names = " and ".join(each.name for each in self._on)
        them = "them" if self._on[1:] else "it"
        texts = [_about(each, each.name in busy) for each in self._on]
        self.text = label(
            "\n\n".join(filter(None, [*texts, workspace.jobs.unsent_reason()])), wrap=True
        )
        self.status = label(wrap=True)
        self.status.hide()
        self.stop = button(f"Stop {them}", lambda: self._end(destroy=False))
        self.end = button(f"Destroy {them}", lambda: self._end(destroy=True))
        self.leave = button(f"Leave {them} running", close)
        if busy & {each.name for each in self._on}:
            self.end.hide()
        self.stop.setDefault(True)
        buttons = row(button("Cancel", self.reject), STRETCH, self.leave, self.end, self.stop)
        title = label(f"{names} {'are' if self._on[1:] else 'is'} still billing", "title")
        content = column(title, self.text, self.status, buttons, gap=4, margin=5)
        content.addStrut(520)
        content.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
        self.setLayout(content)
        self.stop.setFocus()

    def _end(self, destroy: bool) -> None:
        self._waiting = {each.label for each in self._on}
        self._say("Waiting for the provider to confirm it…", "muted")
        for key in sorted(self._waiting):
            done = functools.partial(self._confirmed, key)
            if destroy:
                self._rentals.destroy(key, False, done, self._failed)
            else:
                self._rentals.stop(key, done, self._failed)

    def _confirmed(self, key: str) -> None:
        self._waiting.discard(key)
        if not self._waiting and self.isVisible():
            self._close()

    def _failed(self, error: LongbrushError) -> None:
        self._say(str(error), "failure")

    def _say(self, text: str, kind: str) -> None:
        styled(self.status, kind).setText(text)
        self.status.show()
        for each in (self.stop, self.end):
            each.setEnabled(kind == "failure")


def _about(rental: Rental, has_work: bool) -> str:
    work = " It has work to finish, which a stop puts off until you start it again." * has_work
    price = f"{rental.name} costs {wording.rate_words(rental)}; {wording.spend_words(rental)}."
    return f"{price}{work} {wording.guard_words(rental).long}"
