"""Host keys: a first one needs the user's approval, and a changed one is refused."""

import base64
import hashlib

from longbrush_agent.contract.errors import LongbrushError


def fingerprint(key: str) -> str:
    """Return the fingerprint of a `type base64` key, as `ssh-keygen -l` prints it."""
    kind, _, blob = key.partition(" ")
    digest = base64.b64encode(hashlib.sha256(base64.b64decode(blob)).digest()).decode()
    return f"SHA256:{digest.rstrip('=')} ({kind})"


class UnknownHostKeyError(LongbrushError):
    """A first host key. If the user approves `fingerprint`, pin `key` to `address` and retry."""

    def __init__(self, host: str, address: str, key: str) -> None:
        self.host, self.address, self.key = host, address, key
        self.fingerprint = fingerprint(key)
        super().__init__(
            "unknown_host_key",
            f"{address} shows a host key that you have not approved yet: {self.fingerprint}.",
            "If it is the right machine, trust it when the window asks, or with "
            f'`longbrush hosts setup "{host}" --trust`.',
        )


class ChangedHostKeyError(LongbrushError):
    def __init__(self, host: str, address: str, key: str) -> None:
        super().__init__(
            "changed_host_key",
            f"The host key of {address} has changed, to {fingerprint(key)}: the machine was "
            "rebuilt, or another is answering in its place, so Longbrush sent it nothing.",
            "If you expected this, forget the old key in the machine's menu, or with "
            f'`longbrush hosts forget-key "{host}"`.',
        )


def check_key(host: str, address: str, shown: str, pinned: str | None) -> None:
    if pinned is None:
        raise UnknownHostKeyError(host, address, shown)
    if pinned != shown:
        raise ChangedHostKeyError(host, address, shown)
