"""Jobs, host names and copies of a library that share one agent, and must not stop one another."""

import contextlib
import gc
import shutil

import pytest

from longbrush.core.bulk.planner import plan_bulk
from longbrush.core.bulk.request import BulkRequest
from longbrush.core.library.jobs import JobState
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.setup.manage import add_host
from longbrush.core.sync.waiter import JobWaiter
from tests.support.agent import kill_agents_under
from tests.support.desk import Desk
from tests.support.loras import write_lora
from tests.support.sshd import SSHD, Sshd
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A desktop that has set up a host, `pod`, and that host's agent."""
    if SSHD is None:
        pytest.skip("needs OpenSSH's sshd, which ./check installs")
    folder = tmp_path_factory.mktemp("neighbours")
    desk, sshd = Desk(folder), Sshd(folder / "sshd")
    agent = desk.add_host("pod", sshd.line(), folder / "work")
    desk.ok("hosts", "setup", "pod", "--trust")
    yield desk, agent
    sshd.stop()
    kill_agents_under(folder)


def copy_of(desk, folder):
    copy = Desk(folder)
    desk.studio.library.database.query("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copytree(desk.home.root, copy.home.root)
    return copy


def queue(desk, count=1, host="pod", paused=False):
    library = desk.studio.library
    job = draft_job(library, Request("red circle", count=count, steps=2, seed=1)).job
    with library.database.transaction():
        library.jobs.add(job, host)
        library.jobs.set_paused(job.id, paused)
    return job.id


@contextlib.contextmanager
def connected(desk, host="pod", collect=True):
    with JobWaiter(desk.studio, host, collect=collect) as follower:
        follower.connect()
        yield follower


def files_of(desk, job):
    return sorted(it.name.split("-")[2] for it in desk.home.pictures.rglob(f"*{job[:8]}*"))


def test_two_copies_each_collect_their_own_and_both_get_a_job_that_was_open(machine, tmp_path):
    desk, agent = machine
    shared = queue(desk, 6, paused=True)
    with connected(desk) as follower:
        follower.wait(shared, held_is_enough=True)
    laptop = copy_of(desk, tmp_path)
    with connected(desk) as first, connected(laptop) as second:
        mine, its = queue(desk, 3), queue(laptop, 2)
        assert first.wait(mine).state == second.wait(its).state == JobState.DONE
        desk.studio.library.jobs.set_paused(shared, False)
        ended = first.wait(shared), second.wait(shared)
    assert [(job.state, job.round) for job in ended] == [(JobState.DONE, 0)] * 2  # drawn once
    assert files_of(desk, shared) == files_of(laptop, shared) == [f"{n:04}" for n in range(6)]
    assert [len(files_of(each, job)) for each in (desk, laptop) for job in (mine, its)] == [
        3,
        0,
        0,
        2,
    ]
    assert agent.outbox() == []


def test_a_job_that_one_copy_has_cancelled_goes_on_for_the_other_while_it_sleeps(machine, tmp_path):
    desk, _ = machine
    shared = queue(desk, 2, paused=True)
    with connected(desk) as follower:
        follower.wait(shared, held_is_enough=True)
    laptop = copy_of(desk, tmp_path)
    with connected(desk):
        laptop.ok("jobs", "cancel", shared)
    laptop.ok("generate", "red circle", "--host", "pod", "--steps", 2)
    desk.studio.library.jobs.set_paused(shared, False)
    with connected(desk) as follower:
        assert follower.wait(shared).collected == 2


def test_a_copy_that_was_away_gets_a_whole_job_and_leaves_the_others_pictures(machine, tmp_path):
    desk, agent = machine
    shared = queue(desk, 3)
    laptop = copy_of(desk, tmp_path)
    with connected(desk) as follower:
        follower.wait(shared)
    with connected(desk, collect=False) as follower:
        follower.wait(mine := queue(desk, 2), held_is_enough=True)
    wait_until(lambda: len(agent.outbox()) == 2, "the host to hold them")
    with connected(laptop) as second:
        second.wait(its := queue(laptop))
        assert second.wait(shared).state == JobState.DONE
        with connected(desk) as first:
            assert first.wait(mine).round == 0
    assert files_of(desk, shared) == files_of(laptop, shared) == ["0000", "0001", "0002"]
    assert files_of(laptop, mine) == files_of(desk, its) == []


def test_a_job_goes_on_while_its_machine_is_used_under_another_name(machine):
    desk, _ = machine
    pod = desk.studio.hosts.get("pod")
    add_host(desk.studio, "alias", pod.line, pod.python, pod.workdir)
    with desk.studio.hosts.editing("alias") as alias:
        alias.keys, alias.installation = pod.keys, pod.installation
    waiting = queue(desk, 2, paused=True)
    with connected(desk) as follower:
        follower.wait(waiting, held_is_enough=True)
    with connected(desk, "alias") as follower:
        assert follower.wait(queue(desk, host="alias")).state == JobState.DONE
    with connected(desk, collect=False) as follower:
        assert follower.status_when(waiting, lambda status: True).state == "paused"
    desk.studio.library.jobs.set_paused(waiting, False)
    with connected(desk) as follower:
        assert follower.wait(waiting).collected == 2


def test_a_job_whose_folio_is_lost_fails_alone_and_loses_no_picture(machine, tmp_path):
    desk, agent = machine
    library = desk.studio.library
    bulk = plan_bulk(library, BulkRequest(Request("red circle", count=3, steps=2))).draft.job
    library.jobs.add(bulk, "pod")
    with connected(desk, collect=False) as follower:
        follower.wait(bulk.id, held_is_enough=True)
    wait_until(lambda: len(agent.outbox()) == 3, "the host to hold them")
    folio = library.folios / bulk.plan.folio
    shutil.move(folio, tmp_path / "folio")
    assert len(desk.ok("generate", "blue square", "--host", "pod", "--steps", 2)["images"]) == 1
    assert str(folio) in library.jobs.find(bulk.id).problem.message
    assert len(agent.outbox()) == 3
    shutil.move(tmp_path / "folio", folio)
    assert len(desk.ok("jobs", "retry", bulk.id)["images"]) == 3


def test_a_rebuilt_library_collects_from_a_host_before_removing_it(machine, tmp_path):
    desk, agent = copy_of(machine[0], tmp_path), machine[1]
    desk.studio.library.database.backups.daily(again=True)
    with connected(desk, collect=False) as follower:
        follower.wait(job := queue(desk, 4), held_is_enough=True)
    wait_until(lambda: len(agent.outbox()) == 4, "the host to hold them")
    hosts = desk.home.hosts.read_bytes()
    with desk.studio.hosts.editing("pod") as host:
        host.keys.clear()  # so that it cannot be reached
    desk.studio.library.database.close()
    del desk.studio, follower
    gc.collect()
    desk.home.database.unlink()
    assert "may hold pictures that it lacks" in desk.refused("hosts", "remove", "pod")
    desk.home.hosts.write_bytes(hosts)
    desk.ok("hosts", "remove", "pod")
    assert (len(files_of(desk, job)), agent.outbox()) == (4, [])


def test_resuming_names_a_missing_lora_and_keeps_the_job(desk, tmp_path):
    library, lora = desk.studio.library, write_lora(tmp_path / "ink.safetensors")
    library.models.add(str(lora))
    job = library.jobs.add(draft_job(library, Request("red circle <lora:ink:1>")).job, "local")
    library.jobs.set_paused(job.id, True)
    lora.unlink()
    assert f"its file {lora} is missing" in desk.refused("jobs", "resume", job.id)
    assert library.jobs.find(job.id).paused
