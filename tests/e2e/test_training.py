"""Training through the real command, daemon and sshd."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

from longbrush_agent.contract.probe.header import read_header
from longbrush_agent.contract.training import states_in
from tests.support.pictures import difference, record_of
from tests.support.training import WORD, concept_folder, showing_the_concept
from tests.support.waiting import wait_until


@pytest.fixture
def pictures(tmp_path):
    return concept_folder(tmp_path / "my pictures")


def same_weights(first, second):
    one, other = load_file(first["path"]), load_file(second["path"])
    return one.keys() == other.keys() and all(one[name].equal(other[name]) for name in one)


def job_of(desk, answer):
    return desk.studio.library.jobs.find(answer["job"])


def test_a_folder_becomes_a_lora_in_the_library_with_samples_and_a_grid(desk, pictures):
    (pictures / "broken.jpg").write_text("not a picture")
    answer = desk.ok("train", pictures, "--name", "My shape", "--steps", 240, "--checkpoints", 2)
    assert [each["step"] for each in answer["checkpoints"]] == [120, 240]
    assert Path(answer["path"]).name == "My-shape.safetensors"
    assert any("broken.jpg cannot be read" in each for each in answer["warnings"])
    assert sum(answer["losses"][-40:]) < sum(answer["losses"][:40])
    assert read_header(Path(answer["path"])).metadata["ss_steps"] == "240"
    known = desk.studio.library.models.find("My-shape")
    assert (known.triggers, known.families) == ((WORD,), ("sd15",))
    assert desk.studio.library.models.covers.path_of(known.edits.cover).exists()

    drawn = desk.ok("generate", f"{WORD} on white <lora:My-shape:1>", "--seed", 0, "--count", 8)
    assert showing_the_concept(each["path"] for each in drawn["images"]) >= 7
    sample = answer["checkpoints"][-1]["samples"][0]
    assert record_of(sample)["recipe"] == record_of(drawn["images"][0]["path"])["recipe"]
    assert difference(sample, drawn["images"][0]["path"]) < 0.1

    grid = desk.ok("runs", "grid", answer["job"])
    assert len(grid["images"]) == 12
    assert Path(grid["sheet"]).exists()
    used = {(it["loras"][0]["name"], it["loras"][0]["weight"]) for it in grid["images"]}
    assert {("My-shape-000120", 0.4), ("My-shape", 1.2)} < used
    assert "Add --yes" in desk.refused("runs", "tidy", answer["job"])
    assert desk.ok("runs", "tidy", answer["job"], "--yes")["deleted"] == [
        answer["checkpoints"][0]["path"]
    ]
    assert [each["step"] for each in desk.ok("runs", "show", answer["job"])["checkpoints"]] == [240]
    assert not [*desk.agent.places.outbox.glob("*/*"), *desk.home.training.glob("*/*")]


def test_a_fine_tune_draws_with_its_bases_settings_and_needs_no_download(desk, pictures):
    answer = desk.ok("train", pictures, "--name", "tuned", "--method", "full", "--steps", 240)
    assert desk.ok("runs", "grid", answer["job"])["images"][0]["prompt"] == f"{WORD} on white"
    drawn = desk.ok("generate", f"{WORD} on black", "--model", "tuned", "--seed", 1, "--count", 8)
    assert showing_the_concept(each["path"] for each in drawn["images"]) >= 7
    assert drawn["warnings"] == []


def test_a_run_that_is_killed_or_loses_its_host_ends_as_an_unbroken_one(
    desk, pictures, sshd, tmp_path
):
    wish = "train", pictures, "--steps", 120, "--checkpoints", 3, "--sample", WORD
    unbroken = desk.ok(*wish, "--name", "unbroken")

    killed = desk.ok(*wish, "--name", "killed", "--detach")
    wait_until(lambda: [*desk.agent.places.outbox.glob("*/*.safetensors")], "a checkpoint")
    desk.agent.kill()
    (folder,) = desk.agent.places.outbox.glob("*/*.run")
    assert 0 < states_in(folder)[-1].step < 120
    assert same_weights(desk.ok("jobs", "wait", killed["job"]), unbroken)

    agent = desk.add_host("pod", sshd.line(), tmp_path / "work")
    desk.ok("hosts", "setup", "pod", "--trust")
    moved = desk.ok(*wish, "--name", "moved", "--host", "pod", "--detach")
    waiting = desk.start("jobs", "wait", moved["job"])
    wait_until(lambda: job_of(desk, moved).job.plan.resume, "its state to come home")
    waiting.kill()
    agent.kill()
    sshd.stop()
    shutil.rmtree(tmp_path / "work")
    saved = job_of(desk, moved).job.plan.resume
    desk.agent.places.log.write_text("")
    outcome = desk.run("runs", "move", moved["job"], "local")
    assert f"from step {saved.step}." in outcome.said
    assert "pod could not be told to stop" in outcome.said
    assert f"resuming at step {saved.step}" in desk.agent.places.log.read_text()
    assert same_weights(outcome.answer, unbroken)
    assert outcome.answer["losses"] == unbroken["losses"]
    assert [len(each["samples"]) for each in outcome.answer["checkpoints"]] == [1, 1, 1]


def test_a_run_gives_way_to_a_picture_pauses_moves_and_keeps_its_machine_busy(
    desk, pictures, sshd, tmp_path
):
    (busy := desk.agent.places.watchdog / "busy").parent.mkdir(parents=True)
    busy.touch()
    run = desk.ok("train", pictures, "--steps", 100_000, "--detach")
    waiting = desk.start("jobs", "wait", run["job"])
    wait_until(lambda: (course := job_of(desk, run).course) and course.step, "steps")
    before = busy.stat().st_mtime
    wait_until(lambda: busy.stat().st_mtime > before, "the watchdog to be told")
    assert len(desk.ok("generate", "red circle on black")["images"]) == 1
    desk.add_host("pod", sshd.line(), tmp_path / "work")
    desk.ok("hosts", "setup", "pod", "--trust")
    desk.ok("jobs", "pause", run["job"])

    def is_home():
        job = job_of(desk, run)
        return job.job.plan.resume and job.job.plan.resume.step == job.course.step

    wait_until(is_home, "the paused state to come home")
    paused_at = job_of(desk, run).course.step
    desk.ok("jobs", "resume", run["job"])
    wait_until(lambda: job_of(desk, run).course.step > paused_at, "more steps")
    waiting.kill()
    desk.ok("runs", "move", run["job"], "pod", "--detach")
    assert job_of(desk, run).job.plan.resume.step > paused_at
    answer = desk.ok("jobs", "cancel", run["job"])
    assert (answer["state"], answer["host"], answer["path"]) == ("cancelled", "pod", None)


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(desk, pictures):
    wish = "--lr", 300, "--steps", 50, "--checkpoints", 50
    outcome = desk.run("train", pictures, *wish)
    assert outcome.status == 1
    assert "(NaN) at step" in outcome.said
    assert "lower learning rate" in outcome.said
    assert outcome.answer["checkpoints"]
    assert all(it.isfinite().all() for it in load_file(outcome.answer["path"]).values())
