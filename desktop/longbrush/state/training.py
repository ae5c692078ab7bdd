"""The Train tab's state: the run being set up, and the existing runs."""

import contextlib
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from longbrush.core.jobs.costing import CostEstimate
from longbrush.core.library.jobs import StoredJob
from longbrush.core.library.library import Library
from longbrush.core.library.training.checkpoints import Checkpoint
from longbrush.core.library.training.datasets import Dataset
from longbrush.core.recipes.draft import JobDraft
from longbrush.core.recipes.request import Request
from longbrush.core.studio import Studio
from longbrush.core.training import estimate, runs
from longbrush.core.training.config import RunConfig, configure_run
from longbrush.core.training.planner import DEFAULT_SAMPLES, draft_run
from longbrush.core.training.request import TrainRequest
from longbrush.state.background import TaskQueue
from longbrush.state.prompt_usage import without_model
from longbrush.state.signals import CREATE
from longbrush.state.workspace import Workspace
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.progress import OnProgress
from longbrush_agent.contract.training import as_prompt


class TrainingEstimate(NamedTuple):
    """A run's outline and costs. If the host cannot train it, `options` has a rental that can."""

    outline: RunConfig | None = None
    options: tuple[CostEstimate, ...] = ()
    error: LongbrushError | None = None


class TrainingSetupState(QObject):
    changed = Signal()
    started = Signal(str)

    def __init__(self, workspace: Workspace, studio: Studio) -> None:
        super().__init__()
        self._workspace, self._studio = workspace, studio
        self._request: tuple[Dataset, TrainRequest] | None = None
        self._request_number = 0
        self.estimate = TrainingEstimate()
        self.stage = ""  # while it is being started
        workspace.hosts.changed.connect(self._update_estimate)

    def set_request(self, dataset: Dataset, wish: TrainRequest) -> None:
        self._request = dataset, wish
        self._update_estimate()

    def _update_estimate(self) -> None:
        def done(number: int, found: TrainingEstimate) -> None:
            if number == self._request_number:
                self.estimate = found
                self.changed.emit()

        if self._request:
            self._request_number += 1
            work, on_done = self._estimator(*self._request), partial(done, self._request_number)
            self._workspace.background.run(TaskQueue.LIBRARY, work, on_done)

    def _estimator(self, dataset: Dataset, request: TrainRequest) -> Callable[[], TrainingEstimate]:
        studio, hosts = self._studio, self._workspace.hosts
        host, devices = hosts.current, hosts.status().devices
        model = self._workspace.models.find(request.model or "")
        samples = DEFAULT_SAMPLES if request.samples is None else len(request.samples)

        def work() -> TrainingEstimate:
            base = model or studio.library.models.practice()
            try:
                device = estimate.device_of(studio, host, devices)
                outline = configure_run(base, dataset, request, device)
                options = estimate.estimate_run(studio, outline, samples, host, device)
                return TrainingEstimate(outline, tuple(options))
            except LongbrushError as error:
                with contextlib.suppress(LongbrushError):
                    outline = configure_run(base, dataset, request, None)
                    rented = estimate.estimate_on_rental(studio, outline, samples)
                    return TrainingEstimate(outline, (rented,) if rented else (), error)
                return TrainingEstimate(error=error)

        return work

    def start(self) -> None:
        if not self._request or self.stage:
            return
        dataset, request = self._request
        estimator = self._estimator(dataset, request)
        made: list[str] = []

        def show(stage: str) -> None:
            self.stage = stage
            self.changed.emit()

        @self._workspace.background.relay
        def on_each(done: int, total: int) -> None:
            show(f"Preparing {done:,} of {total:,}")

        def draft(library: Library, on_hashing: OnProgress) -> JobDraft:
            outline, _, error = estimator()
            if error or not outline:
                raise error or AssertionError
            found = draft_run(library, dataset, request, outline, on_hashing, on_each)
            made.append(found.job.id)
            return found

        def done() -> None:
            show("")
            self.started.emit(made[0])

        def failed(error: LongbrushError) -> None:
            show("")
            self._workspace.failed.emit(error)

        show("Preparing")
        self._workspace.jobs.prepare(Request(request.name, count=0), draft, done, failed)


class TrainingRunsState(QObject):
    changed = Signal()

    def __init__(self, workspace: Workspace, studio: Studio) -> None:
        super().__init__()
        self._workspace, self._studio, self._library = workspace, studio, studio.library
        self._run, self._selected_id = workspace.background.run, ""
        self.jobs: list[StoredJob] = []  # the newest first
        self.job: StoredJob | None = None
        self.checkpoints: list[Checkpoint] = []

    def select(self, job_id: str) -> None:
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

        self._run(TaskQueue.LIBRARY, work, done)

    def move(self, host: str) -> None:
        if self.job:
            self._workspace.jobs.move([self.job], host, self.refresh)
            self.changed.emit()

    def draw_grid(self) -> None:
        def submit(request: Request) -> None:
            self._workspace.signals.show_tab.emit(CREATE)
            self._workspace.jobs.submit(request)

        if job := self.job:
            self._run(TaskQueue.LIBRARY, lambda: runs.grid_request(self._library, job), submit)

    def delete_earlier_checkpoints(self) -> None:
        def work() -> None:
            for checkpoint in runs.earlier_checkpoints(self._library, job) if job else ():
                self._library.trained.delete(checkpoint)

        job = self.job
        self._run(TaskQueue.LIBRARY, work, lambda _: self._workspace.models.refresh(self.refresh))

    def use(self, checkpoint: Checkpoint) -> None:
        """Load a checkpoint, its base model and its trigger word into the Create tab."""
        models, model = self._workspace.models, checkpoint.model

        def put() -> None:
            assert model and plan
            base = models.with_hash(plan.recipe.model.sha256) if plan.settings.is_lora else model
            self._workspace.signals.show_tab.emit(CREATE)
            if base:
                models.chosen.emit(base.source)
            others = (it.model for it in self.checkpoints if it.model and plan.settings.is_lora)
            if (bare := reduce(without_model, others, models.prompt)) != models.prompt:
                models.rewrite_requested.emit(bare)
            if words := model.prompt_text or as_prompt(plan.trigger):
                models.insert_requested.emit(words)

        if (plan := self.job and self.job.job.training) and model:
            models.refresh(put)
