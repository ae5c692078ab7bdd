"""A process's message pipes to its parent. The process exits when they close."""

import os
import queue
import sys
import threading
from typing import Any, NoReturn

import msgspec

from longbrush_agent.contract import framing, tasks


class AbortedError(Exception):
    pass


class Pipe:
    """Frames over standard input and output. A thread passes each message to `on_message`."""

    def __init__(self, kinds: Any) -> None:
        # The pipes move to private descriptors: libraries print to standard output, and on
        # Windows loading a DLL hangs while another thread is reading standard input.
        self._input = os.dup(sys.stdin.fileno())
        self._output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self._sending = threading.Lock()
        threading.Thread(target=self._listen, args=(kinds,), name="listener", daemon=True).start()

    def send(self, message: object) -> None:
        self.write(framing.pack(message))

    def write(self, data: bytes) -> None:
        with self._sending:
            try:
                self._output.write(data)
                self._output.flush()
            except OSError:
                self.end()

    def on_message(self, message: object) -> None:
        raise NotImplementedError

    def end(self) -> NoReturn:
        os._exit(0)

    def _listen(self, kinds: Any) -> None:
        frames = framing.FrameReader(lambda size: os.read(self._input, size))
        try:
            while True:
                self.on_message(msgspec.msgpack.decode(frames.next_frame(), type=kinds))
        finally:
            self.end()


class DaemonPipe(Pipe):
    def __init__(self) -> None:
        self._aborted: set[int] = set()
        self._giving_way: set[int] = set()
        self.orders: queue.Queue[tasks.TaskBatch] = queue.Queue()
        self.previews_wanted = False
        super().__init__(tasks.ToWorker)

    def is_aborted(self, task_number: int) -> bool:
        return task_number in self._aborted

    def give_way(self) -> None:
        """Abort the tasks that were asked to give way. Call between batches."""
        while self._giving_way:
            self._aborted.add(self._giving_way.pop())

    def on_message(self, message: object) -> None:
        match message:
            case tasks.TaskBatch():
                self.orders.put(message)
            case tasks.Abort(number):
                self._aborted.add(number)
            case tasks.Preempt(number):
                self._giving_way.add(number)
            case tasks.WantPreviews(wanted):
                self.previews_wanted = wanted
