"""A host's disk from the command line, and files that change or vanish under a waiting job."""

import shutil

import pytest

from longbrush.core.jobs.queueing import store_job
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.sync.waiter import JobWaiter
from tests.support.loras import lora_bytes, write_lora

LARGE = 5_000_000  # a file whose time the host is told, where a small one is simply hashed


def queue(desk, host, prompt, paused=False):
    library = desk.studio.library
    job = store_job(library, draft_job(library, Request(prompt, model="practice")), host)
    library.jobs.set_paused(job.id, paused)
    return job


def finish(desk, job):
    desk.studio.library.jobs.set_paused(job.id, False)
    with JobWaiter(desk.studio, job.host) as follower:
        return follower.wait(job.id)


def held(desk, host, prompt):
    """A job whose files the host has, and that waits there."""
    job = queue(desk, host, prompt, paused=True)
    with JobWaiter(desk.studio, host) as follower:
        follower.wait(job.id, held_is_enough=True)
    return job


@pytest.mark.parametrize("padding", [0, LARGE])
def test_a_lora_that_is_overwritten_under_a_waiting_job_is_refused(warm_desk, tmp_path, padding):
    path = write_lora(tmp_path / f"ink{padding}.safetensors", seed=padding, padding=padding)
    warm_desk.studio.library.models.add(str(path))
    job = held(warm_desk, "local", f"red square <lora:{path.stem}:1>")
    path.write_bytes(lora_bytes(seed=padding + 1, padding=padding))
    job = finish(warm_desk, job)
    assert (job.state, job.collected) == ("failed", 0)
    assert f"{path} has changed since the job was made" in job.problem.message

    write_lora(path, seed=padding, padding=padding)  # the same weights, with a later time
    warm_desk.studio.library.jobs.start_new_round(job)
    assert finish(warm_desk, job).state == "done"


def test_a_hosts_disk_is_shown_cleared_and_filled_again(desk, sshd, tmp_path):
    agent = desk.add_host("pod", sshd.line(), tmp_path / "work")
    desk.ok("hosts", "setup", "pod", "--trust")
    agent.places.watchdog.mkdir(exist_ok=True)
    library, paths = desk.studio.library, {}
    for name in ("ink", "oil", "wax", "tar"):
        paths[name] = write_lora(tmp_path / f"{name}.safetensors", padding=LARGE)
        library.models.add(str(paths[name]))

    job = held(desk, "pod", "red square <lora:ink:0.1>")
    shutil.rmtree(tmp_path / "work" / "models")
    assert finish(desk, job).state == "done"  # it was sent again

    job = queue(desk, "pod", "red square <lora:tar:0.1>")
    paths["tar"].write_bytes(lora_bytes(seed=1, padding=LARGE))
    assert "tar.safetensors has changed" in finish(desk, job).problem.message

    waiting = held(desk, "pod", "red square <lora:oil:0.1>")
    shown = desk.ok("hosts", "disk", "pod")
    models = {model["name"]: model for model in shown["models"]}
    in_use = {name: model["in_use"] for name, model in models.items()}
    assert in_use == {"practice": True, "oil": True, "ink": False}
    assert models["ink"]["size"] == paths["ink"].stat().st_size
    assert models["ink"]["used_at"] < models["oil"]["used_at"]

    used = sum(model["size"] for model in models.values()) + shown["other_bytes"]
    (agent.places.watchdog / "disk_gb").write_text(str((used + LARGE / 2) / 1e9))
    drawn = desk.ok("generate", "red square <lora:wax:0.1>", "--host", "pod")
    assert any("deleted from it: ink (5.0 MB)" in text for text in drawn["warnings"])
    assert desk.ok("models", "show", "ink")["models"][0]["hosts"] == ["local"]

    assert "holds no model called ink" in desk.refused("hosts", "clear", "pod", "ink", "--yes")
    assert "Delete wax" in desk.refused("hosts", "clear", "pod")
    cleared = desk.ok("hosts", "clear", "pod", "WAX", "oil", "--yes")
    assert cleared["freed_bytes"] == paths["wax"].stat().st_size
    assert cleared["warnings"] == ["oil was kept, because it is in use."]
    assert finish(desk, waiting).state == "done"
