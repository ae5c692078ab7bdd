"""The system's keyring. A backend may raise anything, which is why so much is caught here."""

import contextlib

SERVICE = "Longbrush"


def read(name: str) -> str | None:
    with contextlib.suppress(Exception):
        import keyring

        return keyring.get_password(SERVICE, name)
    return None


def write(name: str, secret: str) -> bool:
    """False if this computer has no keyring that keeps it."""
    with contextlib.suppress(Exception):
        import keyring

        keyring.set_password(SERVICE, name, secret)
    return read(name) == secret


def erase(name: str) -> None:
    with contextlib.suppress(Exception):
        import keyring

        keyring.delete_password(SERVICE, name)
