"""What each stored file is called, when it was last used, and which host needs it now.

Several hosts may share one volume, so each writes a record of its own and reads everyone's. The
model files themselves are not touched: a new time would make the engine load them again.
"""

import contextlib
import socket
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from longbrush_agent.contract.files import hash_bytes, write_durably
from longbrush_agent.contract.plan import Job
from longbrush_agent.daemon.paths import AgentPaths

USES_FORMAT = 1
RENEW_S = 60
LAPSE_S = 10 * 60  # a host that has not renewed its record for this long has stopped


class FileUse(msgspec.Struct, frozen=True):
    """When a file was last used, and the names of the models that it belongs to."""

    at: float = 0
    names: frozenset[str] = frozenset()

    def merged(self, other: "FileUse") -> "FileUse":
        return FileUse(max(self.at, other.at), self.names | other.names)


class HostUseRecord(msgspec.Struct):
    format: int
    written_at: float = 0
    needed: frozenset[str] = frozenset()  # by its open jobs
    uses: dict[str, FileUse] = {}


class UseLog:
    def __init__(self, places: AgentPaths) -> None:
        host = hash_bytes(ascii((socket.gethostname(), str(places.state))).encode())[:16]
        self._path = places.models / "uses" / f"{host}.json"
        self._saved = _read(self._path) or HostUseRecord(USES_FORMAT)
        self._uses = dict(self._saved.uses)

    def note(self, job: Job) -> None:
        """Mark a job's stored files as used now."""
        if stored := [each for each in job.manifests if any(not f.local for f in each.files)]:
            names, now = dict(_names_in(msgspec.to_builtins(job.plan))), time.time()
            for manifest in stored:
                name = names.get(manifest.sha256)
                use = FileUse(now, frozenset([name] if name else []))
                for file in (file for file in manifest.files if not file.local):
                    self._uses[file.sha256] = use.merged(self._uses.get(file.sha256, use))

    def forget(self, hashes: Iterable[str]) -> None:
        for sha256 in hashes:
            self._uses.pop(sha256, None)

    def is_due(self, needed: frozenset[str]) -> bool:
        is_old = bool(needed) and time.time() - self._saved.written_at > RENEW_S
        return is_old or needed != self._saved.needed or self._uses != self._saved.uses

    def save(self, needed: frozenset[str]) -> None:
        record = HostUseRecord(USES_FORMAT, time.time(), needed, dict(self._uses))
        with contextlib.suppress(OSError):  # on a full disk it is tried again
            write_durably(self._path, msgspec.json.encode(record))
            self._saved = record

    def read_all(self) -> tuple[dict[str, FileUse], set[str]]:
        """Return all hosts' uses merged, and the files that other hosts need."""
        uses, needed = dict(self._uses), set[str]()
        for path in self._path.parent.glob("*.json"):
            if path != self._path and (record := _read(path)):
                uses |= {key: use.merged(uses.get(key, use)) for key, use in record.uses.items()}
                if time.time() - record.written_at < LAPSE_S:
                    needed |= record.needed
        return uses, needed


def _read(path: Path) -> HostUseRecord | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=HostUseRecord)
    return None


def _names_in(value: object) -> Iterator[tuple[str, str]]:
    """Yield the hash and name of every model, LoRA and component that a plan mentions."""
    if isinstance(value, dict):
        if isinstance(value.get("sha256"), str) and isinstance(value.get("name"), str):
            yield value["sha256"], value["name"]
        value = list(value.values())
    if isinstance(value, list | tuple):
        for each in value:
            yield from _names_in(each)
