"""Logging in to a real sshd."""

import base64
import contextlib
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import keyring
import keyring.backend
import pytest

from longbrush.core.hosts.secrets import SecretNeededError
from longbrush.core.hosts.ssh import SshConnection
from longbrush.core.hosts.store import Host
from longbrush.core.hosts.trust import ChangedHostKeyError, UnknownHostKeyError, fingerprint
from longbrush.core.vault import NO_KEYRING, SecretStore
from longbrush_agent.contract.errors import LongbrushError
from tests.support.sshd import can_mount, make_key
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("user_home")


def log_in(line, secrets=None, host=None):
    """Trust first keys, run a command, and return the host with its pins."""
    host = host or Host("pod", line, "/")
    while True:
        try:
            connection = SshConnection(host, secrets or SecretStore())
        except UnknownHostKeyError as offer:
            host.keys[offer.address] = offer.key
        else:
            assert connection.run("echo 'it works'; exit 7", print) == (7, ["it works"])
            connection.close()
            return host


def asked(line, secrets):
    with pytest.raises(SecretNeededError) as need:
        log_in(line, secrets)
    return need.value


@pytest.fixture
def vault():
    class Vault(keyring.backend.KeyringBackend):
        priority, held = 0, {}

        def get_password(self, service, name):
            return self.held.get(name)

        def set_password(self, service, name, secret):
            self.held[name] = secret

        def delete_password(self, service, name):
            del self.held[name]

    before = keyring.get_keyring()
    keyring.set_keyring(Vault())
    yield Vault.held
    keyring.set_keyring(before)


@pytest.fixture
def ssh_agent(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # short, as a socket's path must be
        path = Path(folder, "agent")
        agent = subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL)
        wait_until(path.exists, "ssh-agent")
        monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
        yield lambda key: subprocess.run(["ssh-add", "-q", key], check=True)
        agent.kill()
        agent.wait()


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_default_key_of_each_kind(sshd, user_home, kind):
    sshd.authorize(make_key(user_home / ".ssh" / f"id_{kind}", kind=kind))
    assert log_in(sshd.line(key=None)).keys


def test_a_passphrase_is_asked_for_and_kept_only_once_it_has_worked(sshd, tmp_path, vault):
    sshd.authorize(key := make_key(tmp_path / "locked", "sésame"))
    secrets = SecretStore()
    secrets.offer(asked(sshd.line(key), secrets).name, "wrong")
    need = asked(sshd.line(key), secrets)
    assert ("not the passphrase" in str(need), vault) == (True, {})
    secrets.offer(need.name, "sésame")
    log_in(sshd.line(key), secrets)
    assert list(vault.values()) == ["sésame"]
    log_in(sshd.line(key), SecretStore())


def test_a_password_stays_in_memory_with_a_notice_where_there_is_no_keyring(start_sshd, tmp_path):
    if not can_mount():
        pytest.skip("needs root, to show sshd a shadow file of its own")
    line, secrets, notices = (
        start_sshd(password="pa ss").line(make_key(tmp_path / "k")),
        SecretStore(),
        [],
    )
    secrets.on_notice = notices.append
    need = asked(line, secrets)
    assert "refused the key" in str(need)
    secrets.offer(need.name, "wrong")
    assert "refused that password" in str(asked(line, secrets))
    secrets.offer(need.name, "pa ss")
    log_in(line, secrets)
    log_in(line, secrets)
    assert notices == [NO_KEYRING]
    asked(line, SecretStore())


def test_the_agents_keys_are_tried_past_the_servers_limit(start_sshd, ssh_agent, tmp_path):
    sshd = start_sshd("MaxAuthTries 2")
    for number in range(4):
        ssh_agent(make_key(tmp_path / f"wrong{number}"))
    ssh_agent(sshd.key)
    log_in(sshd.line(key=None))
    with pytest.raises(LongbrushError, match="refused the key"):
        log_in(sshd.line(tmp_path / "wrong0") + " -o IdentitiesOnly=yes")


def test_a_locked_key_that_the_agent_holds_needs_no_passphrase(sshd, ssh_agent):
    ssh_agent(sshd.key)
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "locked", "-f", sshd.key], check=True)
    log_in(sshd.line() + " -o IdentitiesOnly=yes")


@pytest.fixture
def faulty_agent(monkeypatch):
    """Starts an agent that gives these replies in turn, and then says nothing."""
    monkeypatch.setattr("longbrush.core.hosts.ssh_agent.LIST_S", 1)
    monkeypatch.setattr("longbrush.core.hosts.ssh_agent.SIGN_S", 1)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as sockets:
        server = sockets.enter_context(socket.create_server(f"{folder}/a", family=socket.AF_UNIX))
        monkeypatch.setenv("SSH_AUTH_SOCK", f"{folder}/a")

        def serve(replies):
            with contextlib.suppress(OSError):
                while client := sockets.enter_context(server.accept()[0]):
                    for reply in replies:
                        client.recv(1 << 16)
                        client.sendall(sized(reply))

        yield lambda replies: threading.Thread(target=serve, args=[replies], daemon=True).start()


def sized(data):
    return len(data).to_bytes(4) + data


@pytest.mark.parametrize("fault", ["silent", "empty", "bad key", "will not sign", "never signs"])
def test_no_fault_of_the_agent_ends_a_login(sshd, faulty_agent, fault):
    def listing(blob):
        return bytes([12, 0, 0, 0, 1]) + sized(blob) + sized(b"mine")

    ours = listing(base64.b64decode(sshd.key.with_suffix(".pub").read_text().split()[1]))
    replies = {
        "silent": [],
        "empty": [b""],
        "bad key": [listing(sized(b"ssh-ed25519") + sized(b"short"))],
        "will not sign": [ours, bytes([5])],
        "never signs": [ours],
    }
    faulty_agent(replies[fault])
    log_in(sshd.line())
    with pytest.raises(LongbrushError, match="ssh-agent did not") as refusal:
        log_in(sshd.line(key=None))
    assert refusal.value.problem.code == "auth_failed"


def test_an_alias_through_a_jump_host(start_sshd, user_home):
    gate, pod = start_sshd(), start_sshd()
    entry = 'Host {}\n HostName 127.0.0.1\n Port {}\n IdentityFile "{}"\n'
    config = entry.format("gate", gate.port, gate.key) + entry.format("pod", pod.port, pod.key)
    (user_home / ".ssh" / "config").write_text(config + " ProxyJump gate\n")
    assert list(log_in("pod").keys) == [f"127.0.0.1:{gate.port}", f"127.0.0.1:{pod.port}"]
    pod.stop()
    with pytest.raises(LongbrushError, match=f"127.0.0.1:{pod.port} could not be opened"):
        log_in("pod")


def test_the_fingerprint_is_opensshs_and_a_changed_key_is_refused(sshd):
    host = log_in(sshd.line())
    listed = subprocess.check_output(["ssh-keygen", "-lf", sshd.host_key], text=True)
    assert fingerprint(*host.keys.values()).split()[0] == listed.split()[1]
    sshd.stop()
    make_key(sshd.host_key)
    sshd.start()
    with pytest.raises(ChangedHostKeyError):
        log_in("", host=host)


def test_a_host_that_gains_a_better_kind_of_key_has_not_changed(sshd):
    sshd.stop()
    make_key(sshd.host_key, kind="rsa")
    sshd.start()
    host = log_in(sshd.line())
    sshd.stop()
    with (sshd.folder / "sshd_config").open("a") as config:
        config.write(f'HostKey "{make_key(sshd.folder / "second")}"\n')
    sshd.start()
    log_in("", host=host)


def test_key_files_that_cannot_be_used_are_named(sshd, tmp_path):
    (tmp_path / "key.ppk").write_text("PuTTY-User-Key-File-3: ssh-ed25519\n")
    for name, told in (("key.ppk", "PuTTYgen"), ("absent", "No such file")):
        with pytest.raises(LongbrushError, match=told):
            log_in(sshd.line(tmp_path / name))
    log_in(sshd.line(shutil.copy(sshd.key, tmp_path / "no public half")))


def test_a_port_that_is_not_ssh():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with server.accept()[0] as client:
                client.recv(100)
                client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(LongbrushError, match="does not answer as an SSH server"):
            log_in(f"me@127.0.0.1:{server.getsockname()[1]}")
