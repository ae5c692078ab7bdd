"""The dialog that takes a provider's two-factor code."""

from functools import partial

from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from longbrush.state.rentals import RentalsState
from longbrush.ui.layouts import STRETCH, column, lay_out_dialog, row
from longbrush.ui.widgets import button, label, named, show_text
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.providers.spec import ProviderSpec

ABOUT = (
    "Type the six digits from your authenticator app, or a backup code. If you have neither, "
    "have a code sent to you. {} asks again when the login expires."
)


class TwoFactorDialog(QDialog):
    """A dialog that is accepted once the provider has accepted the code."""

    def __init__(self, rentals: RentalsState, company: ProviderSpec, parent: QWidget) -> None:
        super().__init__(parent)
        title = f"{company.title} wants a two-factor code"
        self._rentals, self._provider = rentals, company.key
        self._method, self._challenge = "app", ""
        self.code = named(QLineEdit(placeholderText="123 456", maxLength=40), "Code")
        self.status = label(wrap=True)
        self.status.hide()
        self.by_email = button("Send one by e-mail", partial(self._send, "email"), "quiet")
        self.by_text = button("Send one by text message", partial(self._send, "sms"), "quiet")
        self.go = button("Log in", self._log_in, default=True)
        head = label(title, "title"), label(ABOUT.format(company.title), "muted", wrap=True)
        entry = column(self.code, row(self.by_email, self.by_text, STRETCH), gap=1)
        foot = row(STRETCH, button("Cancel", self.reject), self.go)
        lay_out_dialog(self, title, *head, entry, self.status, foot, width_px=440)
        self.code.textChanged.connect(self._clear_failure)

    def _send(self, method: str) -> None:
        def sent(challenge: str) -> None:
            self._method, self._challenge = method, challenge
            self._show_status("It has been sent. Type it above.")
            self.code.setFocus()

        self._show_status("Asking for a code…", is_waiting=True)
        self._rentals.send_code(self._provider, method, sent, self._failed)

    def _log_in(self) -> None:
        self._show_status("Checking…", is_waiting=True)
        answer = (self.code.text(), self._method, self._challenge)
        self._rentals.log_in(self._provider, answer, self.accept, self._failed)

    def _clear_failure(self) -> None:
        if self.status.property("kind") == "failure":
            self._show_status("")

    def _failed(self, error: LongbrushError) -> None:
        self._show_status(str(error), "failure")
        self.code.selectAll()

    def _show_status(self, text: str, kind: str = "muted", is_waiting: bool = False) -> None:
        show_text(self.status, text, kind)
        for each in (self.go, self.by_email, self.by_text):
            each.setEnabled(not is_waiting)
