"""A worker's pipes to its daemon. It ends when they close, so it never outlives the daemon."""

import os
import queue
import sys
import threading

import msgspec

from longbrush_agent.contract import framing, tasks


class DaemonPipe:
    def __init__(self) -> None:
        # The pipes move to private descriptors: libraries print to standard output, and on
        # Windows loading a DLL hangs while another thread is reading standard input.
        self._input = os.dup(sys.stdin.fileno())
        self._output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self._sending = threading.Lock()
        self._aborted: set[int] = set()
        self.orders: queue.Queue[tasks.Order] = queue.Queue()
        self.previews_wanted = False
        threading.Thread(target=self._listen, name="listener", daemon=True).start()

    def send(self, message: object) -> None:
        with self._sending:
            try:
                self._output.write(framing.pack(message))
                self._output.flush()
            except OSError:
                os._exit(0)

    def is_aborted(self, task_number: int) -> bool:
        return task_number in self._aborted

    def _listen(self) -> None:
        frames = framing.FrameReader(lambda size: os.read(self._input, size))
        try:
            while True:
                match msgspec.msgpack.decode(frames.next_frame(), type=tasks.ToWorker):
                    case tasks.Order() as order:
                        self.orders.put(order)
                    case tasks.Abort(number):
                        self._aborted.add(number)
                    case tasks.WantPreviews(wanted):
                        self.previews_wanted = wanted
        finally:
            os._exit(0)
