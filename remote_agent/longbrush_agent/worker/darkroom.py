"""Encodes and stores pictures and previews on threads of their own, while the device draws."""

import io
import logging
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from PIL import Image, PngImagePlugin
from torch import Tensor

from longbrush_agent.contract import tasks
from longbrush_agent.contract.errors import Problem, disk_problem, unexpected
from longbrush_agent.contract.files import hash_bytes, write_durably
from longbrush_agent.contract.picture import RECORD_CHUNK, OutboxName, Record, parameters_text
from longbrush_agent.contract.protocol import Progress
from longbrush_agent.worker.engine.engine import Drawing

MAX_WAITING_PICTURES = 16
RETRY_S = 0.5
log = logging.getLogger(__name__)


def encode_png(picture: Image.Image, record: Record) -> bytes:
    text = PngImagePlugin.PngInfo()
    parameters = parameters_text(record.recipe)
    # Readers disagree about tEXt bytes above 127, so anything but ASCII goes in an iTXt chunk.
    (text.add_text if parameters.isascii() else text.add_itxt)("parameters", parameters)
    text.add_itxt(RECORD_CHUNK, msgspec.json.encode(record).decode())
    file, dpi = io.BytesIO(), record.recipe.source and record.recipe.source.dpi
    # Level 6 takes three and a half times as long, to save 5%.
    picture.save(file, "PNG", pnginfo=text, compress_level=1, dpi=(dpi, dpi) if dpi else None)
    return file.getvalue()


class Darkroom:
    """Reports on a task in order: each picture as it is stored, and then the task's end."""

    def __init__(
        self, device_name: str, send: Callable[[object], None], aborted: Callable[[int], bool]
    ) -> None:
        self._device_name = device_name
        self._send = send
        self._aborted = aborted
        self._work: queue.Queue[tuple[tasks.Task, Drawing | tasks.TaskEnded]]
        self._work = queue.Queue(MAX_WAITING_PICTURES)
        threading.Thread(target=self._run, name="darkroom", daemon=True).start()

    def add(self, task: tasks.Task, drawing: Drawing) -> None:
        self._work.put((task, drawing))

    def end(self, task: tasks.Task, problem: Problem | None) -> None:
        self._work.put((task, tasks.TaskEnded(task.number, problem)))

    def _run(self) -> None:
        failure: Problem | None = None
        while True:
            task, item = self._work.get()
            if isinstance(item, tasks.TaskEnded):
                self._send(tasks.TaskEnded(task.number, item.problem or failure))
                failure = None
                continue
            try:
                self._store(task, item)
            except Exception as error:
                log.exception("cannot store a picture")
                failure = unexpected(error)

    def _store(self, task: tasks.Task, drawing: Drawing) -> None:
        job, index = task.job, task.indices[drawing.position]
        recipe = job.plan.recipe_at(index)
        record = Record(
            job.library, job.id, index, recipe, self._device_name, drawing.warnings, drawing.loras
        )
        data = encode_png(drawing.picture, record)
        name = str(OutboxName(job.id, index, hash_bytes(data)))
        while True:
            try:
                write_durably(Path(task.outbox, name), data)
            except OSError as error:
                if self._aborted(task.number):
                    return
                self._send(tasks.Stalled(task.number, disk_problem(error, task.outbox)))
                time.sleep(RETRY_S)
            else:
                self._send(tasks.Stored(task.number, name, drawing.warnings))
                return


class ProgressSender:
    """Sends the latest progress. Copying a preview from the device waits here, not in a step."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._latest: tuple[Progress, Tensor | None] | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="progress", daemon=True).start()

    def show(self, progress: Progress, preview: Tensor | None) -> None:
        with self._changed:
            if preview is None and self._latest and self._latest[0].index == progress.index:
                preview = self._latest[1]
            self._latest = progress, preview
            self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                while self._latest is None:
                    self._changed.wait()
                (progress, preview), self._latest = self._latest, None
            if preview is not None:
                file = io.BytesIO()
                Image.fromarray(preview.cpu().numpy()).save(file, "JPEG", quality=85)
                progress = msgspec.structs.replace(progress, preview=file.getvalue())
            self._send(progress)
            time.sleep(0.03)  # nobody reads a step count faster than this
