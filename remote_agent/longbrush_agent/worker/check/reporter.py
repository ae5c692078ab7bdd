"""A part's pipe to its runner."""

import contextlib
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from longbrush_agent.contract.bench import BenchNote
from longbrush_agent.contract.check import CheckResult
from longbrush_agent.contract.errors import LongbrushError, unexpected
from longbrush_agent.worker.runtime.pipe import Pipe

log = logging.getLogger(__name__)


class SkippedError(Exception):
    """A step cannot be done on this host, for this reason."""


class CheckReporter(Pipe):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        super().__init__(None)

    def say(self, stage: str) -> None:
        log.info("%s", stage)
        self.send(BenchNote(stage))

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Report whatever the block raises under this name, and go on after it."""
        self.say(name)
        try:
            yield
        except SkippedError as error:
            self.send(CheckResult(name, "skipped", str(error)))
        except Exception as error:
            log.exception("%s failed", name)
            is_ours = isinstance(error, LongbrushError | OSError)
            detail = str(unexpected(error)) if is_ours else f"{type(error).__name__}: {error}"
            self.send(CheckResult(name, "failed", detail[:500]))

    def finish(self) -> NoReturn:
        """End without waiting for the libraries' threads."""
        sys.stdout.flush()
        os._exit(0)

    def end(self) -> NoReturn:
        """Delete the models and exit: the runner was killed, so it cannot delete them."""
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(1)
