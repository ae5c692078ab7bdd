"""Sends the latest progress from a thread, so that no step waits for a preview to be copied."""

import io
import threading
import time
from collections.abc import Callable

import msgspec
from PIL import Image
from torch import Tensor

from longbrush_agent.contract.protocol import Progress

INTERVAL_S = 0.05  # nobody reads a step count faster than this


class ProgressSender:
    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._latest: dict[str, tuple[Progress, Tensor | None]] = {}  # by job
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="progress", daemon=True).start()

    def show(self, progress: Progress, preview: Tensor | None) -> None:
        with self._changed:
            unsent = self._latest.get(progress.job)
            if preview is None and unsent and unsent[0].index == progress.index:
                preview = unsent[1]
            self._latest[progress.job] = progress, preview
            self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._latest)
                latest, self._latest = self._latest, {}
            for progress, preview in latest.values():
                if preview is not None:
                    file = io.BytesIO()
                    Image.fromarray(preview.cpu().numpy()).save(file, "JPEG", quality=85)
                    progress = msgspec.structs.replace(progress, preview=file.getvalue())
                self._send(progress)
            time.sleep(INTERVAL_S)
