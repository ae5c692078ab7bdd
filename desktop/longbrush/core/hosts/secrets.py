"""Passwords and passphrases: in the system's keyring, or in memory where there is none."""

from collections.abc import Callable

from longbrush.core import vault
from longbrush_agent.contract.errors import LongbrushError

NO_KEYRING = (
    "This computer has no keyring that Longbrush can use, so what you typed is kept in memory "
    "only, and will be asked for again the next time that Longbrush starts."
)


class SecretNeededError(LongbrushError):
    """Ask the user `question`, give the answer to `Secrets.offer(name, ...)`, and try again."""

    def __init__(self, name: str, question: str, message: str) -> None:
        super().__init__("secret_needed", message)
        self.name = name
        self.question = question


class Secrets:
    def __init__(self) -> None:
        self.on_notice: Callable[[str], None] = lambda text: None
        self._memory: dict[str, str] = {}
        self._unconfirmed: set[str] = set()

    def get(self, name: str) -> str | None:
        return self._memory[name] if name in self._memory else vault.read(name)

    def offer(self, name: str, secret: str) -> None:
        self._memory[name] = secret
        self._unconfirmed.add(name)

    def confirm(self, name: str) -> None:
        """Save an offered secret to the keyring, once it has worked."""
        if name not in self._unconfirmed:
            return
        self._unconfirmed.discard(name)
        if not vault.write(name, self._memory[name]):
            self.on_notice(NO_KEYRING)

    def forget(self, name: str) -> None:
        self._memory.pop(name, None)
        self._unconfirmed.discard(name)
        vault.erase(name)
