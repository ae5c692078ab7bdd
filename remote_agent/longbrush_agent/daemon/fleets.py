"""Keeping a controller process running for each fleet. It outlives the daemon, so that a fault
here never leaves lanes unguarded. The two share only a folder."""

import contextlib
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import filelock
import msgspec

from longbrush_agent.contract.build import agent_command, spawn_detached
from longbrush_agent.contract.errors import Problem, disk_problem
from longbrush_agent.contract.files import write_durably
from longbrush_agent.contract.fleet import BulkReport, FleetKeys
from longbrush_agent.contract.indices import Span
from longbrush_agent.contract.plan import Job
from longbrush_agent.contract.protocol import HostJobState
from longbrush_agent.contract.providers import PROVIDERS
from longbrush_agent.daemon.paths import AgentPaths
from longbrush_agent.daemon.queued_job import QueuedJob
from longbrush_agent.daemon.scheduler import Scheduler
from longbrush_agent.watchdog import variable

RESTART_S = 3


class ControllerSpec(msgspec.Struct, frozen=True):
    """The input of a controller: a job, its round, and the indices that the library has."""

    job: Job
    round: int
    have: list[Span]


class ControllerFolder(NamedTuple):
    """The files through which the daemon and a controller communicate."""

    path: Path

    @property
    def order(self) -> Path:
        return self.path / "order.json"

    @property
    def keys(self) -> Path:
        return self.path / "keys.json"

    @property
    def cancel(self) -> Path:
        return self.path / "cancel"

    @property
    def report(self) -> Path:
        return self.path / "report.json"

    @property
    def lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.path / "lock", timeout=0)

    def read_report(self) -> BulkReport | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self.report.read_bytes(), type=BulkReport)
        return None


class FleetSupervisor:
    def __init__(self, places: AgentPaths, scheduler: Scheduler) -> None:
        self._places, self._scheduler = places, scheduler
        self._started: dict[ControllerFolder, tuple[float, subprocess.Popen[bytes]]] = {}

    def give_keys(self, entry: QueuedJob, keys: FleetKeys) -> None:
        if entry.needs_keys and entry.is_open and entry.supplied:
            folder = self._folder(entry)
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            order = ControllerSpec(entry.supplied, entry.standing.round, entry.done.spans())
            write_durably(folder.order, msgspec.json.encode(order))
            write_durably(folder.keys, msgspec.json.encode(keys))
            self.review()

    def review(self) -> None:
        entries = {self._folder(e): e for e in self._scheduler.entries() if e.job.fleet}
        for folder, entry in entries.items():
            self._apply_report(folder, entry)
        for keys in self._places.fleets.glob("*/keys.json"):
            folder, problem = ControllerFolder(keys.parent), None
            try:  # a controller wipes its keys when it ends
                if folder not in entries or not entries[folder].is_open:
                    folder.cancel.touch()
                self._keep_running(folder)
            except OSError as error:
                problem = disk_problem(error, folder.path)
            if folder in entries:
                self._scheduler.set_blocked(entries[folder], "fleet", problem)

    def _folder(self, entry: QueuedJob) -> ControllerFolder:
        return ControllerFolder(self._places.fleets / f"{entry.job.id}-{entry.standing.round}")

    def _apply_report(self, folder: ControllerFolder, entry: QueuedJob) -> None:
        has_keys = folder.keys.exists()
        if report := folder.read_report() or (BulkReport(stage="Starting") if has_keys else None):
            if report != entry.standing.report:
                self._scheduler.set_report(entry, report)
            if report.outcome and entry.is_open:
                self._scheduler.end(entry, HostJobState(report.outcome), report.problem)
        elif entry.is_open and (problem := _untrusted_host()):
            self._scheduler.end(entry, HostJobState.FAILED, problem)
        if entry.needs_keys != (needed := bool(entry.supplied and entry.is_open) and not has_keys):
            entry.needs_keys = needed
            self._scheduler.announce(entry)

    def _keep_running(self, folder: ControllerFolder) -> None:
        started_at, process = self._started.get(folder, (-RESTART_S, None))
        if (process and process.poll() is None) or time.monotonic() - started_at < RESTART_S:
            return
        try:
            with folder.lock:
                pass
        except filelock.Timeout:
            return  # an earlier daemon started it
        places = ("--state", self._places.state, "--work", self._places.work)
        command = agent_command("control", folder.path, *places)
        process = spawn_detached(command, folder.path / "controller.log")
        self._started[folder] = time.monotonic(), process


def _untrusted_host() -> Problem | None:
    """Return why this machine may not hold a fleet's keys, if it is a community machine."""
    specs = [*reversed(PROVIDERS.values())]
    if not any(it.is_community_here and it.is_community_here(variable) for it in specs):
        return None
    places = " or ".join(it.community_place for it in specs if it.community_place)
    message = (
        f"This machine is rented from a stranger, {places}, who could read the keys "
        "for the spot machines."
    )
    remedy = "Choose your own machine, or one in a provider's own data centre."
    return Problem("bad_controller", message, remedy)
