"""The daemon: a loopback server that ties the queue, the workers and the clients together."""

import asyncio
import contextlib
import hmac
import logging
import os
import secrets
import signal
import time

import filelock
import msgspec

from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.build import build_hash
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.daemon import paths
from longbrush_agent.daemon.activity import ActivityMonitor
from longbrush_agent.daemon.client import ClientConnection, decoder
from longbrush_agent.daemon.collectors import Collectors
from longbrush_agent.daemon.disk import DiskManager
from longbrush_agent.daemon.fleets import FleetSupervisor
from longbrush_agent.daemon.journal import Journal
from longbrush_agent.daemon.model_fetcher import ModelFetcher
from longbrush_agent.daemon.outbox import Outbox
from longbrush_agent.daemon.runs import clear_old_runs
from longbrush_agent.daemon.scheduler import Scheduler
from longbrush_agent.daemon.store import ModelStore
from longbrush_agent.daemon.streams import read_frame
from longbrush_agent.daemon.workers import WorkerPool

TICK_S = 0.5
GREETING_TIMEOUT_S = 30
RELEASE_AFTER_S = 30 * 60  # with no client and no work, the workers give their memory back
log = logging.getLogger(__name__)


def run_daemon(places: paths.AgentPaths) -> int:
    places.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(places.lock)
    try:
        lock.acquire(timeout=0.2)
    except filelock.Timeout:
        return paths.EXIT_ALREADY_RUNNING
    places.work.mkdir(mode=0o700, parents=True, exist_ok=True)
    clear_old_runs(places.outbox)
    asyncio.new_event_loop().run_until_complete(Daemon(places).run())
    os._exit(0)  # a download's thread may be waiting on the network; its file resumes later


class Daemon:
    def __init__(self, places: paths.AgentPaths) -> None:
        self._places = places
        self._knock, self._answer = (secrets.token_bytes(paths.SECRET_BYTES) for _ in range(2))
        self._build = build_hash()
        self._clients: list[ClientConnection] = []
        self._wake = asyncio.Event()
        self._stop: p.Stop | None = None
        self._outbox = Outbox(places.outbox)
        self._store = ModelStore(places.models)
        self._scheduler = Scheduler(Journal(places.journal), self._outbox, self._job_changed)
        self._collectors = Collectors(self._scheduler, self._outbox)
        self._disk = DiskManager(
            places, self._store, self._scheduler, self._restart_engine, self._send_stored_hashes
        )
        self._fetcher = ModelFetcher(self._scheduler, self._store, self._job_changed, self._disk)
        self._workers = WorkerPool(places, self._scheduler, self._wake.set, self._show_progress)
        self._fleets = FleetSupervisor(places, self._scheduler)
        self._devices = self._workers.describe()
        self._activity = ActivityMonitor(places, self._scheduler)

    async def run(self) -> None:
        server = await asyncio.start_server(self._admit, "127.0.0.1", 0, limit=1 << 20)
        port = server.sockets[0].getsockname()[1]
        endpoint = paths.DaemonEndpoint(os.getpid(), port, self._knock.hex(), self._answer.hex())
        self._places.publish(endpoint)
        with contextlib.suppress(NotImplementedError):  # Windows has no such signal
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGTERM, self._request_stop, p.Stop(restart=True))
        log.info("build %s listening on 127.0.0.1:%d", self._build, port)
        await self._work_until_stopped()
        server.close()
        await self._workers.stop()
        if self._state_folder_exists():
            self._scheduler.save_changes()
            with contextlib.suppress(OSError):
                self._places.publish(None)
        for client in self._clients:
            client.hang_up(p.Goodbye(restart=bool(self._stop and self._stop.restart)))
        await asyncio.sleep(0.05)  # let the goodbyes leave
        log.info("stopped")

    async def _work_until_stopped(self) -> None:
        last_tick = last_busy = time.monotonic()
        while self._stop is None and self._state_folder_exists():
            self._wake.clear()
            self._review_jobs()
            self._workers.dispatch(any(client.hello.previews for client in self._clients))
            if self._devices != (devices := self._workers.describe()):
                self._devices = devices
                for client in self._clients:
                    client.send(devices)
            now = time.monotonic()
            if now - last_tick >= TICK_S:
                last_tick = now
                self._fleets.review()
                self._activity.review(engine_is_starting=not devices.devices)
                self._scheduler.save_changes()
            if self._clients or self._scheduler.open_entries():
                last_busy = now
            elif now - last_busy > RELEASE_AFTER_S:
                await self._workers.stop()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), TICK_S)

    def _review_jobs(self) -> None:
        self._scheduler.check_memory(self._workers.describe().devices)
        self._fetcher.review()

    def _request_stop(self, request: p.Stop) -> None:
        self._stop = request
        self._wake.set()

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with asyncio.timeout(GREETING_TIMEOUT_S):
                # Other users of this machine can reach the port: decode nothing before this.
                knock = await reader.readexactly(paths.SECRET_BYTES)
                if not hmac.compare_digest(knock, self._knock):
                    return
                writer.write(self._answer)
                hello = decoder.decode(await read_frame(reader))
            if isinstance(hello, p.Hello):
                await self._serve(hello, reader, writer)
        except* (EOFError, OSError, LongbrushError, msgspec.DecodeError):
            pass  # the client has gone, and nothing depends on it
        finally:
            writer.transport.abort()

    async def _serve(
        self, hello: p.Hello, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        review = self._review_jobs
        parts = self._scheduler, self._outbox, self._store, self._fleets
        client = ClientConnection(
            hello, writer, *parts, review, self._places.mark_busy, self._collectors, self._disk
        )
        review()
        jobs = tuple(map(self._scheduler.status, self._scheduler.entries(hello.library)))
        others = sum(other.hello.build == self._build for other in self._clients)
        busy = bool(self._scheduler.open_entries())
        client.send(p.Welcome(p.PROTOCOL_VERSION, self._build, os.getpid(), others, jobs, busy))
        client.send(self._devices)
        self._clients.append(client)
        client.set_collecting(hello.collect)
        self._wake.set()
        if hello.collect:
            self._workers.start()  # torch loads while the user types
        try:
            self._request_stop(await client.serve(reader))
            await asyncio.Future()  # stay listed, to be sent Goodbye once all is saved
        finally:
            client.file_sender.close()
            self._clients.remove(client)
            client.set_collecting(False)
            self._wake.set()

    def _state_folder_exists(self) -> bool:
        """Return False once the state folder is deleted or moved, even if a worker remade it."""
        return self._places.endpoint.exists() or self._places.lock.exists()

    def _job_changed(self, library: str, job: str) -> None:
        for client in self._clients:
            if client.hello.library == library:
                client.job_changed(job)
        self._wake.set()

    async def _restart_engine(self) -> None:
        if self._workers.describe().devices:
            await self._workers.stop()
            self._workers.start()

    def _send_stored_hashes(self, stored: p.StoredHashes) -> None:
        for client in self._clients:
            if client.hello.build == self._build:  # another may not know the message
                client.send(stored)

    def _show_progress(self, library: str, progress: p.Progress) -> None:
        self._activity.note_progress()
        for client in self._clients:
            if client.hello.library == library:
                client.show_progress(progress)
