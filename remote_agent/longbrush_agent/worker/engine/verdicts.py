"""What each speed-up's check found on this host, kept so that it is made only once."""

import contextlib
import os
from pathlib import Path

import msgspec
import torch

from longbrush_agent.contract.build import build_hash
from longbrush_agent.contract.files import hash_bytes, write_durably
from longbrush_agent.worker.device import Hardware


class Verdict(msgspec.Struct, frozen=True):
    """The result of checking one speed-up. `ratio` is its measured gain, if it got that far.
    `unfinished` counts checks that began and never ended, as when one kills the worker."""

    name: str
    is_on: bool
    note: str = ""
    ratio: float | None = None
    unfinished: int = 0


class VerdictCache:
    """Verdicts, stored beside the compiled code and keyed by card, PyTorch and Longbrush build."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._known: dict[str, Verdict] = {}

    def get(self, case: str) -> Verdict | None:
        if case not in self._known and (path := self._path(case)):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                self._known[case] = msgspec.json.decode(path.read_bytes(), type=Verdict)
        return self._known.get(case)

    def put(self, case: str, verdict: Verdict) -> None:
        self._known[case] = verdict
        if path := self._path(case):
            with contextlib.suppress(OSError):
                write_durably(path, msgspec.json.encode(verdict))

    def used(self) -> list[Verdict]:
        """List the verdicts that this process has made or looked up."""
        return [verdict for verdict in self._known.values() if verdict.is_on or verdict.note]

    def _path(self, case: str) -> Path | None:
        folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
        made_for = f"{build_hash()} {torch.__version__} {self._hardware.describe().name} {case}"
        return Path(folder, "verdicts", "v1", hash_bytes(made_for.encode())) if folder else None
