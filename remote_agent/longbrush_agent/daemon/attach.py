"""A disposable relay between standard input and output and the daemon, which it starts."""

import contextlib
import hmac
import os
import socket
import subprocess
import sys
import threading
import time

import psutil

from longbrush_agent.contract.build import agent_command, spawn_detached
from longbrush_agent.contract.framing import MARKER
from longbrush_agent.contract.protocol import EXIT_NOT_RUNNING
from longbrush_agent.daemon.paths import EXIT_ALREADY_RUNNING, SECRET_BYTES, AgentPaths

START_TIMEOUT_S = 40
MAX_LOG_BYTES = 5 << 20


def run_attach(places: AgentPaths, start: bool) -> int:
    try:
        daemon = _connect(places) or (_start_and_connect(places) if start else None)
    except OSError as error:
        print(error, file=sys.stderr)
        return 1
    if daemon is None:
        return EXIT_NOT_RUNNING
    threading.Thread(target=_relay_input, args=(daemon,), daemon=True).start()
    with contextlib.suppress(OSError):
        data = MARKER
        while data:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            data = daemon.recv(1 << 18)
    os._exit(0)  # the other thread is blocked on standard input


def _relay_input(daemon: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(sys.stdin.fileno(), 1 << 18):
            daemon.sendall(data)
    with contextlib.suppress(OSError):
        daemon.shutdown(socket.SHUT_WR)


def _connect(places: AgentPaths) -> socket.socket | None:
    endpoint = places.find_endpoint()
    if endpoint is None or not psutil.pid_exists(endpoint.pid):
        return None
    with contextlib.suppress(OSError), contextlib.ExitStack() as unless_trusted:
        daemon = socket.create_connection(("127.0.0.1", endpoint.port), timeout=10)
        unless_trusted.enter_context(daemon)
        daemon.sendall(bytes.fromhex(endpoint.knock))
        with daemon.makefile("rb") as reply:  # nothing follows the answer until we say hello
            answer = reply.read(SECRET_BYTES)
        if hmac.compare_digest(answer, bytes.fromhex(endpoint.answer)):
            daemon.settimeout(None)
            daemon.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            unless_trusted.pop_all()
            return daemon
    return None


def _start_and_connect(places: AgentPaths) -> socket.socket:
    places.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        if places.log.stat().st_size > MAX_LOG_BYTES:
            places.log.replace(places.log.with_suffix(".old.log"))
    deadline = time.monotonic() + START_TIMEOUT_S
    child = _spawn(places)
    while time.monotonic() < deadline:
        time.sleep(0.02)
        if daemon := _connect(places):
            return daemon
        if child.poll() == EXIT_ALREADY_RUNNING:  # another daemon is starting or stopping
            child = _spawn(places)
        elif child.poll() is not None:
            if psutil.disk_usage(str(places.state)).free < 4096:
                raise OSError(f"the disk that holds {places.state} is full")
            raise OSError(places.last_log_line() or "the daemon ended as it started")
    raise OSError(f"the daemon does not answer; its log is {places.log}")


def _spawn(places: AgentPaths) -> subprocess.Popen[bytes]:
    command = agent_command("daemon", "--state", places.state, "--work", places.work)
    return spawn_detached(command, places.log, places.state)
