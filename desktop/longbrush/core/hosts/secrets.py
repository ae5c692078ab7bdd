"""Passwords and passphrases: in the system's keyring, or in memory where there is none."""

import contextlib
from collections.abc import Callable

from longbrush_agent.contract.errors import LongbrushError

SERVICE = "Longbrush"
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
    """A keyring backend may raise anything, which is why so much is caught here."""

    def __init__(self) -> None:
        self.on_notice: Callable[[str], None] = lambda text: None
        self._memory: dict[str, str] = {}
        self._unproven: set[str] = set()

    def get(self, name: str) -> str | None:
        if name in self._memory:
            return self._memory[name]
        with contextlib.suppress(Exception):
            import keyring

            return keyring.get_password(SERVICE, name)
        return None

    def offer(self, name: str, secret: str) -> None:
        self._memory[name] = secret
        self._unproven.add(name)

    def confirm(self, name: str) -> None:
        """The secret has worked, so it is worth keeping."""
        if name not in self._unproven:
            return
        self._unproven.discard(name)
        with contextlib.suppress(Exception):
            import keyring

            keyring.set_password(SERVICE, name, self._memory[name])
            if keyring.get_password(SERVICE, name) == self._memory[name]:
                return
        self.on_notice(NO_KEYRING)

    def forget(self, name: str) -> None:
        self._memory.pop(name, None)
        self._unproven.discard(name)
        with contextlib.suppress(Exception):
            import keyring

            keyring.delete_password(SERVICE, name)
