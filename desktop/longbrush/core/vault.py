"""The secret store. A keyring's backend may raise anything, which is why so much is caught here."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable

from longbrush_agent.contract.errors import LongbrushError

SERVICE = "Longbrush"
PIECE_CHARS = 1000  # Windows keeps about 1,280 in an entry
TOKEN = re.compile(r"[\w.-]{1,1000}", re.A)  # nothing that could break out of an HTTP header
NO_KEYRING = (
    "This computer has no keyring that Longbrush can use, so what you typed is kept in memory "
    "only, and will be asked for again the next time that Longbrush starts."
)


def read(name: str) -> str | None:
    with contextlib.suppress(Exception):
        import keyring

        return keyring.get_password(SERVICE, name)
    return None


def write(name: str, secret: str) -> bool:
    """Save a secret. Return False if this computer has no keyring that keeps it."""
    with contextlib.suppress(Exception):
        import keyring

        keyring.set_password(SERVICE, name, secret)
    return read(name) == secret


def erase(name: str) -> None:
    with contextlib.suppress(Exception):
        import keyring

        keyring.delete_password(SERVICE, name)


def clean_token(token: str, what: str, page: str) -> str:
    """Strip the quotes, spaces and "Bearer " often copied with a token, and validate it."""
    token = token.strip("\ufeff \t\r\n\"'").removeprefix("Bearer ")
    if not TOKEN.fullmatch(token):
        message = f"That is not a {what}: one has only letters and digits."
        raise LongbrushError("bad_value", message, f"Copy it from {page}.")
    return token


class SecretStore:
    """Passwords, tokens and keys: in the system's keyring, or in memory where there is none."""

    def __init__(self) -> None:
        self.on_notice: Callable[[str], None] = lambda text: None
        self._memory: dict[str, str] = {}
        self._unconfirmed: set[str] = set()

    def get(self, name: str) -> str | None:
        return self._memory[name] if name in self._memory else read(name)

    def find_token(self, name: str, variable: str) -> tuple[str, str]:
        """Return the token in use and where it is kept; both are empty if there is none."""
        places = {
            "memory": self._memory.get(name),
            "the keyring": read(name),
            variable: os.environ.get(variable),
        }
        found = ((text.strip(), place) for place, text in places.items() if text)
        return next((pair for pair in found if TOKEN.fullmatch(pair[0])), ("", ""))

    def save(self, name: str, secret: str) -> bool:
        """Save a secret. Return False if there is no keyring, so it is kept only in memory."""
        self._memory.pop(name, None)
        if not (kept := write(name, secret)):
            self._memory[name] = secret
        return kept

    def offer(self, name: str, secret: str) -> None:
        """Hold a secret in memory only, until it is confirmed."""
        self._memory[name] = secret
        self._unconfirmed.add(name)

    def confirm(self, name: str) -> None:
        """Save an offered secret to the keyring, once it has worked."""
        if name in self._unconfirmed:
            self._unconfirmed.discard(name)
            if not write(name, self._memory[name]):
                self.on_notice(NO_KEYRING)

    def forget(self, name: str) -> None:
        self._memory.pop(name, None)
        self._unconfirmed.discard(name)
        erase(name)


class LongSecrets:
    """A view of a store that splits secrets of any length and alphabet over numbered entries."""

    def __init__(self, store: SecretStore | None = None) -> None:
        self._store = store or SecretStore()

    def find(self, entry: str, variable: str) -> str:
        return "".join(self._pieces(entry)) or os.environ.get(variable, "").strip()

    def keep(self, entry: str, secret: str) -> bool:
        self.forget(entry)
        pieces = (secret[at : at + PIECE_CHARS] for at in range(0, len(secret), PIECE_CHARS))
        if not (kept := all(self._store.save(f"{entry} {n}", it) for n, it in enumerate(pieces))):
            self.forget(entry)  # or the next process would read a part as the whole
            self._store.offer(f"{entry} 0", secret)
        return kept

    def forget(self, entry: str) -> None:
        for number in range(len(self._pieces(entry))):
            self._store.forget(f"{entry} {number}")

    def _pieces(self, entry: str) -> list[str]:
        pieces = (self._store.get(f"{entry} {number}") or "" for number in itertools.count())
        return [*itertools.takewhile(bool, pieces)]


class Locker:
    """The first release's interface to a store's tokens."""

    def __init__(self) -> None:
        self._store = SecretStore()

    def find(self, entry: str, variable: str) -> tuple[str, str]:
        return self._store.find_token(entry, variable)

    def keep(self, entry: str, token: str) -> bool:
        return self._store.save(entry, token)

    def forget(self, entry: str) -> None:
        self._store.forget(entry)
