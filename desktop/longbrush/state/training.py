"""The Train tab's state: the run being set up, and the existing runs."""

import contextlib
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from longbrush.core.jobs.costing import Option
from longbrush.core.jobs.draft import Draft
from longbrush.core.jobs.request import Request
from longbrush.core.jobs.training import estimate, runs
from longbrush.core.jobs.training.outline import Outline, outline_run
from longbrush.core.jobs.training.planner import USUAL_SAMPLES, draft_run
from longbrush.core.jobs.training.wish import TrainWish
from longbrush.core.library.datasets import Dataset
from longbrush.core.library.jobs import StoredJob
from longbrush.core.library.library import Library
from longbrush.core.library.reader import OnHashing
from longbrush.core.library.trained import Checkpoint
from longbrush.core.studio import Studio
from longbrush.state.background import Lane
from longbrush.state.usage import without_model
from longbrush.state.wishes import CREATE
from longbrush.state.workspace import Workspace
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.training import as_prompt


class Weighed(NamedTuple):
    """A run's outline and costs. If the host cannot train it, `options` has a rental that can."""

    outline: Outline | None = None
    options: tuple[Option, ...] = ()
    error: LongbrushError | None = None


class Setup(QObject):
    changed = Signal()
    started = Signal(str)

    def __init__(self, workspace: Workspace, studio: Studio) -> None:
        super().__init__()
        self._workspace, self._studio = workspace, studio
        self._request: tuple[Dataset, TrainWish] | None = None
        self._request_number = 0
        self.weighed = Weighed()
        self.stage = ""  # while it is being started
        workspace.hosts.changed.connect(self._update_estimate)

    def want(self, dataset: Dataset, wish: TrainWish) -> None:
        self._request = dataset, wish
        self._update_estimate()

    def _update_estimate(self) -> None:
        def done(number: int, weighed: Weighed) -> None:
            if number == self._request_number:
                self.weighed = weighed
                self.changed.emit()

        if self._request:
            self._request_number += 1
            self._workspace.background.run(
                Lane.LIBRARY, self._estimator(*self._request), partial(done, self._request_number)
            )

    def _estimator(self, dataset: Dataset, wish: TrainWish) -> Callable[[], Weighed]:
        studio, hosts = self._studio, self._workspace.hosts
        host, devices = hosts.current, hosts.status().devices
        model = self._workspace.models.find(wish.model or "")
        samples = USUAL_SAMPLES if wish.samples is None else len(wish.samples)

        def work() -> Weighed:
            base = model or studio.library.models.practice()
            try:
                device = estimate.device_of(studio, host, devices)
                outline = outline_run(base, dataset, wish, device)
                options = estimate.options(studio, outline, samples, host, device)
                return Weighed(outline, tuple(options))
            except LongbrushError as error:
                with contextlib.suppress(LongbrushError):
                    outline = outline_run(base, dataset, wish, None)
                    rented = estimate.on_a_rental(studio, outline, samples)
                    return Weighed(outline, (rented,) if rented else (), error)
                return Weighed(error=error)

        return work

    def start(self) -> None:
        if not self._request or self.stage:
            return
        dataset, wish = self._request
        estimator = self._estimator(dataset, wish)
        made: list[str] = []

        def show(stage: str) -> None:
            self.stage = stage
            self.changed.emit()

        def draft(library: Library, on_hashing: OnHashing) -> Draft:
            outline, _, error = estimator()
            if error or not outline:
                raise error or AssertionError
            post = self._workspace.background.post
            found = draft_run(
                library,
                dataset,
                wish,
                outline,
                on_hashing,
                lambda n, of: post(partial(show, f"Preparing {n:,} of {of:,}")),
            )
            made.append(found.job.id)
            return found

        def done() -> None:
            show("")
            self.started.emit(made[0])

        def failed(error: LongbrushError) -> None:
            show("")
            self._workspace.failed.emit(error)

        show("Preparing")
        self._workspace.jobs.prepare(Request(wish.name, count=0), draft, done, failed)


class Runs(QObject):
    changed = Signal()

    def __init__(self, workspace: Workspace, studio: Studio) -> None:
        super().__init__()
        self._workspace, self._studio, self._library = workspace, studio, studio.library
        self._run, self._selected_id = workspace.background.run, ""
        self.jobs: list[StoredJob] = []  # the newest first
        self.job: StoredJob | None = None
        self.checkpoints: list[Checkpoint] = []

    def follow(self, job_id: str) -> None:
        self._selected_id = job_id
        self.refresh()

    def refresh(self) -> None:
        wanted = self._selected_id

        def work() -> tuple[list[StoredJob], StoredJob | None, list[Checkpoint]]:
            jobs = self._library.jobs.training_runs()[::-1]
            job = next((each for each in jobs if each.id == wanted), None)
            return jobs, job, self._library.trained.of_job(job) if job else []

        def done(found: tuple[list[StoredJob], StoredJob | None, list[Checkpoint]]) -> None:
            self.jobs, self.job, self.checkpoints = found
            self.changed.emit()

        self._run(Lane.LIBRARY, work, done)

    def move(self, host: str) -> None:
        def done(notes: list[str]) -> None:
            self._workspace.warned.emit(" ".join(notes))
            self._workspace.jobs.revive(job_id, host)
            end()

        def end(error: LongbrushError | None = None) -> None:
            moving.pop(job_id)
            self.refresh()
            if error:
                self._workspace.failed.emit(error)

        moving = self._workspace.jobs.moving
        if (job := self.job) and (job_id := job.id) not in moving:
            moving[job_id] = host
            self.changed.emit()
            self._run(Lane.OWN_THREAD, lambda: runs.move_run(self._studio, job, host), done, end)

    def draw_grid(self) -> None:
        def submit(request: Request) -> None:
            self._workspace.wishes.room.emit(CREATE)
            self._workspace.jobs.submit(request)

        if job := self.job:
            self._run(Lane.LIBRARY, lambda: runs.grid_request(self._library, job), submit)

    def tidy(self) -> None:
        def work() -> None:
            for checkpoint in runs.earlier_checkpoints(self._library, job) if job else ():
                self._library.trained.delete(checkpoint)

        job = self.job
        self._run(Lane.LIBRARY, work, lambda _: self._workspace.models.refresh(self.refresh))

    def use(self, checkpoint: Checkpoint) -> None:
        """Load a checkpoint, its base model and its trigger word into the Create tab."""
        models, model = self._workspace.models, checkpoint.model

        def put() -> None:
            assert model and plan
            base = models.with_hash(plan.recipe.model.sha256) if plan.settings.is_lora else model
            self._workspace.wishes.room.emit(CREATE)
            if base:
                models.chosen.emit(base.source)
            others = (it.model for it in self.checkpoints if it.model and plan.settings.is_lora)
            if (bare := reduce(without_model, others, models.prompt)) != models.prompt:
                models.rewritten.emit(bare)
            if words := model.words or as_prompt(plan.trigger):
                models.inserted.emit(words)

        if (plan := self.job and self.job.job.training) and model:
            models.refresh(put)
