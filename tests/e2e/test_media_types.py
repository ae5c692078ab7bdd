"""A media type that the test registers goes from a worker's writer to the library, and back out."""

import asyncio
import contextlib
import io
import queue
import shutil
import socket
from types import SimpleNamespace

import msgspec
import pytest
from PIL import Image

from longbrush.core.home import Home
from longbrush.core.hosts.link import Link
from longbrush.core.library.gallery.thumbnails import read_pixels
from longbrush.core.library.jobs import JobState
from longbrush.core.library.library import Library
from longbrush.core.library.pictures.media import READERS, MediaReader
from longbrush.core.library.rebuild import begin_rebuild
from longbrush.core.sync.reconcile import Reconciler
from longbrush.core.sync.results import store_result
from longbrush.core.sync.session import HostSession
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract import tasks
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.framing import MARKER, MAX_FRAME_BYTES, pack
from longbrush_agent.contract.media import MEDIA_TYPES, PNG, WEIGHTS, MediaType
from longbrush_agent.contract.plan import Plan
from longbrush_agent.daemon.paths import SECRET_BYTES, AgentPaths
from longbrush_agent.daemon.server import Daemon
from longbrush_agent.daemon.workers import WorkerPool
from longbrush_agent.fleet import bucket_layout
from longbrush_agent.worker.engine.events import DrawnPicture
from longbrush_agent.worker.runtime.output_writer import ENCODERS, OutputWriter
from tests.support.models import job
from tests.support.waiting import wait_until

CLIP = MediaType("video/x-clip", "clip", "clip", inline_bytes=100_000)
SMALL, LARGE = 64, 512  # the sides of a clip that is sent inline, and of one in two pieces


@pytest.fixture(autouse=True)
def _clips(monkeypatch):
    """Every index but 0 yields a clip: a line with its record, and then raw pixels."""

    def encode(drawing, record):
        return msgspec.json.encode(record) + b"\n" + drawing.picture.tobytes()

    def verify(data, recipe):
        return None if data.endswith(b"\xff\0\0") else "a clip that is not red"

    def still(path, least_px):
        return Image.frombytes("RGB", (1, 1), path.read_bytes()[-3:])

    reader = MediaReader(verify, lambda data: data.partition(b"\n")[0].decode(), still)
    monkeypatch.setitem(MEDIA_TYPES, CLIP.mime, CLIP)
    monkeypatch.setitem(ENCODERS, CLIP.mime, encode)
    monkeypatch.setitem(READERS, CLIP.mime, reader)
    monkeypatch.setattr(Plan, "output_at", lambda plan, at: CLIP if at else MEDIA_TYPES[PNG])


@pytest.fixture
def places(tmp_path):
    (tmp_path / "state").mkdir()
    return AgentPaths(tmp_path / "state", tmp_path / "work")


def draw(places, work, sides, colour="red"):
    """Fill the outbox as a worker does, and return its files in the order of their indices."""
    outbox, said = places.outbox / work.library, queue.Queue()
    task = tasks.Task(0, work, tuple(range(len(sides))), str(outbox))
    writer = OutputWriter("cpu", said.put, lambda number: False)
    for position, side in enumerate(sides):
        writer.add(task, DrawnPicture(position, Image.new("RGB", (side, side), colour), (), ()))
    return [outbox / said.get(timeout=20).name for _ in sides]


@pytest.fixture
def collect(desk, places, monkeypatch):
    """Run a session against a daemon in this process until a condition holds. Return the
    indices that were announced as large."""

    def attach(host, hello, report=None):
        endpoint = places.find_endpoint()
        line = socket.create_connection(("127.0.0.1", endpoint.port))
        line.sendall(bytes.fromhex(endpoint.knock))
        line.recv(SECRET_BYTES, socket.MSG_WAITALL)
        marker = io.BytesIO(MARKER)

        def close():
            with contextlib.suppress(OSError), line:
                line.shutdown(socket.SHUT_RDWR)

        def read(size):
            return marker.read() or line.recv(size)

        stream = SimpleNamespace(read=read, write=line.sendall, close=close)
        stream.exit_info = lambda: (None, "")
        return Link(host, stream, hello)

    def on_desktop(condition):
        wait_until(places.find_endpoint, "the daemon to listen")
        session = HostSession(desk.studio, "local", lambda event: None)
        try:
            wait_until(condition, "the results to be handled", 20)
        finally:
            session.close(5)

    async def serve(condition):
        daemon = asyncio.create_task(Daemon(places).run())
        try:
            await asyncio.to_thread(on_desktop, condition)
        finally:
            daemon.cancel()

    def handle_large(reconciler, large, real=Reconciler.handle_large_result):
        announced.add(large.index)
        real(reconciler, large)

    def collect(condition):
        asyncio.run(serve(condition))
        return announced

    announced = set()
    monkeypatch.setattr(Reconciler, "handle_large_result", handle_large)
    monkeypatch.setattr(WorkerPool, "start", lambda pool: None)
    monkeypatch.setattr(WorkerPool, "dispatch", lambda pool, previews: None)
    monkeypatch.setattr(desk.studio.connector, "attach", attach)
    monkeypatch.setattr(desk.studio.connector, "attach_if_running", attach)
    return collect


def test_a_result_travels_by_its_size_and_is_named_shown_and_rebuilt_by_its_type(
    desk, places, collect
):
    library = desk.studio.library
    stored = library.jobs.add(job(3, library.id), "local")
    files = draw(places, stored.job, [SMALL, SMALL, LARGE])
    drawn = [path.read_bytes() for path in files]
    assert collect(lambda: not any(path.exists() for path in files)) == {2}
    saved = [picture.path for picture in library.images.of_job(stored.id)]
    assert [path.read_bytes() for path in saved] == drawn
    assert [path.suffix for path in saved] == [".png", ".clip", ".clip"]
    assert not list(desk.home.root.rglob("*.part"))
    assert read_pixels(saved[2], 64) == (1, 1, b"\xff\0\0\xff")

    rebuilt = Home.at(desk.home.root.with_name("rebuilt"))
    shutil.copytree(desk.home.pictures, rebuilt.root / "pictures")
    found = Library(rebuilt).images.of_job(stored.id)
    assert [picture.path.name for picture in found] == [path.name for path in saved]


def test_a_rebuilt_library_recovers_a_large_result_of_a_job_that_it_forgot(desk, places, collect):
    library = desk.studio.library
    begin_rebuild(library.database, library.jobs, desk.home.pictures, has_backup=True)
    files = draw(places, forgotten := job(2, library.id), [SMALL, LARGE])
    assert collect(lambda: not any(path.exists() for path in files)) == {1}
    assert [picture.index for picture in library.images.of_job(forgotten.id)] == [0, 1]


def test_a_large_result_that_fails_its_check_is_not_saved_and_stays_on_the_host(
    desk, places, collect
):
    library = desk.studio.library
    stored = library.jobs.add(job(2, library.id), "local")
    _, clip = draw(places, stored.job, [SMALL, LARGE], "blue")
    kept = clip.with_name(f"{clip.name}.faulty")
    collect(lambda: kept.exists() and library.jobs.find(stored.id).state == JobState.FAILED)
    assert "sent a damaged clip" in library.jobs.find(stored.id).problem.message
    assert [picture.index for picture in library.images.of_job(stored.id)] == [0]


def test_a_large_result_is_not_acknowledged_while_it_cannot_be_saved(desk, places, collect):
    library = desk.studio.library
    stored = library.jobs.add(job(2, library.id), "local")
    picture, clip = draw(places, stored.job, [SMALL, LARGE])
    picture.unlink()
    desk.home.pictures.write_text("a file where the folder should be")
    failures, real = [], library.images.add

    def add(*arguments):
        try:
            real(*arguments)
        except LongbrushError:
            failures.append(clip.exists())
            if len(failures) == 2:
                desk.home.pictures.unlink()
            raise

    library.images.add = add
    collect(lambda: not clip.exists())
    assert failures == [True, True]
    assert [picture.index for picture in library.images.of_job(stored.id)] == [1]


def test_a_buckets_chunk_carries_any_type(desk, places):
    library = desk.studio.library
    stored = library.jobs.add(job(2, library.id), "local")
    files = draw(places, stored.job, [SMALL, LARGE])
    chunk = bucket_layout.pack(files, bucket_layout.ChunkNotes())
    _, *results = bucket_layout.unpack(chunk, pytest.fail)
    for name, data in results:
        result = p.Result(name.job, name.index, name.media_type, name.sha256, data)
        assert store_result(library, stored, result) is None
    assert [each.path.suffix for each in library.images.of_job(stored.id)] == [".png", ".clip"]


def test_every_type_with_a_record_has_its_half_on_each_side():
    recorded = {each.mime for each in MEDIA_TYPES.values() if each.has_record}
    assert recorded == ENCODERS.keys() == READERS.keys()


def test_the_first_release_is_sent_what_it_can_collect():
    name, digest, most = "a" * 16, "b" * 64, 2**63 - 1
    fields = len(pack(p.Result(name, most, PNG, digest, bytes(1 << 16)))) - (1 << 16)
    assert 8192 * 8192 * 3 * 1.01 < MEDIA_TYPES[PNG].inline_bytes <= MAX_FRAME_BYTES - fields
    assert MEDIA_TYPES[WEIGHTS].inline_bytes == 0
    sent = msgspec.to_builtins(p.LargeResult(name, 0, digest, 9, WEIGHTS))
    assert sent == {"type": "Parcel", "job": name, "index": 0, "sha256": digest, "size": 9}
