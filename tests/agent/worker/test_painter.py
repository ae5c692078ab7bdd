"""A worker's loop, with the daemon's end of the pipe held by the test."""

import queue
import threading

import msgspec
import pytest

from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush_agent.contract import tasks
from longbrush_agent.contract.plan import ListPlan
from longbrush_agent.worker.runtime import output_writer
from longbrush_agent.worker.runtime.worker_loop import WorkerLoop
from tests.support.pictures import describe


class Daemon:
    previews_wanted = False

    def __init__(self):
        self.heard, self.aborted = queue.SimpleQueue(), set()
        self.giving_way = set()
        self.send, self.is_aborted = self.heard.put, self.aborted.__contains__

    def give_way(self):
        self.aborted |= self.giving_way

    def until_ended(self, count):
        messages = []
        while sum(isinstance(each, tasks.TaskEnded) for each in messages) < count:
            messages.append(self.heard.get(timeout=60))
        return messages


@pytest.fixture
def task(artist, tmp_path):
    def task(number, prompt):
        job = draft_job(artist.library, Request(prompt, seed=1, count=2)).job
        return tasks.Task(number, job, (0, 1), str(tmp_path / str(number)))

    return task


def test_drawing_goes_on_while_pictures_are_encoded(task, monkeypatch):
    release, real = threading.Event(), output_writer.encode_png
    monkeypatch.setattr(
        output_writer, "encode_png", lambda *given: release.wait(60) and real(*given)
    )
    painter = WorkerLoop(daemon := Daemon(), "cpu")
    for number in (0, 1):
        painter.run_order(tasks.TaskBatch((task(number, "red circle"),)))
    release.set()
    kinds = [type(each) for each in daemon.until_ended(2)]
    assert [kind for kind in kinds if kind in (tasks.WantTasks, tasks.ResultStored)] == [
        *[tasks.WantTasks] * 2,
        *[tasks.ResultStored] * 4,
    ]


def test_a_task_that_fails_or_is_cancelled_does_not_harm_its_batch(task, tmp_path):
    painter = WorkerLoop(daemon := Daemon(), "cpu")
    broken = task(1, "blue square")
    vae = {"name": "gone", "sha256": "2" * 64}
    plan = msgspec.to_builtins(broken.job.plan)
    plan["recipe"]["vae"] = vae
    job = msgspec.structs.replace(broken.job, plan=msgspec.convert(plan, type(broken.job.plan)))
    daemon.aborted.add(0)
    order = (task(0, "green square"), msgspec.structs.replace(broken, job=job))
    painter.run_order(tasks.TaskBatch((*order, task(2, "red circle on black"))))
    ends = {m.number: m for m in daemon.until_ended(3) if isinstance(m, tasks.TaskEnded)}
    assert [bool(ends[number].problem) for number in range(3)] == [False, True, False]
    assert [describe(path) for path in tmp_path.glob("*/*.png")] == ["red circle on black"] * 2
    assert 0 < ends[2].usage.busy_s < ends[2].usage.held_s


def test_a_task_gives_way_between_batches_and_loses_nothing(task):
    painter = WorkerLoop(daemon := Daemon(), "cpu")
    bulk = task(0, "red circle")
    recipes = [msgspec.structs.replace(bulk.job.plan.recipe, steps=steps) for steps in (4, 5)]
    job = msgspec.structs.replace(bulk.job, plan=ListPlan(tuple(recipes)))
    show = painter._progress.show

    def ask_midway(progress, preview):
        if progress.step == 2:
            daemon.giving_way.add(0)
        show(progress, preview)

    painter._progress.show = ask_midway
    painter.run_order(tasks.TaskBatch((msgspec.structs.replace(bulk, job=job),)))
    heard = daemon.until_ended(1)
    assert sum(isinstance(each, tasks.ResultStored) for each in heard) == 1
    assert heard[-1].problem is None
