"""A worker's main loop: take an order, draw it, and hand the pictures to the darkroom."""

import dataclasses
import logging
import time
from collections import defaultdict
from typing import NoReturn

import diffusers
import transformers

from longbrush_agent.contract import tasks
from longbrush_agent.contract.errors import LongbrushError, Problem, unexpected
from longbrush_agent.contract.protocol import Progress
from longbrush_agent.worker.darkroom import Darkroom
from longbrush_agent.worker.engine.device import Hardware, available_devices
from longbrush_agent.worker.engine.engine import Engine
from longbrush_agent.worker.engine.moments import DRAWING, FINISHING, Moment
from longbrush_agent.worker.pipe import AbortedError, DaemonPipe
from longbrush_agent.worker.progress import ProgressSender
from longbrush_agent.worker.timesheet import Timesheet

PREVIEW_INTERVAL_S = 0.15
log = logging.getLogger(__name__)

Slot = tuple[tasks.Task, int]  # a picture to draw, by its place in a task's indices


class Painter:
    def __init__(self, pipe: DaemonPipe, device_id: str | None) -> None:
        for library in (diffusers, transformers):
            library.utils.logging.disable_progress_bar()
        devices = available_devices()
        self._hardware = Hardware.open(device_id or devices[0])
        device = self._hardware.describe()
        self._pipe = pipe
        self._engine = Engine(self._hardware)
        self._darkroom = Darkroom(device.name, pipe.send, pipe.is_aborted)
        self._progress = ProgressSender(pipe.send)
        self._timesheet = Timesheet()
        self._next_preview_at = 0.0
        self._undrawn: dict[int, list[int]] = {}  # the order's places, by the number of their task
        self._has_asked = False
        self._is_between_batches = True
        pipe.send(tasks.Ready(device, devices))

    def run(self) -> NoReturn:
        while True:
            self.fill(self._pipe.orders.get())

    def fill(self, order: tasks.Order) -> None:
        """One task that is cancelled or fails does not stop those that it was drawn with."""
        self._has_asked, self._is_between_batches = False, True
        self._undrawn = {task.number: list(range(len(task.indices))) for task in order.tasks}
        self._timesheet.begin([task.job.id for task in order.tasks])
        rounds = [list(order.tasks)]
        while rounds:
            together = rounds.pop(0)
            wanted = [task for task in together if not self._pipe.is_aborted(task.number)]
            self._end([task for task in together if task not in wanted])
            try:
                problem = self._paint(wanted, order.ahead)
            except AbortedError:
                rounds.insert(0, wanted)
                continue
            if problem and len(wanted) > 1:
                rounds += [[task] for task in wanted]
            else:
                self._end(wanted, problem)
        if order.tasks[0].job.training:  # one that was paused or failed has left its weights
            self._hardware.release_memory()
        self._ask()

    def _end(self, ended: list[tasks.Task], problem: Problem | None = None) -> None:
        for task in ended:
            del self._undrawn[task.number]
            usage = self._timesheet.settle(task.job.id, self._hardware.peak_bytes())
            self._darkroom.end(task, problem, usage)

    def _ask(self) -> None:
        if not self._has_asked:
            self._has_asked = True
            self._pipe.send(tasks.WantOrder())

    def _paint(self, together: list[tasks.Task], ahead: int) -> Problem | None:
        slots = [(task, place) for task in together for place in self._undrawn[task.number]]
        manifests = [each for task in together for each in task.job.manifests]
        try:
            if together and together[0].job.training:
                self._train(together[0])
                return None
            recipes = [task.job.recipe_at(task.indices[place]) for task, place in slots]
            for drawing in self._engine.draw(
                recipes, manifests, lambda moment: self._watch(slots, moment), ahead
            ):
                task, place = slots[drawing.position]
                self._undrawn[task.number].remove(place)
                self._timesheet.set_busy(False)  # a darkroom that is full makes the device wait
                self._darkroom.add(task, dataclasses.replace(drawing, position=place))
                self._timesheet.set_busy(True)
                self._is_between_batches = True
        except AbortedError:
            raise
        except LongbrushError as error:
            return error.problem
        except Exception as error:
            if "CUDA" in str(error) or "cuDNN" in str(error):
                raise  # the context may be spoilt for good: the daemon starts a new worker
            log.exception("the task failed")
            return unexpected(error)
        return None

    def _train(self, task: tasks.Task) -> None:
        from longbrush_agent.worker.training.coach import Coach  # peft is slow to import

        parts = self._hardware, self._engine, self._pipe, self._darkroom, self._progress
        Coach(task, *parts).run()

    def _watch(self, slots: list[Slot], moment: Moment) -> None:
        self._timesheet.set_busy(moment.stage in (DRAWING, FINISHING))
        self._is_between_batches &= not moment.step
        if self._is_between_batches:
            self._pipe.give_way()
        if moment.stage == FINISHING:  # which is quick, so that a cancel does not throw it away
            undrawn = sum(map(len, self._undrawn.values()))
            if (moment.step, moment.count) == (moment.steps, undrawn):
                self._ask()
        elif any(self._pipe.is_aborted(task.number) for task, _ in slots):
            raise AbortedError
        preview, now = None, time.monotonic()
        if moment.preview and self._pipe.previews_wanted and now >= self._next_preview_at:
            preview, self._next_preview_at = moment.preview(), now + PREVIEW_INTERVAL_S
        indices = defaultdict(list)
        for task, place in (slots[position] for position in moment.positions):
            indices[task.job.id].append(task.indices[place])
        for job, own in indices.items():
            progress = Progress(job, own[0], len(own), moment.stage, moment.step, moment.steps)
            self._progress.show(progress, preview)
            preview = None  # it is of the first picture
