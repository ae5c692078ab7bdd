"""The system's keyring. A backend may raise anything, which is why so much is caught here."""

import contextlib
import itertools
import os
import re

from longbrush_agent.contract.errors import LongbrushError

SERVICE = "Longbrush"
PIECE_CHARS = 1000  # Windows keeps about 1,280 in an entry
TOKEN = re.compile(r"[\w.-]{1,1000}", re.A)  # nothing that could break out of an HTTP header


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


class TokenStore:
    """Tokens in the keyring, or in memory where there is none."""

    def __init__(self) -> None:
        self._memory: dict[str, str] = {}

    def find(self, entry: str, variable: str) -> tuple[str, str]:
        """Return the token in use and where it is kept; both are empty if there is none."""
        places = {
            "memory": self._memory.get(entry),
            "the keyring": read(entry),
            variable: os.environ.get(variable),
        }
        found = ((text.strip(), place) for place, text in places.items() if text)
        return next((pair for pair in found if TOKEN.fullmatch(pair[0])), ("", ""))

    def keep(self, entry: str, token: str) -> bool:
        """Save a token. Return False if there is no keyring, so it is kept only in memory."""
        self._memory.pop(entry, None)
        if not (kept := write(entry, token)):
            self._memory[entry] = token
        return kept

    def forget(self, entry: str) -> None:
        self._memory.pop(entry, None)
        erase(entry)


class LongSecretStore:
    """Secrets of any length and alphabet, split over keyring entries or else kept in memory."""

    def __init__(self) -> None:
        self._memory: dict[str, str] = {}

    def find(self, entry: str, variable: str) -> str:
        pieces = (read(f"{entry} {number}") or "" for number in itertools.count())
        kept = self._memory.get(entry) or "".join(itertools.takewhile(bool, pieces))
        return kept or os.environ.get(variable, "").strip()

    def keep(self, entry: str, secret: str) -> bool:
        self.forget(entry)
        pieces = (secret[at : at + PIECE_CHARS] for at in range(0, len(secret), PIECE_CHARS))
        if not (kept := all(write(f"{entry} {n}", piece) for n, piece in enumerate(pieces))):
            self.forget(entry)
            self._memory[entry] = secret
        return kept

    def forget(self, entry: str) -> None:
        self._memory.pop(entry, None)
        for number in itertools.takewhile(lambda n: read(f"{entry} {n}"), itertools.count()):
            erase(f"{entry} {number}")
