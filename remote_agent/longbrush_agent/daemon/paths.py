"""Where the agent keeps things, and how `attach` finds the daemon."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

EXIT_ALREADY_RUNNING = 3
SECRET_BYTES = 32
_ENDPOINT_BYTES = 512


class DaemonEndpoint(NamedTuple):
    """The daemon's address and secrets. A client sends `knock`, and the daemon replies `answer`."""

    pid: int
    port: int
    knock: str
    answer: str


class AgentPaths(NamedTuple):
    """The agent's folders. `state` needs working locks and may be lost; `work` must persist."""

    state: Path
    work: Path

    @property
    def log(self) -> Path:
        return self.state / "agent.log"

    @property
    def lock(self) -> Path:
        return self.state / "daemon.lock"

    @property
    def endpoint(self) -> Path:
        return self.state / "endpoint.json"

    @property
    def journal(self) -> Path:
        return self.state / "journal"

    @property
    def outbox(self) -> Path:
        return self.work / "outbox" / "v1"

    @property
    def models(self) -> Path:
        return self.work / "models" / "v1"

    @property
    def compiled(self) -> Path:
        """torch.compile's cache, which versions its own entries."""
        return self.work / "compiled"

    @property
    def bench(self) -> Path:
        """The benchmark's folder, which is empty unless one is running or was killed."""
        return self.work / "bench"

    @property
    def fleets(self) -> Path:
        """A folder for each fleet that is controlled from here, which holds its keys."""
        return self.state / "fleets"

    @property
    def watchdog(self) -> Path:
        return self.work / "watchdog"

    def mark_busy(self) -> None:
        """Touch the watchdog's `busy` file, which exists only on a rented machine."""
        with contextlib.suppress(OSError):
            os.utime(self.watchdog / "busy")

    def is_being_set_up(self) -> bool:
        """Return whether set-up is running, or failed and left its environment for a retry.
        The set-up lock is a symlink to its shell's process id, and may outlive that shell."""
        environment = Path(sys.prefix)
        if environment.parent == self.state and not any(environment.glob(".installed-*")):
            return True
        try:
            pid = int((self.state / "setup.lock").readlink().name)
            return "-s" in psutil.Process(pid).cmdline()
        except (OSError, ValueError, psutil.Error):
            return False

    def publish(self, endpoint: DaemonEndpoint | None) -> None:
        """Write the endpoint in place, so that even a full disk's outbox can be collected."""
        text = json.dumps(endpoint._asdict() if endpoint else {}).ljust(_ENDPOINT_BYTES)
        with os.fdopen(os.open(self.endpoint, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            self.endpoint.chmod(0o600)
            file.write(text.encode())

    def find_endpoint(self) -> DaemonEndpoint | None:
        try:
            found = json.loads(self.endpoint.read_bytes())
            return DaemonEndpoint(*(found[field] for field in DaemonEndpoint._fields))
        except (OSError, ValueError, KeyError):
            return None

    def last_log_line(self) -> str:
        try:
            with self.log.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 2000))
                lines = file.read().decode(errors="replace").strip().splitlines()
        except OSError:
            return ""
        return lines[-1] if lines else ""
