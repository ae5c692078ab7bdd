"""Runs each part of the check in a process of its own, within a time limit. It needs no torch."""

import contextlib
import functools
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec

from longbrush_agent.contract import check, framing
from longbrush_agent.contract.bench import BenchNote
from longbrush_agent.contract.build import agent_command, detached_options, worker_environment
from longbrush_agent.contract.check import PART_LIMIT_S, CheckEvent, CheckMachine, CheckResult
from longbrush_agent.worker.runtime.processes import kill_process_tree

_decoder: msgspec.msgpack.Decoder[BenchNote | CheckMachine | CheckResult]
_decoder = msgspec.msgpack.Decoder(BenchNote | CheckMachine | CheckResult)


class PartRunner:
    """Runs parts one at a time. It owns `folder`, for their models, and deletes it on `close`."""

    def __init__(
        self,
        folder: Path,
        limit_s: float = PART_LIMIT_S,
        tiny: bool = False,
        log: IO[bytes] | None = None,
    ) -> None:
        self._folder, self._limit_s, self._tiny, self._log = folder, limit_s, tiny, log
        self._lock, self._is_closed = threading.Lock(), False
        self._process: subprocess.Popen[bytes] | None = None
        shutil.rmtree(folder, ignore_errors=True)  # what a killed check left

    def run(self, name: str, command: list[str] | None = None) -> Iterator[CheckEvent | BenchNote]:
        """Run a part and yield its events. `command` is for a part that is not the agent's."""
        options = ["--folder", str(self._folder), *(["--tiny"] if self._tiny else [])]
        command = [*(command or agent_command("check", name)), *options]
        # An empty cache, so that every speed-up checks itself anew and compiling is timed whole.
        cache = self._folder / f"compiled-{name}"
        yield check.PartBegan(name)
        with self._lock:
            if self._is_closed:
                return
            self._folder.mkdir(parents=True, exist_ok=True)
            self._process = process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=worker_environment(cache) | {"TORCHINDUCTOR_CACHE_DIR": str(cache)},
                **detached_options(),
            )
        started_at, stage = time.monotonic(), "Starting"
        timer = threading.Timer(self._limit_s, kill_process_tree, [process])
        timer.daemon = True
        timer.start()
        assert process.stdout
        frames = framing.FrameReader(functools.partial(os.read, process.stdout.fileno()))
        with process, contextlib.suppress(EOFError):
            while True:
                message = _decoder.decode(frames.next_frame())
                stage = message.text if isinstance(message, BenchNote) else stage
                yield message
        timer.cancel()
        seconds = time.monotonic() - started_at
        if process.returncode and seconds >= self._limit_s:
            detail = f"It was stopped after {self._limit_s:g} seconds, at: {stage}."
            yield CheckResult("Time limit", "failed", detail)
        elif process.returncode:
            detail = f"Its process ended with status {process.returncode:d}, at: {stage}."
            yield CheckResult("Crash", "failed", detail)
        shutil.rmtree(cache, ignore_errors=True)
        yield check.PartEnded(seconds)

    def close(self) -> None:
        """Kill the running part and delete the folder. Any thread may call this."""
        with self._lock:
            self._is_closed = True
            if self._process:
                kill_process_tree(self._process)
            shutil.rmtree(self._folder, ignore_errors=True)
