"""Finished results, kept until their library acknowledges them."""

import contextlib
import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from longbrush_agent.contract.files import PARTIAL_SUFFIX, hash_bytes
from longbrush_agent.contract.picture import OutboxName
from longbrush_agent.contract.training import states_in

RUNS_KEPT_S = 14 * 86_400  # the state of a run that was cancelled or failed
log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._held: dict[str, dict[str, dict[int, OutboxName]]] = defaultdict(dict)
        for partial in root.glob(f"*/.*{PARTIAL_SUFFIX}"):
            with contextlib.suppress(OSError):
                partial.unlink()
        for folder in root.glob("*/.*.run"):
            with contextlib.suppress(OSError):
                if time.time() - folder.stat().st_mtime > RUNS_KEPT_S:
                    shutil.rmtree(folder)
        self.scan()

    def folder(self, library: str) -> Path:
        return self._root / library

    def run_folder(self, library: str, job: str) -> Path:
        """A training run's own, from which its checkpoints are renamed into the outbox. While it
        is there, a watchdog does not take the outbox for empty."""
        return self.folder(library) / f"{job}.run"

    def shelve_run(self, library: str, job: str, shelved: bool) -> None:
        """The state of a run that has ended badly is hidden, and kept for a time."""
        folder = self.run_folder(library, job)
        shelf = folder.with_name(f".{folder.name}")
        with contextlib.suppress(OSError):
            os.utime(folder.rename(shelf) if shelved else shelf.rename(folder))

    def find(self, library: str, job: str, sha256: str) -> Path | None:
        """One of a job's results or states."""
        results = (name for name in self.of_job(library, job).values() if name.sha256 == sha256)
        if name := next(results, None):
            return self.folder(library) / str(name)
        folder = self.run_folder(library, job)
        return next((folder / it.name for it in states_in(folder) if it.sha256 == sha256), None)

    def size(self, library: str, name: OutboxName) -> int:
        """0 if it has gone."""
        try:
            return (self.folder(library) / str(name)).stat().st_size
        except OSError:
            return 0

    def scan(self) -> None:
        """Find the results that a dying process wrote and never reported."""
        names = [(p.parent.name, OutboxName.parse(p.name)) for p in self._root.glob("*/*")]
        found = [(library, name) for library, name in names if name]
        for library, name in sorted(found, key=lambda pair: pair[1].index):
            self.add(library, name)

    def add(self, library: str, name: OutboxName) -> None:
        kept = self._held[library].setdefault(name.job, {}).setdefault(name.index, name)
        if kept != name:  # drawn twice across a crash: one copy is enough
            (self.folder(library) / str(name)).unlink(missing_ok=True)

    def of_job(self, library: str, job: str) -> dict[int, OutboxName]:
        return self._held[library].get(job, {})

    def of_library(self, library: str) -> Iterator[OutboxName]:
        for results in self._held[library].values():
            yield from results.values()

    def read(self, library: str, name: OutboxName) -> bytes | None:
        """The result's content, or None if it cannot be read or no longer matches its hash."""
        try:
            data = (self.folder(library) / str(name)).read_bytes()
        except OSError as error:
            log.warning("cannot read a result: %s", error)
            return None
        return data if hash_bytes(data) == name.sha256 else None

    def remove(self, library: str, job: str, index: int, set_aside: bool = False) -> bool:
        """One that is `set_aside` stays on disk under another name: nobody has a copy of it."""
        results = self.of_job(library, job)
        name = results.pop(index, None)
        if name is None:
            return False
        if not results:
            del self._held[library][job]
        with contextlib.suppress(OSError):  # a leftover is offered again later, and acknowledged
            path = self.folder(library) / str(name)
            if set_aside:
                path.replace(path.with_name(f"{name}.faulty"))
            path.unlink(missing_ok=True)
        return True
