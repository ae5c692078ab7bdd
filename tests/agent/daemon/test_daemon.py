"""The real daemon, spoken to in its protocol."""

import dataclasses
import io
import select
import socket

import msgspec
import pytest
from msgspec.structs import replace
from PIL import Image

from longbrush.core.hosts.connector import make_hello
from longbrush.core.jobs.queueing import store_job
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.sync.session import HostSession
from longbrush_agent.contract import framing
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.daemon.scheduler import MAX_CRASHES
from tests.support.models import LIBRARY
from tests.support.sized import sized_job
from tests.support.waiting import wait_until

OTHER_LIBRARY = "2" * 16


def attach(desk, library=None, **options):
    return desk.studio.connector.attach(
        "local", make_hello(library or desk.studio.library.id, **options)
    )


def submit(desk, link, **options):
    job = draft_job(desk.studio.library, Request("red square", model="practice", **options)).job
    link.send(p.Submit(job.id, msgspec.json.encode(job), []))
    return job


def until(link, kind, wanted=lambda message: True):
    while not wanted(message := link.expect(kind)):
        pass
    return message


def heard_up_to_a_pong(link):
    link.send(p.Ping(77))
    heard = []
    while (message := link.receive(1)) != p.Pong(77):
        heard.append(message)
    return heard


def test_results_are_kept_until_acknowledged_and_go_only_to_their_library(warm_desk):
    with attach(warm_desk, collect=True) as link:
        job = submit(warm_desk, link)
        first = link.expect(p.Result)
    with attach(warm_desk, OTHER_LIBRARY, collect=True) as stranger:
        stranger.send(p.Ack(job.id, 0))
        assert not stranger.welcome.jobs
        assert not [m for m in heard_up_to_a_pong(stranger) if isinstance(m, p.Result)]
    with attach(warm_desk, collect=True) as link:
        assert link.expect(p.Result) == first
        link.send(p.Ack(job.id, 0))
        until(link, p.JobStatus, lambda status: not status.uncollected)
    assert not warm_desk.agent.outbox()


def test_steps_and_previews_flow_and_a_cancel_stops_the_picture(warm_desk):
    with attach(warm_desk, previews=True) as link:
        job = submit(warm_desk, link, steps=1000, size=(256, 192))
        progress = until(link, p.Progress, lambda progress: progress.preview)
        assert Image.open(io.BytesIO(progress.preview)).size == (32, 24)
        until(link, p.Progress, lambda later: later.step > progress.step)
        link.send(p.Cancel(job.id))
        status = until(link, p.JobStatus, lambda status: status.state.is_final)
    assert (status.state, status.drawn) == (p.HostJobState.CANCELLED, 0)


def test_a_job_that_is_not_understood_fails_alone(warm_desk):
    with attach(warm_desk) as link:
        link.send(p.Submit("3" * 16, b'{"video": true}', []))
        status = until(link, p.JobStatus, lambda status: status.job == "3" * 16)
        assert "video" in status.problem.message
        heard_up_to_a_pong(link)


def test_a_job_that_cannot_fit_fails_before_anything_is_downloaded(desk):
    with socket.create_server(("127.0.0.1", 0)) as site, attach(desk, LIBRARY) as link:
        url = f"http://127.0.0.1:{site.getsockname()[1]}/model"
        job = sized_job("flux1", 0.001, lora_gb=100_000, url=url)
        link.send(p.Submit(job.id, msgspec.json.encode(job), []))
        assert link.expect(p.JobStatus).awaits_check  # no worker has described its device yet
        status = until(link, p.JobStatus, lambda status: not status.awaits_check)
        assert (status.state, status.problem.code) == (p.HostJobState.FAILED, "does_not_fit")
        assert "100001.0 GB of RAM on a CPU" in status.problem.message
        assert not select.select([site], [], [], 0)[0]


def test_a_job_that_cannot_fit_fails_before_anything_is_uploaded(desk, caplog):
    library = desk.studio.library
    job = replace(sized_job("flux1", 0.001, lora_gb=100_000), library=library.id)
    draft = dataclasses.replace(draft_job(library, Request("red")), job=job)
    store_job(library, draft, "local")
    session = HostSession(desk.studio, "local", lambda event: None)
    try:
        wait_until(lambda: library.jobs.get(job.id).problem, "the job to fail")
    finally:
        session.close(5)
    assert library.jobs.get(job.id).problem.code == "does_not_fit"
    assert "upload" not in caplog.text  # one that was tried would have failed, for want of files


def test_without_the_secret_nothing_is_answered(warm_desk):
    attach(warm_desk).close()
    daemon, endpoint = warm_desk.agent.daemon, warm_desk.agent.places.find_endpoint()
    with socket.create_connection(("127.0.0.1", endpoint.port)) as client:
        client.sendall(bytes(32) + framing.pack(make_hello(OTHER_LIBRARY)) + framing.pack(p.Stop()))
        try:
            answer = client.recv(100)
        except ConnectionResetError:
            answer = b""
    assert answer == b""
    with attach(warm_desk) as link:
        assert link.welcome.pid == daemon.pid


def test_a_file_with_the_wrong_hash_does_not_enter_the_store(warm_desk):
    with attach(warm_desk) as link:
        link.send(p.PutChunk("4" * 64, 0, b"not it"))
        link.send(p.SealFile("4" * 64))
        with pytest.raises(LongbrushError, match="wrong checksum"):
            link.expect(p.FileSealed)
    assert not list(warm_desk.agent.places.models.rglob("4444*"))


def test_a_daemon_of_another_build_is_replaced_unless_it_is_in_use(desk):
    newer = msgspec.structs.replace(make_hello(OTHER_LIBRARY), build="newer")
    with attach(desk) as first, desk.studio.connector.attach("local", newer) as second:
        assert second.welcome.pid == first.welcome.pid

    def replaced():
        with desk.studio.connector.attach("local", newer) as third:
            return third.welcome.pid != first.welcome.pid

    wait_until(replaced, "the daemon to notice that its client has gone", timeout_s=20)


def test_each_device_has_a_worker_and_they_share_a_job(desk):
    desk.env["LONGBRUSH_DEVICES"] = "cpu:0,cpu:1"
    desk.ok("generate", "red square")
    with attach(desk) as link:
        until(link, p.Devices, lambda ready: len(ready.devices) == 2)
        job = submit(desk, link, steps=1000, count=2)
        assert link.expect(p.Progress).batch == 1
        for index in (0, 1):
            until(link, p.Progress, lambda progress, index=index: progress.index == index)
        link.send(p.Cancel(job.id))


def test_a_job_that_kills_every_worker_fails_and_the_next_is_drawn(desk):
    with attach(desk) as link:
        submit(desk, link, steps=1000, size=(256, 256))
        for _ in range(MAX_CRASHES):
            until(link, p.Devices, lambda ready: ready.devices)
            until(link, p.Progress)
            desk.agent.workers[0].kill()
        status = until(link, p.JobStatus, lambda status: status.state.is_final)
    assert "crashed the engine 4 times" in status.problem.message
    assert desk.ok("generate", "red square")["images"]


def test_an_engine_that_cannot_start_says_why(desk, tmp_path):
    (tmp_path / "diffusers.py").write_text("raise ImportError('libcudart is missing')")
    desk.env["PYTHONPATH"] = str(tmp_path)
    assert "libcudart is missing" in desk.refused("generate", "red square")


def test_a_cancel_gets_past_a_worker_that_hangs(desk):
    with attach(desk) as link:
        job = submit(desk, link, steps=1000, size=(256, 256))
        until(link, p.Progress)
        desk.agent.workers[0].suspend()
        link.send(p.Cancel(job.id))
        status = until(link, p.JobStatus, lambda status: status.state.is_final)
    assert status.state == p.HostJobState.CANCELLED
