"""A host's first set-up and its restart, over real SSH: what overlaps, and what is kept."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from uv import find_uv_bin

from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.ssh import SshConnection
from longbrush.core.hosts.stages import FETCHED, NOT_FETCHED, SetupStage
from longbrush.core.hosts.trust import UnknownHostKeyError
from longbrush.core.library.jobs import JobState
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.setup import manage
from longbrush.core.setup.host_setup import set_up_host
from longbrush_agent.contract.files import hash_bytes
from tests.support.agent import Agent
from tests.support.image import (
    SYSTEM_PATH,
    Index,
    make_image,
    pretend_network_disk,
    site_of,
    wheel_of,
)
from tests.support.models import UNET, edit_weights, practice_copy
from tests.support.waiting import wait_until


def other_model(folder, shift):
    """Its UNet is not the practice model's, which a set-up sends in any case."""
    edit_weights(practice_copy(folder) / UNET, lambda it: it["conv_in.bias"].add_(shift))
    return folder


def trust(studio, name):
    with pytest.raises(UnknownHostKeyError) as offer:
        SshConnection(studio.hosts.get(name), studio.secrets)
    manage.trust_key(studio, offer.value)


def has(work, content):
    return (work / "models" / "v1" / "files" / hash_bytes(content)).exists()


@pytest.fixture
def index():
    index = Index(wheel_of("msgspec"), wheel_of("gguf"), slow="gguf")
    yield index
    index.close()


def test_models_come_during_the_install_and_a_restart_installs_nothing(
    desk, start_sshd, hub, index, tmp_path
):
    image, work = make_image(tmp_path / "image", "msgspec", "gguf"), tmp_path / "work"
    (image / "bin" / "uv").symlink_to(find_uv_bin())
    pretend_network_disk(image)
    sshd = start_sshd(env={"PATH": f"{image}/bin:{SYSTEM_PATH}", **index.env})
    studio, reports = desk.studio, []
    manage.add_host(studio, "pod", sshd.line(), None, str(work))
    trust(studio, "pod")
    hub.serve(hub.hub_id, other_model(tmp_path / "theirs", 0.001))
    own = other_model(tmp_path / "mine", 0.002)
    request = Request("red circle", model=str(own), seed=1)
    waiting = studio.library.jobs.add(draft_job(studio.library, request).job, "pod")

    def set_up():
        return set_up_host(studio, "pod", lambda *said: reports.append(said), model=hub.hub_id)

    with ThreadPoolExecutor() as pool:
        setting_up = pool.submit(set_up)
        try:
            wait_until(
                lambda: setting_up.done() or any(line.startswith(FETCHED) for _, line in reports),
                "both models to arrive",
            )
            assert not setting_up.done(), setting_up.result()
            assert has(work, hub.files[UNET]) and has(work, (own / UNET).read_bytes())
            assert SetupStage.AGENT not in dict(reports)
            assert not studio.hosts.get("pod").is_set_up
            assert not studio.library.jobs.get(waiting.id).sent

            # A desktop that connects meanwhile starts no engine on half an environment.
            (state,) = sshd.home.glob(".longbrush/agent-*")
            with studio.connector.attach_unfinished("pod", make_hello("2" * 16, collect=True)):
                time.sleep(1)
                assert Agent(state, work).daemon and not Agent(state, work).workers
        finally:
            index.flowing.set()
        result = setting_up.result()
    assert (result.fetching, result.warnings) == ((), ())
    assert studio.hosts.get("pod").is_set_up
    assert index.downloads == {("msgspec", "uv"), ("gguf", "uv")}
    assert "torch" not in index.asked_for
    assert [job.id for job in studio.library.jobs.open()] == [waiting.id]

    # A stop erases the container's disk. No index answers, and an installer would be noticed.
    Agent(state, work).kill()
    shutil.rmtree(sshd.home / ".longbrush")
    index.close()
    ran = tmp_path / "an installer ran"
    for installer in (image / "bin" / "uv", site_of(image) / "pip"):
        installer.unlink()
    (image / "bin" / "uv").write_text(f"#!/bin/sh\n: >'{ran}'\n")
    (image / "bin" / "uv").chmod(0o755)
    (site_of(image) / "pip.py").write_text(f"open({str(ran)!r}, 'w')")
    jobs_before = len(studio.library.jobs.recent())
    assert set_up().fetching == ()
    assert not ran.exists()
    assert len(studio.library.jobs.recent()) == jobs_before
    assert desk.ok("jobs", "wait", waiting.id)["state"] == "done"


def test_a_host_is_ready_before_its_model_and_whatever_becomes_of_it(desk, sshd, hub, tmp_path):
    agent = desk.add_host("pod", sshd.line(), work := tmp_path / "work")
    (busy := agent.places.watchdog / "busy").parent.mkdir(parents=True)
    busy.touch()
    hub.serve(hub.hub_id, other_model(tmp_path / "theirs", 0.001))
    hub.flowing.clear()
    outcome = desk.run("hosts", "setup", "pod", "--trust", "--model", hub.hub_id)
    assert outcome.status == 0, outcome.said
    assert "[Fetch the model] Downloading shapes: " in outcome.said
    (job,) = outcome.answer["fetching"]

    def is_idle():
        os.utime(busy, (0, 0))
        time.sleep(1.5)
        return busy.stat().st_mtime == 0

    wait_until(is_idle, "a download that stands still to count as no work")
    hub.flowing.set()  # no desktop is connected
    wait_until(lambda: has(work, hub.files[UNET]) and busy.stat().st_mtime, "the rest to count")
    assert desk.ok("jobs", "wait", job)["state"] == "done"

    (warning,) = desk.ok("hosts", "setup", "pod", "--model", "no such model")["warnings"]
    assert warning.startswith(f"{NOT_FETCHED} no such model. ")


def test_a_failed_set_up_leaves_no_job_and_a_failed_fetch_is_said(
    desk, start_sshd, hub, index, tmp_path
):
    image, studio = make_image(tmp_path / "image", "msgspec", "gguf"), desk.studio
    (image / "bin" / "uv").symlink_to(find_uv_bin())
    sshd = start_sshd(env={"PATH": f"{image}/bin:{SYSTEM_PATH}", **index.env})
    manage.add_host(studio, "pod", sshd.line(), None, str(tmp_path / "work"))
    hub.serve(hub.hub_id, other_model(tmp_path / "theirs", 0.001))
    hub.flowing.clear()
    wheels, index.wheels = index.wheels, dict([wheel_of("msgspec")])
    process = desk.start("hosts", "setup", "pod", "--trust", "--model", hub.hub_id)
    wait_until(hub.weight_requests, "the download to begin")
    index.flowing.set()
    outcome = desk.finish(process)
    assert "gguf" in outcome.answer["error"]["message"]
    assert [job.state for job in studio.library.jobs.recent()] == [JobState.CANCELLED]
    assert not desk.ok("hosts", "list")["hosts"][1]["set_up"]

    index.wheels = wheels
    hub.corrupt.add(UNET)
    hub.flowing.set()
    (warning,) = desk.ok("hosts", "setup", "pod", "--model", hub.hub_id)["warnings"]
    assert warning.startswith(f"{NOT_FETCHED} shapes. ") and "wrong checksum" in warning
