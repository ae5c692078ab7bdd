"""An SSH connection through any jump hosts, and commands on it. No wait here is unbounded."""

import contextlib
import functools
import logging
import shlex
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import paramiko

from longbrush.core.hosts.login import SshLogin
from longbrush.core.hosts.route import Hop, resolve_route
from longbrush.core.hosts.store import Host
from longbrush.core.hosts.trust import check_key
from longbrush.core.vault import SecretStore
from longbrush_agent.contract.errors import LongbrushError, printable

TIMEOUT_S = 15
WINDOW_BYTES = 16 << 20  # the default of 2 MiB caps a 100 ms link at 16 MB/s
PIECE_BYTES = 256 << 10  # sendall recopies what is left for every packet
MAX_OUTPUT_LINES = 500
SSH_ERRORS = (OSError, EOFError, paramiko.SSHException)
_SCRIPT_MARK = "longbrush-script-begins"

# paramiko logs a traceback for each dropped connection; we report them ourselves.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class SshConnection:
    def __init__(self, host: Host, secrets: SecretStore) -> None:
        self._host = host
        self._opened: list[paramiko.Transport] = []
        through: paramiko.Transport | None = None
        for hop in resolve_route(host.line, Path(host.folder)):
            self._hop = hop
            dial = functools.partial(self._dial, hop, through)
            try:
                with self._translating_errors():
                    through = SshLogin(hop, secrets, dial).run()
            except BaseException:
                self.close()
                raise
        assert through
        self._transport = through

    def close(self) -> None:
        for transport in self._opened:  # the outermost first: a goodbye sent inside it could block
            with contextlib.suppress(*SSH_ERRORS):
                transport.close()

    def stream(self, command: list[str]) -> "SshStream":
        """Run a command. Closing its stream closes this connection."""
        with self._translating_errors():
            return SshStream(self._execute(shlex.join(command)), self.close)

    def run(self, script: str, on_line: Callable[[str], None]) -> tuple[int, list[str]]:
        """Run a POSIX script, whatever the login shell is. Return its status and last lines."""
        with self._translating_errors(), self._execute("sh -s") as channel:
            channel.set_combine_stderr(True)
            channel.settimeout(TIMEOUT_S)
            whole = f"{{\necho\necho {_SCRIPT_MARK}\n{script}\n}} </dev/null 2>&1\n"
            with contextlib.suppress(ConnectionError):
                SshStream(channel, self.close).write(whole.encode())
            channel.shutdown_write()
            lines: list[str] = []
            started = False
            for line in self._lines(channel):
                if line == _SCRIPT_MARK:
                    started, lines = True, []
                    continue
                lines = [*lines[-MAX_OUTPUT_LINES:], line]
                if started:
                    on_line(line)
            if not channel.status_event.wait(TIMEOUT_S) or not self._transport.is_active():
                raise EOFError("the connection closed")
            if not started:
                message = f"{self._host.name} does not run commands: {' '.join(lines[-2:])}"
                raise LongbrushError(
                    "no_shell", message, "Use a Linux or macOS machine with a shell."
                )
            return channel.recv_exit_status(), lines

    def _lines(self, channel: paramiko.Channel) -> Iterator[str]:
        rest = b""
        while True:
            try:
                data = channel.recv(1 << 16)
            except TimeoutError:
                # A keepalive gets no reply. Opening a channel does, so it distinguishes a quiet
                # command from a dead link.
                self._transport.open_session(timeout=TIMEOUT_S).close()
                continue
            *whole, rest = (rest[-8192:] + (data or b"\n")).split(b"\n")
            texts = (printable(line.decode(errors="replace")).strip() for line in whole)
            yield from filter(None, texts)
            if not data:
                return

    def _dial(self, hop: Hop, through: paramiko.Transport | None) -> paramiko.Transport:
        target = (hop.hostname, hop.port)
        pipe: socket.socket | paramiko.Channel
        if through:
            pipe = through.open_channel("direct-tcpip", target, ("127.0.0.1", 0), timeout=TIMEOUT_S)
        else:
            pipe = socket.create_connection(target, TIMEOUT_S)
            pipe.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = paramiko.Transport(pipe, default_window_size=WINDOW_BYTES)
        self._opened.append(transport)
        pinned = self._host.keys.get(hop.address)
        if pinned:  # prefer the pinned key type: a host that has gained another has not changed
            kind = pinned.split()[0].replace("ssh-rsa", "rsa-")
            options = transport.get_security_options()
            options.key_types = sorted(options.key_types, key=lambda it: not it.startswith(kind))
        transport.start_client(timeout=TIMEOUT_S)
        if not transport.initial_kex_done:
            raise TimeoutError
        key = transport.get_remote_server_key()
        check_key(self._host.name, hop.address, f"{key.get_name()} {key.get_base64()}", pinned)
        return transport

    def _execute(self, command: str) -> paramiko.Channel:
        """Start a command with no terminal, which would mangle bytes and start tmux on Vast.ai."""
        deadline = threading.Timer(2 * TIMEOUT_S, self.close)  # exec_command has no timeout
        deadline.daemon = True
        deadline.start()
        try:
            channel = self._transport.open_session(timeout=TIMEOUT_S)
            channel.exec_command(command)
        finally:
            deadline.cancel()
        return channel

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except SSH_ERRORS as error:
            raise _translate_error(error, self._hop) from error


def _translate_error(error: BaseException, hop: Hop) -> LongbrushError:
    remedy = "Check that the machine is running, and its address and port: a restart changes them."
    if isinstance(error, ConnectionRefusedError):
        message = f"{hop.address} refused the connection: nothing is listening on that port."
    elif isinstance(error, socket.gaierror):
        message = f"The host name {hop.hostname} cannot be found."
        remedy = "Check its spelling, and this computer's connection."
    elif isinstance(error, TimeoutError):
        message = f"{hop.address} did not answer in {TIMEOUT_S} seconds."
    elif isinstance(error, paramiko.ChannelException):
        message = f"A channel to {hop.address} could not be opened: {error.text}."
    elif "banner" in str(error):
        message = f"{hop.address} does not answer as an SSH server does."
    else:
        cause = getattr(error, "strerror", None) or str(error) or "it was closed"
        message = f"The connection to {hop.address} failed: {cause.rstrip('.')}."
    return LongbrushError("unreachable", message, remedy, transient=True)


class SshStream:
    def __init__(self, channel: paramiko.Channel, close: Callable[[], None]) -> None:
        self._channel = channel
        self.close = close

    def read(self, size: int) -> bytes:
        return self._channel.recv(size)

    def write(self, data: bytes) -> None:
        try:
            for at in range(0, len(data), PIECE_BYTES):
                self._channel.sendall(data[at : at + PIECE_BYTES])
        except SSH_ERRORS as error:
            raise ConnectionError(str(error)) from error

    def exit_info(self) -> tuple[int | None, str]:
        channel = self._channel
        code = channel.recv_exit_status() if channel.status_event.wait(2) else -1
        text = channel.recv_stderr(1 << 16) if channel.recv_stderr_ready() else b""
        return None if code < 0 else code, text.decode(errors="replace")
