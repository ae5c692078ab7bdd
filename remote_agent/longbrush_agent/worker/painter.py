"""A worker's main loop: take a task, draw it, and hand the pictures to the darkroom."""

import logging
import time
from typing import NoReturn

import diffusers
import transformers

from longbrush_agent.contract import tasks
from longbrush_agent.contract.errors import LongbrushError, Problem, unexpected
from longbrush_agent.contract.protocol import Progress
from longbrush_agent.worker.darkroom import Darkroom, ProgressSender
from longbrush_agent.worker.engine.device import Hardware, available_devices
from longbrush_agent.worker.engine.engine import Engine, Moment
from longbrush_agent.worker.pipe import DaemonPipe

PREVIEW_INTERVAL_S = 0.15
log = logging.getLogger(__name__)


class AbortedError(Exception):
    pass


class Painter:
    def __init__(self, pipe: DaemonPipe, device_id: str | None) -> None:
        for library in (diffusers, transformers):
            library.utils.logging.disable_progress_bar()
        devices = available_devices()
        hardware = Hardware.open(device_id or devices[0])
        device = hardware.describe()
        self._pipe = pipe
        self._engine = Engine(hardware)
        self._darkroom = Darkroom(device.name, pipe.send, pipe.is_aborted)
        self._progress = ProgressSender(pipe.send)
        self._next_preview_at = 0.0
        pipe.send(tasks.Ready(device, devices))

    def run(self) -> NoReturn:
        while True:
            task = self._pipe.tasks.get()
            self._darkroom.end(task, self._paint(task))
            self._pipe.send(tasks.Idle())

    def _paint(self, task: tasks.Task) -> Problem | None:
        def watch(moment: Moment) -> None:
            # Decoding is quick, so a batch that has had all of its steps is not thrown away.
            if self._pipe.is_aborted(task.number) and moment.stage != "Finishing":
                raise AbortedError
            preview, now = None, time.monotonic()
            if moment.preview and self._pipe.previews_wanted and now >= self._next_preview_at:
                preview, self._next_preview_at = moment.preview(), now + PREVIEW_INTERVAL_S
            index = task.indices[moment.first]
            progress = Progress(
                task.job.id, index, moment.count, moment.stage, moment.step, moment.steps
            )
            self._progress.show(progress, preview)

        recipes = [task.job.plan.recipe_at(index) for index in task.indices]
        try:
            for drawing in self._engine.draw(recipes, task.job.manifests, watch):
                self._darkroom.add(task, drawing)
        except AbortedError:
            pass
        except LongbrushError as error:
            return error.problem
        except Exception as error:
            if "CUDA" in str(error) or "cuDNN" in str(error):
                raise  # the context may be spoilt for good: the daemon starts a new worker
            log.exception("the task failed")
            return unexpected(error)
        return None
