"""The real queue, store, supplier and disk, with a download server and no workers."""

import asyncio
import contextlib
import errno
import os
import shutil
import time
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from longbrush_agent.contract.errors import disk_problem
from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.protocol import ClearDisk, HostJobState, Submit
from longbrush_agent.contract.recipe import ModelRef
from longbrush_agent.daemon import disk, retries, use_log
from longbrush_agent.daemon.disk import DiskManager
from longbrush_agent.daemon.journal import Journal
from longbrush_agent.daemon.model_fetcher import ModelFetcher
from longbrush_agent.daemon.outbox import Outbox
from longbrush_agent.daemon.paths import AgentPaths
from longbrush_agent.daemon.scheduler import Scheduler
from longbrush_agent.daemon.store import ModelStore
from tests.support.files_server import FilesServer
from tests.support.models import LIBRARY, job

MB = 10**6


class Host:
    def __init__(self, loop, server, state, work):
        self._loop, self._server = loop, server
        self.places, self.restarts, self.told = AgentPaths(state, work), 0, []
        self.store = ModelStore(self.places.models)
        outbox, journal = Outbox(self.places.outbox), Journal(self.places.journal)
        self.scheduler = Scheduler(journal, outbox, lambda *job: None)
        self.disk = DiskManager(
            self.places, self.store, self.scheduler, self._restart, self.told.append
        )
        self.supplier = ModelFetcher(self.scheduler, self.store, lambda *job: None, self.disk)

    async def _restart(self):
        self.restarts += 1

    def rent(self, size_mb):
        self.places.watchdog.mkdir(parents=True, exist_ok=True)
        (self.places.watchdog / "disk_gb").write_text(f"{size_mb / 1000}\n")

    def submit(self, name, size_mb=3):
        file = self._server.publish(name.encode().ljust(size_mb * MB))
        work = job(1, model=ModelRef(name, "sd15", file.sha256))
        work = replace(work, manifests=(Manifest((file,)),))
        self.scheduler.submit(LIBRARY, Submit(work.id, msgspec.json.encode(work), []))
        entry = self.scheduler.find(LIBRARY, work.id)
        entry.fits = True
        return entry

    def supplied(self, name, size_mb=3):
        entry = self.submit(name, size_mb)
        self.until(lambda: entry.supplied)
        return entry

    def use(self, *names):
        for name in names:
            self.scheduler.end(self.supplied(name), HostJobState.CANCELLED)

    def until(self, condition):
        async def run():
            async with asyncio.timeout(30):
                while self.supplier.review() or not condition():
                    await asyncio.sleep(0.005)

        self._loop.run_until_complete(run())

    def wait(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def usage(self):
        return self._loop.run_until_complete(self.disk.usage())

    def names(self):
        return sorted(name for file in self.usage().files for name in file.names)

    def clear(self):
        request = ClearDisk(tuple(self.store.sizes()), compiled=True)
        return self._loop.run_until_complete(self.disk.clear(request))


@pytest.fixture
def server():
    with contextlib.closing(FilesServer()) as server:
        yield server


@pytest.fixture
def start(server, tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_S", (0.02, 0.1))
    monkeypatch.setattr(disk, "RECORD_S", 0)
    with asyncio.Runner() as runner:
        yield lambda name: Host(runner.get_loop(), server, tmp_path / name, tmp_path / "work")


@pytest.fixture
def host(start):
    return start("first")


def test_retry_after_is_obeyed_by_every_job_that_waits_for_the_file(host, server):
    server.refusal = 429, {"Retry-After": "120"}
    entries = [host.submit("heron"), host.submit("heron")]
    host.until(lambda: all(entry.state == HostJobState.BLOCKED for entry in entries))
    host.wait(0.3)
    assert len(server.requests) == 1 and "429 Too Many Requests" in entries[1].problem.message

    server.refusal = None
    assert host.supplied("crane")  # another file does not wait for it


def test_a_site_that_asks_for_an_hour_ends_the_job_at_once(host, server):
    server.refusal = 429, {"Retry-After": "3600"}
    entry = host.submit("heron")
    host.until(lambda: not entry.is_open)
    assert "wait 60 minutes" in entry.problem.message and len(server.requests) == 1


@pytest.mark.parametrize("fault", ["429", "unreachable", "always cut"])
def test_a_download_that_gains_nothing_backs_off_and_ends(host, server, monkeypatch, fault):
    monkeypatch.setattr(retries, "PATIENCE_S", 0.5)
    entries = [host.submit("heron"), host.submit("heron")]
    if fault == "429":
        server.refusal = 429, {}
    elif fault == "unreachable":
        server.close()
    else:
        server.ranges, server.cut_at = False, MB
    host.until(lambda: not entries[0].is_open)
    for entry in entries:
        assert (entry.state, entry.problem.transient) == (HostJobState.FAILED, False)
        assert "It gave up after" in entry.problem.message and "Retry" in entry.problem.remedy
    assert sum(path.startswith("/site/") for path, _ in server.requests) <= 7


def test_a_download_that_keeps_gaining_is_never_given_up(host, server, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_S", 0)
    monkeypatch.setattr(retries, "BACKOFF_S", (0.05,))
    entry, server.cut_at = host.submit("heron"), 1 << 18

    def cut_further_on():
        server.cut_at = host.store.received(entry.job.files[0].sha256) + (1 << 18)
        return entry.supplied or not entry.is_open

    host.until(cut_further_on)
    assert entry.supplied and len(server.requests) > 2 * retries.MIN_TRIES


def test_a_file_that_is_deleted_under_a_waiting_job_is_fetched_again(host):
    entry = host.supplied("heron")
    shutil.rmtree(host.places.work / "models")
    host.until(lambda: not entry.supplied)
    assert host.scheduler.start_tasks(1) == []
    host.until(lambda: entry.supplied)
    assert Path(entry.supplied.files[0].local).stat().st_size == 3 * MB


def test_the_least_recently_used_go_before_the_rented_size_is_reached(host, start):
    host.rent(13)
    waiting = host.supplied("waiting")
    host.use("old", "older", "newest")
    path = host.store.path_of(host.supplied("old").job.files[0].sha256)
    modified_ns = path.stat().st_mtime_ns
    host.scheduler.end(host.scheduler.open_entries()[-1], HostJobState.CANCELLED)
    assert host.told == []

    entry = host.supplied("incoming")
    assert host.names() == ["incoming", "newest", "old", "waiting"]
    [notice] = host.scheduler.status(entry).warnings
    assert "deleted from it: older (3.0 MB)" in notice and waiting.supplied
    assert len(host.told[0].hashes) == 3 and path.stat().st_mtime_ns == modified_ns
    usage = host.usage()
    assert usage.total_bytes == 13 * MB and 0.9 * MB < usage.free_bytes <= MB
    host.wait(0.2)
    assert start("first").names() == host.names()  # as after a restart


def test_nothing_is_evicted_for_a_model_that_would_not_fit_anyway(host):
    host.rent(10)
    host.use("old")
    entry = host.submit("huge", 11)
    host.until(lambda: entry.problem)
    assert "it needs 11.0 MB" in entry.problem.message and host.names() == ["old"]


def test_a_quota_that_the_system_hides_is_met_by_evicting(host, monkeypatch):
    host.use("older", "old")
    real = Path.open

    def limited(path, *arguments, **options):
        if path.suffix == ".part" and len(host.store.hashes()) > 1:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        return real(path, *arguments, **options)

    monkeypatch.setattr(disk, "RESERVE_BYTES", 0)
    monkeypatch.setattr(Path, "open", limited)
    assert "older" in host.supplied("incoming").standing.warnings[0]
    assert host.names() == ["incoming", "old"]


def test_a_disk_that_stays_full_shows_no_progress_and_ends_the_download(host, monkeypatch):
    """Whatever passes for progress keeps a rented machine billing."""

    def refuse(path, *arguments, **options):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(retries, "PATIENCE_S", 0.5)
    monkeypatch.setattr(Path, "touch", refuse)
    entry, shown = host.submit("heron"), []
    host.until(lambda: shown.append(entry.fetched_bytes) or not entry.is_open)
    assert shown == sorted(shown) and shown[-1]
    assert "disk is full" in entry.problem.message and not entry.problem.transient


def test_a_picture_that_cannot_be_written_evicts_but_spares_what_is_loaded(host):
    host.use("old")
    for name in ("loaded", "drawing"):
        entry = host.supplied(name)
        [(_, task)] = host.scheduler.start_tasks(1)
        host.wait(0)
        if name == "loaded":
            host.scheduler.task_ended(entry, task.number)
            host.scheduler.end(entry, HostJobState.CANCELLED)
    host.scheduler.set_blocked(entry, "outbox", disk_problem(OSError(errno.ENOSPC, ""), "outbox"))
    host.until(lambda: entry.standing.warnings)
    assert (host.names(), host.restarts) == (["drawing", "loaded"], 0)

    host.scheduler.task_ended(entry, task.number)
    host.wait(0)
    host.clear()
    assert (host.names(), host.restarts) == (["drawing"], 1)


def test_clearing_spares_results_and_what_another_host_on_the_volume_needs(
    host, start, monkeypatch
):
    other = start("second")
    other.supplied("theirs")
    other.until(lambda: host.disk.use_log.read_all()[1])
    host.use("ours")
    for folder, size in ((host.places.compiled, 20), (host.places.outbox / LIBRARY, 300)):
        folder.mkdir(parents=True)
        (folder / "file").write_bytes(bytes(size))
    assert host.usage().compiled_bytes == 20
    usage = host.clear()
    assert [(file.names, file.in_use) for file in usage.files] == [(("theirs",), True)]
    assert (usage.compiled_bytes, usage.results_bytes) == (0, 300)

    monkeypatch.setattr(use_log, "LAPSE_S", 0)  # the other host has stopped
    assert host.clear().files == ()
