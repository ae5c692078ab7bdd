"""The work that one job causes must not grow with the number of other open jobs."""

from types import SimpleNamespace

import msgspec

from longbrush.core.home import Home
from longbrush.core.library.library import Library
from longbrush.core.sync.reconcile import Reconciler
from longbrush_agent.contract import protocol as p
from longbrush_agent.daemon.journal import Journal
from longbrush_agent.daemon.outbox import Outbox
from longbrush_agent.daemon.scheduler import Scheduler
from tests.support.calls import calls_in
from tests.support.models import LIBRARY, job

CPU = (p.Device("cpu", "CPU", 64 << 30),)


def test_a_link_sends_and_reviews_only_the_jobs_that_have_changed(tmp_path):
    def cost(count):
        (home := Home.at(tmp_path / str(count))).root.mkdir()
        library, sent = Library(home), []
        with library.database.transaction():
            old = [library.jobs.add(job(1), "pod").id for _ in range(count)]
            library.database.query("UPDATE jobs SET sent = 1, paused = 1")
        statuses = tuple(p.JobStatus(each, 0, p.HostJobState.PAUSED) for each in old)
        link = SimpleNamespace(welcome=p.Welcome(1, "", 1, jobs=statuses), send=sent.append)
        reconciler = Reconciler(library, "pod", link)
        reconciler.review()
        new = library.jobs.add(job(1), "pod")
        library.jobs.set_paused(old[0], False)
        calls = calls_in(reconciler.review)
        assert [(type(it), it.job) for it in sent] == [(p.Pause, old[0]), (p.Submit, new.id)]
        return calls

    cost(1)  # fills the caches
    assert cost(200) == cost(20)


def test_a_known_job_is_sent_again_if_its_host_has_lost_count(desk):
    library, sent = desk.studio.library, []
    stored = library.jobs.add(job(5), "pod")
    library.database.query("UPDATE jobs SET sent = 1, collected = 2")
    status = p.JobStatus(stored.id, 0, p.HostJobState.QUEUED, drawn=1)
    link = SimpleNamespace(welcome=p.Welcome(1, "", 1, jobs=(status,)), send=sent.append)
    Reconciler(library, "pod", link).review()
    assert list(map(type, sent)) == [p.Submit]


def test_the_daemons_queue_looks_at_no_paused_job_to_start_another(tmp_path):
    def cost(count):
        folder = tmp_path / str(count)
        scheduler = Scheduler(Journal(folder / "journal"), Outbox(folder), lambda *_: None)

        def submit(paused):
            work = job(1)
            scheduler.submit(LIBRARY, p.Submit(work.id, msgspec.json.encode(work), [], 0, paused))
            scheduler.find(LIBRARY, work.id).supplied = work

        def draw_one():
            submit(paused=False)
            scheduler.check_memory(CPU)
            assert len(scheduler.open_entries()) == count + 1
            ((entry, task),) = scheduler.start_tasks(1)
            scheduler.task_ended(entry, task.number)

        for _ in range(count):
            submit(paused=True)
        return calls_in(draw_one)

    cost(1)
    assert cost(100) < 1.05 * cost(10)  # finding its place in the order grows with the logarithm
