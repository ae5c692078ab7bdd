"""The library's order of jobs, and a daemon's queue that is kept in step with it."""

import contextlib
import random
import sqlite3
from types import SimpleNamespace

import msgspec
import pytest

from longbrush.core.hosts.store import Host
from longbrush.core.library.db.schema import MIGRATIONS
from longbrush.core.library.jobs import JobState
from longbrush.core.sync.moving import move_job, move_jobs
from longbrush.core.sync.reconcile import Reconciler
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.daemon.journal import Journal
from longbrush_agent.daemon.outbox import Outbox
from longbrush_agent.daemon.scheduler import Scheduler
from tests.support.models import LIBRARY, job


def background(work):
    return msgspec.structs.replace(work, priority=-1)


def boot(folder):
    return Scheduler(Journal(folder / "journal"), Outbox(folder / "outbox"), lambda *_: None)


def connect(library, scheduler):
    def send(message):
        if isinstance(message, p.Submit):
            scheduler.submit(LIBRARY, message)

    welcome = p.Welcome(1, "", 1, jobs=tuple(map(scheduler.status, scheduler.entries())))
    link = SimpleNamespace(welcome=welcome, send=send)
    return Reconciler(library, "pod", link)


def drawn_order(scheduler):
    return [entry.job.id for entry in scheduler.drawable_entries()]


def test_the_daemon_keeps_any_order_that_is_chosen(desk, tmp_path):
    jobs, scheduler, chance = desk.studio.library.jobs, boot(tmp_path), random.Random(1)
    works = [job(1), job(1), job(1), background(job(1)), background(job(1))]
    wanted = [jobs.add(work, "pod").id for work in works]
    reconciler = connect(desk.studio.library, scheduler)
    # The first moves halve one gap until there is none left.
    moves = [(0, 0), (1, 1)] + [(2, 1)] * 45 + [chance.choices(range(5), k=2) for _ in range(40)]
    for number, (source, place) in enumerate(moves):
        wanted.insert(place, wanted.pop(source))
        jobs.reorder(jobs.find(wanted[place]), place)
        assert [each.id for each in jobs.queue("pod")] == wanted
        if number % 9 == 0:  # it was changed while the daemon was down
            reconciler = connect(desk.studio.library, scheduler := boot(tmp_path))
        reconciler.review()
        assert drawn_order(scheduler) == wanted
    assert drawn_order(boot(tmp_path)) == wanted


def test_an_older_librarys_jobs_keep_their_order_and_can_be_reordered(desk, tmp_path):
    works, scheduler = [background(job(1)), job(1), job(1)], boot(tmp_path)
    desk.home.root.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(desk.home.database)) as old, old:
        old.executescript(";\n".join([*sum(MIGRATIONS[:3], ()), "PRAGMA user_version = 3"]))
        for work in works:
            body = msgspec.json.encode(work)
            scheduler.submit(LIBRARY, p.Submit(work.id, body, []))
            old.execute(
                "INSERT INTO jobs (id, host, created_at, body, total, state, sent, warnings)"
                " VALUES (?, 'pod', '2026-01-01T10:00:00+00:00', ?, 1, 'active', 1, '[]')",
                [work.id, body.decode()],
            )
    library = desk.studio.library
    (bulk, first, second), new = [it.id for it in works], library.jobs.add(job(1), "pod").id
    assert [each.id for each in library.jobs.queue()] == [first, second, new, bulk]
    library.jobs.reorder(library.jobs.find(bulk), 1)
    connect(library, scheduler).review()
    assert drawn_order(scheduler) == [first, bulk, second, new]


def test_a_daemon_that_knows_no_ranks_is_said_to_keep_its_order(desk, tmp_path):
    jobs, scheduler = desk.studio.library.jobs, boot(tmp_path)
    _, second = (jobs.add(job(1), "pod") for _ in range(2))
    (reconciler := connect(desk.studio.library, scheduler)).review()
    for entry in scheduler.entries():
        reconciler.handle_status(msgspec.structs.replace(scheduler.status(entry), rank=None))
    jobs.reorder(second, 0)
    reconciler.review()
    assert "pod keeps its own order" in jobs.find(second.id).warnings[0]


def test_a_job_whose_file_is_missing_stays_where_it_is(desk, tmp_path):
    jobs, gone = desk.studio.library.jobs, tmp_path / "gone.safetensors"
    stored = jobs.add(job(1).with_local_paths(lambda file: str(gone)), "pod")
    with pytest.raises(LongbrushError, match=r"gone\.safetensors is missing"):
        move_job(desk.studio, stored, "local")
    assert jobs.find(stored.id) == stored


def test_moving_many_passes_over_those_that_cannot_move_and_revives_none(desk, tmp_path):
    desk.studio.hosts.add(Host("pod", "me@pod.invalid"))
    jobs, gone = desk.studio.library.jobs, str(tmp_path / "gone.safetensors")
    works = [job(1), job(1).with_local_paths(lambda file: gone), job(1), job(1), job(1)]
    first, _, cancelled, done, last = chosen = [jobs.add(work, "pod") for work in works]
    jobs.mark_sent(cancelled.id)
    jobs.request_cancel(cancelled.id)
    jobs.close(done, JobState.DONE)
    summary, warning = move_jobs(desk.studio, chosen, "local")
    assert (summary, "gone.safetensors is missing" in warning) == ("2 jobs moved.", True)
    assert [each.id for each in jobs.open("local")] == [first.id, last.id]
    assert jobs.find(cancelled.id).state == JobState.CANCELLING
    assert "cancelled meanwhile" in move_job(desk.studio, cancelled, "local")[0]


def test_a_job_that_moves_just_before_it_is_sent_is_not_sent(desk, tmp_path, monkeypatch):
    jobs, scheduler = desk.studio.library.jobs, boot(tmp_path)
    stale = jobs.add(job(1), "pod")
    jobs.move(stale, "local")
    monkeypatch.setattr(jobs, "open", lambda host: [stale])
    connect(desk.studio.library, scheduler).review()
    assert (drawn_order(scheduler), jobs.find(stale.id).sent) == ([], False)
