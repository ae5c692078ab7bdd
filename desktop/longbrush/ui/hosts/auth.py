"""Prompts to trust a host key, or to enter a password or passphrase."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QFrame, QLineEdit, QWidget

from longbrush.core.hosts.secrets import SecretNeededError
from longbrush.core.hosts.trust import UnknownHostKeyError
from longbrush.state.hosts import HostsState
from longbrush.ui.layouts import STRETCH, column, row
from longbrush.ui.widgets import button, label, styled
from longbrush_agent.contract.errors import LongbrushError


class AuthPanel(QFrame):
    answered = Signal()  # once the answer has been stored, so that connecting again will use it

    def __init__(self, hosts: HostsState) -> None:
        super().__init__()
        self._hosts = hosts
        self._asked: tuple[str, LongbrushError] | None = None
        self._title, self.text = label(kind="heading", wrap=True), label(wrap=True)
        self.secret = QLineEdit(echoMode=QLineEdit.EchoMode.Password)
        self.secret.returnPressed.connect(self._answer)
        self.agree = button("", self._answer)
        buttons = row(STRETCH, self.agree)
        self.setLayout(column(self._title, self.text, self.secret, buttons, margin=3))

    def ask(self, host: str, error: LongbrushError) -> None:
        self._asked, kind = (host, error), "card"
        if isinstance(error, SecretNeededError):
            title, text, action = error.question, str(error), "Sign in"
        elif isinstance(error, UnknownHostKeyError):
            title, action = "Is this the right machine?", "Trust this key"
            text = (
                f"{error.address} identifies itself with the key\n\n{error.fingerprint}\n\n"
                "Compare it with the one in your provider's console or log, if it shows one."
            )
        else:
            title, action, kind = "The host key has changed", "Forget the old key", "alarm"
            text = f"{error.problem.message}\n\nForget the old key only if you expected this."
        self._title.setText(title)
        self.text.setText(text)
        self.agree.setText(action)
        self.secret.setAccessibleName(title)
        self.secret.setVisible(isinstance(error, SecretNeededError))
        styled(self, kind).show()
        self.secret.setFocus()

    def _answer(self) -> None:
        if self._asked:
            (host, error), self._asked = self._asked, None
            self._hosts.answer(host, error, self.secret.text(), self.answered.emit)
            self.secret.clear()


class AuthDialog(QDialog):
    def __init__(
        self, hosts: HostsState, host: str, error: LongbrushError, parent: QWidget
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Connect to {host}")
        self.question = AuthPanel(hosts)
        buttons = row(STRETCH, button("Cancel", self.reject))
        self.setLayout(column(self.question, buttons, gap=3, margin=4))
        self.setMinimumWidth(600)
        self.question.ask(host, error)
        self.question.answered.connect(self.accept)
        self.accepted.connect(lambda: hosts.wake_session(host))
