"""SSH authentication: named keys, ssh-agent's keys, default keys, and last a password."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.pkey import UnknownKeyType

from longbrush.core.hosts.route import Hop
from longbrush.core.hosts.secrets import SecretNeededError
from longbrush.core.hosts.ssh_agent import AgentError, SshAgent
from longbrush.core.vault import SecretStore
from longbrush_agent.contract.errors import LongbrushError

DEFAULT_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
_UNREADABLE = (ValueError, UnsupportedAlgorithm, UnknownKeyType, paramiko.SSHException)


class SshLogin:
    """Authenticates to one hop. `connect` returns a new transport with a checked host key."""

    def __init__(
        self, hop: Hop, secrets: SecretStore, connect: Callable[[], paramiko.Transport]
    ) -> None:
        self._hop = hop
        self._who = f"{hop.user}@{hop.address}"
        self._secrets = secrets
        self._connect = connect
        self._transport = connect()
        self._methods: list[str] = []
        self._refused: list[str] = []
        self._unusable: list[str] = []

    def run(self) -> paramiko.Transport:
        try:
            self._transport.auth_none(self._hop.user)
        except paramiko.BadAuthenticationType as refusal:
            self._methods = list(refusal.allowed_types)
        if "publickey" in self._methods:
            self._try_keys()
        if not self._transport.is_authenticated() and self._takes_password():
            self._try_password()
        if not self._transport.is_authenticated():
            remedy = "Check the user name, and name the key that the machine knows with -i."
            raise LongbrushError("auth_failed", f"{self._who} {self._key_report()}.", remedy)
        return self._transport

    def _takes_password(self) -> bool:
        return bool({"password", "keyboard-interactive"} & set(self._methods))

    def _key_report(self) -> str:
        report = f"refused the key {', '.join(self._refused)}"
        if not self._refused:
            report = "refused the login: there was no key to offer"
        return "; ".join([report, *self._unusable])

    def _try_keys(self) -> None:
        with contextlib.closing(SshAgent()) as agent:
            try:
                held = agent.keys()
            except AgentError as error:
                held = ()
                self._unusable.append(f"ssh-agent did not list its keys ({error})")
            for label, key in self._keys(held):
                try:
                    if self._attempt(functools.partial(self._offer_key, key)):
                        return
                    self._refused.append(label)
                except AgentError as error:
                    self._unusable.append(f"ssh-agent did not sign with {label} ({error})")

    def _offer_key(self, key: paramiko.PKey) -> list[str]:
        return self._transport.auth_publickey(self._hop.user, key)

    def _keys(self, held: tuple[paramiko.AgentKey, ...]) -> Iterator[tuple[str, paramiko.PKey]]:
        """Yield keys in the order to try them, with those that need a passphrase last."""
        defaults = (Path.home() / ".ssh" / name for name in DEFAULT_KEYS)
        files = self._hop.identity_files or tuple(filter(Path.is_file, defaults))
        others, locked = list(held), []
        for path in files:
            public = _public_text(path)
            if in_agent := next((key for key in others if key.get_base64() in public), None):
                others.remove(in_agent)
                yield str(path), in_agent
                if str(path) in self._refused:  # otherwise the agent failed, and the file may serve
                    continue
            path = path.with_suffix("") if path.suffix == ".pub" else path
            try:
                yield str(path), paramiko.PKey.from_path(path)
            except (TypeError, paramiko.PasswordRequiredException):
                locked.append(path)
            except OSError as error:
                self._unusable.append(f"the key file {path} cannot be read ({error.strerror})")
            except _UNREADABLE:
                reason = f"{path} is not an Ed25519, ECDSA or RSA private key"
                if path.suffix == ".ppk":
                    reason += " (export it from PuTTYgen as an OpenSSH key)"
                self._unusable.append(reason)
        if not self._hop.identities_only:
            yield from ((f"{key.comment or key.name} in ssh-agent", key) for key in others)
        for path in locked:
            if key := self._unlock(path):
                yield str(path), key

    def _unlock(self, path: Path) -> paramiko.PKey | None:
        name, question = f"passphrase:{path}", f"Passphrase for {path}"
        if self._takes_password():
            question += " (leave it empty to use a password)"
        passphrase = self._secrets.get(name)
        if passphrase is None:
            raise SecretNeededError(name, question, f"The key {path} needs its passphrase.")
        if not passphrase and self._takes_password():
            return None
        try:
            key = paramiko.PKey.from_path(path, password=passphrase.encode())  # type: ignore[arg-type]
        except (TypeError, *_UNREADABLE) as error:
            self._secrets.forget(name)
            message = f"That is not the passphrase of {path}."
            raise SecretNeededError(name, question, message) from error
        self._secrets.confirm(name)
        return key

    def _try_password(self) -> None:
        name, question = self._hop.password_name, f"Password for {self._who}"
        password = self._secrets.get(name)
        if password is None:
            tried = f"{self._key_report()}, and " if self._refused or self._unusable else ""
            raise SecretNeededError(name, question, f"{self._who} {tried}asks for a password.")
        # paramiko falls back to keyboard-interactive by itself.
        if not self._attempt(lambda: self._transport.auth_password(self._hop.user, password)):
            self._secrets.forget(name)
            raise SecretNeededError(name, question, f"{self._who} refused that password.")
        self._secrets.confirm(name)

    def _attempt(self, authenticate: Callable[[], list[str]]) -> bool:
        """Return whether the credential was accepted, though the host may want another too."""
        for _ in range(2):
            if not self._transport.is_active():  # sshd hangs up after a few refusals
                self._transport = self._connect()
            try:
                self._methods = authenticate() or self._methods
                return True
            except (paramiko.SSHException, EOFError, OSError) as error:
                if "timeout" in str(error).lower():
                    raise TimeoutError from error
                if self._transport.is_active():
                    return False
        raise EOFError("the machine hung up during the login")


def _public_text(path: Path) -> str:
    public = path if path.suffix == ".pub" else path.with_name(path.name + ".pub")
    try:
        return public.read_text(errors="replace")
    except OSError:
        return ""
