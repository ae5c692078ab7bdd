"""Bulk renders on one host, through the commands."""

import json
from pathlib import Path

from tests.support.pictures import describe, pixels_of, record_of
from tests.support.waiting import wait_until


def test_a_file_is_drawn_over_ssh_into_a_board_with_a_receipt(desk, sshd, tmp_path):
    desk.add_host("pod", sshd.line(), tmp_path / "work")
    desk.ok("hosts", "setup", "pod", "--trust")
    with desk.studio.hosts.editing("pod") as host:
        host.dollars_per_hour = 3.6
    prompts = ["red circle on white", "blue square on black", "green triangle on white"]
    jobs = [{"prompt": text, "seed": 1 + 2 * n, "batch_size": 2} for n, text in enumerate(prompts)]
    (path := tmp_path / "jobs.json").write_text(json.dumps(jobs))
    looked = desk.ok("bulk", "submit", path, "--host", "pod", "--proofs", 2)
    assert (looked["count"], len(looked["images"])) == (6, 2)
    (estimate,) = looked["estimates"]
    assert round(estimate["seconds"] / estimate["dollars"]) == 1000

    answer = desk.ok("bulk", "submit", path, "--host", "pod", "--board", "Shapes")
    desk.assert_exactly_once(answer, 6, seed=1)
    assert [describe(each["path"]) for each in answer["images"][::2]] == prompts
    assert len(desk.ok("gallery", "search", "board:Shapes")["images"]) == 6
    receipt = desk.ok("bulk", "show", answer["job"])["receipt"]
    assert round(receipt["seconds"] / receipt["spent"]) == 1000
    assert receipt["pictures_per_dollar"] == 6 / receipt["spent"]


def test_it_gives_way_pauses_and_survives_a_restart(desk):
    wish = ["--prompt", "{red|blue} circle", "--seeds", 120, "--seed", 1, "--steps", 30]
    job = desk.ok("bulk", "submit", *wish, "--detach")["job"]

    def drawn():
        return len([path for path in desk.agent.outbox() if path.name.startswith(job)])

    def stage():
        return desk.ok("bulk", "show", job)["stage"]

    wait_until(drawn, "the first pictures")
    desk.ok("generate", "green square")
    desk.ok("jobs", "pause", job)
    wait_until(lambda: stage() == "Paused", "the pause")
    so_far = desk.ok("bulk", "show", job)["progress"]["drawn"]
    assert 0 < so_far < 120
    desk.agent.kill()
    desk.ok("generate", "green square")
    assert (stage(), desk.ok("bulk", "show", job)["progress"]["drawn"]) == ("Paused", so_far)
    desk.ok("jobs", "resume", job)
    desk.assert_exactly_once(desk.ok("jobs", "wait", job), 120, seed=1)


def test_pictures_from_the_gallery_get_more_seeds_a_sweep_and_a_hires_pass(warm_desk, tmp_path):
    desk = warm_desk
    first = desk.ok("generate", "yellow {square|square} on black", "--count", 2, "--cfg", 4)
    where, seeds = f"job:{first['job']}", [each["seed"] for each in first["images"]]

    def recipes(*options):
        answer = desk.ok("bulk", "submit", "--where", where, *options)
        return answer["images"], [record_of(each["path"])["recipe"] for each in answer["images"]]

    _, more = recipes("--seeds", 3)
    assert {(each["prompt"], each["cfg"]) for each in more} == {("yellow square on black", 4)}
    assert len({each["seed"] for each in more} - {*seeds}) == 6
    _, swept = recipes("--sweep", "steps=4,6")
    assert {(it["seed"], it["steps"]) for it in swept} == {(s, n) for s in seeds for n in (4, 6)}
    larger, _ = recipes("--hires", "--scale", 1.5)
    assert {each["parent"] for each in larger} == {each["path"] for each in first["images"]}
    assert pixels_of(larger[0]["path"]).shape == (96, 96, 3)

    (plain := tmp_path / "plain.png").write_bytes(Path(larger[0]["path"]).read_bytes()[:100])
    assert "plain.png cannot be read" in desk.refused("bulk", "submit", "--picture", plain)
    assert "--steps has an effect only" in desk.refused(
        "bulk", "submit", "--where", where, "--steps", 3
    )
