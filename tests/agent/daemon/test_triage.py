"""A bulk render in the queue, with the worker's part played by the test."""

import msgspec
import pytest

from longbrush.core.bulk.planner import plan_bulk
from longbrush.core.bulk.request import BulkRequest
from longbrush_agent.contract.errors import Problem
from longbrush_agent.contract.picture import OutboxName
from longbrush_agent.contract.protocol import HostJobState, Submit
from longbrush_agent.daemon import triage
from longbrush_agent.daemon.journal import Journal
from longbrush_agent.daemon.outbox import Outbox
from longbrush_agent.daemon.scheduler import Scheduler


@pytest.fixture
def work_through(desk, tmp_path):
    def work_through(counts, is_bad, crashes=False):
        rows = "".join(f"line {n},{count}\n" for n, count in enumerate(counts, 2))
        (path := tmp_path / "jobs.csv").write_text(f"prompt,n_iter\n{rows}")
        job = plan_bulk(desk.studio.library, BulkRequest(file=path)).draft.job
        queue = Scheduler(Journal(tmp_path / "j"), Outbox(tmp_path / "o"), lambda *_: None)
        queue.submit(job.library, Submit(job.id, msgspec.json.encode(job), []))
        entry, drawn, orders = queue.find(job.library, job.id), [], 0
        entry.supplied = job
        while started := queue.start_tasks(1):
            ((_, task),), orders = started, orders + 1
            fails = any(map(is_bad, task.indices))
            for index in () if fails else task.indices:
                drawn.append(index)
                queue.result_stored(entry, OutboxName(job.id, index, "0" * 64), ())
            problem = Problem("nan", "It is all black.") if fails and not crashes else None
            queue.task_ended(entry, task.number, problem)
            if fails and crashes:
                queue.crashed(entry, "killed by signal 9")
        return queue.status(entry), sorted(drawn), orders

    return work_through


@pytest.mark.parametrize("crashes", [False, True])
def test_what_always_fails_is_set_aside_and_the_rest_is_drawn(work_through, crashes):
    bad = {3, *range(20, 1020)}
    status, drawn, orders = work_through([20, 1000, 20], bad.__contains__, crashes)
    assert drawn == [index for index in range(1040) if index not in bad]
    assert (status.state, status.drawn) == (HostJobState.FAILED, 39)
    assert status.problem.message.startswith("1,001 pictures were set aside, and the rest drawn.")
    assert [text[:7] for text in status.warnings] == ["Line 2:", "Line 3:"]
    assert orders < 60


def test_a_model_that_draws_nothing_is_not_tried_on_every_line(work_through, monkeypatch):
    monkeypatch.setattr(triage, "HOPELESS_PARTS", 5)
    status, drawn, orders = work_through([1] * 200, lambda index: True)
    assert (status.problem.message, drawn) == ("It is all black.", [])
    assert orders < 10
