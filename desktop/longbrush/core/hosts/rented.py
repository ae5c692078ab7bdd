"""SSH access to a machine that Longbrush has rented, and checks of its GPU and network."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import filelock
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from longbrush.core.home import RESOURCES
from longbrush.core.hosts.ssh import SshConnection
from longbrush.core.hosts.store import Host
from longbrush.core.hosts.trust import UnknownHostKeyError
from longbrush.core.vault import SecretStore
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes, rename_durably

SITE_TRIES = 3
TIMED_OUT = 124  # the exit status of `timeout`


def public_key(path: Path) -> str:
    """Return the public half of the rented machines' SSH key, creating the key if need be."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            private = Ed25519PrivateKey.generate().private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.OpenSSH,  # paramiko refuses PKCS8
                serialization.NoEncryption(),
            )
            fresh = path.with_suffix(".new")
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with os.fdopen(os.open(fresh, flags, 0o600), "wb") as file:
                file.write(private)
            rename_durably(fresh, path)
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), None).public_key()
    except (ValueError, TypeError) as error:
        remedy = "Delete it, and a new one is made. Machines that you have now will not know that."
        raise LongbrushError("bad_ssh_key", f"The SSH key {path} is damaged.", remedy) from error
    public = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return f"{public.decode()} longbrush"


@contextlib.contextmanager
def connected(host: Host, secrets: SecretStore) -> Iterator[SshConnection]:
    with contextlib.closing(SshConnection(host, secrets)) as connection:
        yield connection


def run_quietly(connection: SshConnection, script: str) -> list[str]:
    return connection.run(script, lambda line: None)[1]


def verified_host_keys(
    host: Host, secrets: SecretStore, variable: str, proof: str
) -> dict[str, str]:
    """Return the host keys to pin, verifying a first one without asking the user.

    A first key is accepted if the machine knows the secret that its provider was given, whose hash
    is `proof`. A man in the middle cannot fetch that from the real machine, since a login by key
    is bound to its own connection.
    """
    try:
        with connected(host, secrets):
            return host.keys
    except UnknownHostKeyError as offer:
        keys = {offer.address: offer.key}
    files = "/proc/1/environ ~/.longbrush/environment /etc/environment"
    script = f"cat {files} 2>/dev/null | tr '\\0' '\\n' | grep -a '^{variable}='"
    with connected(replace(host, keys=keys), secrets) as connection:
        lines = run_quietly(connection, script)
    hashes = {hash_bytes(line.partition("=")[2].strip("\"'").encode()) for line in lines}
    if proof and proof not in hashes:
        message = f"Another machine answers at the address of {host.name}."
        raise LongbrushError("impostor", message, "Longbrush has sent it nothing.")
    return keys


def check_gpu(connection: SshConnection, name: str) -> str:
    """Run a kernel with the image's own PyTorch, before any download. Return the device."""
    status, last = _run_python(connection, "kernel.py", 300)
    if status or not last.startswith("device="):
        message = f"The GPU of {name} does not work: {last.rstrip('.')}."
        raise LongbrushError("self_test", message, "Try another machine.")
    return last.removeprefix("device=")


def check_site(connection: SshConnection, address: str) -> str:
    """Return why the machine cannot reach this web site, or "" if it can."""
    for _ in range(SITE_TRIES):
        status, last = _run_python(connection, "reach.py", 15, address)
        if not status:
            return ""
    return "no answer" if status == TIMED_OUT else last.rstrip(".")


def _run_python(
    connection: SshConnection, name: str, timeout_s: int, *arguments: str
) -> tuple[int, str]:
    """Run a script of ours with the image's own Python. Return its status and last line."""
    program = (RESOURCES / "host" / name).read_text("utf-8")
    status, lines = connection.run(
        "PATH=/venv/main/bin:/opt/conda/bin:$PATH:/usr/local/bin\n"
        f"cd / && timeout {timeout_s} python3 -c {shlex.join([program, *arguments])}",
        lambda line: None,
    )
    return status, lines[-1] if lines else f"exit status {status}"
