"""Seeing what is on a host's disk, and clearing it."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.link import Link
from longbrush.core.hosts.store import LOCAL, host_in_sentence, host_title
from longbrush.core.studio import Studio
from longbrush.core.wording import listed
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.build import build_hash
from longbrush_agent.contract.errors import ErrorCode, LongbrushError, printable
from longbrush_agent.contract.files import format_size

UNNAMED = "Start pictures and other files"
COMPILED = "Compiled code"
RESULTS = "Uncollected pictures and training runs"
OTHER = "The engine and its other files"
MAX_NAME_CHARS = 200


@dataclass(frozen=True)
class StoredModel:
    """A model on a host's disk. `size` includes files that it shares with other models.

    It is `in_use` while an unfinished job needs it, or the engine is drawing and has it loaded."""

    name: str
    size: int
    used_at: float
    in_use: bool
    is_whole: bool
    files: tuple[p.HostFile, ...]

    @property
    def last_use(self) -> str:
        if self.in_use:
            return "in use"
        with contextlib.suppress(OverflowError, ValueError, OSError):
            return time.strftime("%Y-%m-%d %H:%M", time.localtime(self.used_at))
        return "unknown"

    @property
    def title(self) -> str:
        return self.name if self.is_whole else f"{self.name} (incomplete)"


@dataclass(frozen=True)
class HostDisk:
    host: str
    usage: p.DiskUsage
    models: tuple[StoredModel, ...]  # the most recently used first

    @property
    def summary(self) -> str:
        usage = self.usage
        return f"{format_size(usage.free_bytes)} free of {format_size(usage.total_bytes)}"

    @property
    def unused(self) -> list[str]:
        return [model.name for model in self.models if not model.in_use]

    def named(self, name: str) -> StoredModel:
        """Find a model by any of its names, in any letter case, preferring an exact match."""
        sought = f", {name}, ".casefold()
        alike = (model for model in self.models if sought in f", {model.name}, ".casefold())
        if model := min(alike, key=lambda model: model.name != name, default=None):
            return model
        message = f"{host_title(self.host)} holds no model called {printable(name)}."
        remedy = f'`longbrush hosts disk "{self.host}"` lists what it holds.'
        raise LongbrushError("missing_model", message, remedy)

    def files_of(self, names: Collection[str]) -> list[p.HostFile]:
        """List these models' files that no job and no other model needs."""
        kept = {it.sha256 for each in self.models if each.name not in names for it in each.files}
        chosen = {it for each in self.models if each.name in names for it in each.files}
        return [file for file in chosen if not file.in_use and file.sha256 not in kept]

    def question(self, names: Collection[str], compiled: bool) -> str:
        """Word the confirmation that is shown before clearing."""
        size = sum(file.size for file in self.files_of(names))
        size += self.usage.compiled_bytes if compiled else 0
        what = [*names] if len(names) <= 3 else [f"{len(names)} models"]
        what += ["compiled code"] if compiled else []
        place = "this computer's engine" if self.host == LOCAL else self.host
        return f"Delete {listed(what)} from {place}, to free {format_size(size)}?"


@dataclass(frozen=True)
class ClearDiskResult:
    disk: HostDisk
    freed_bytes: int
    warnings: tuple[str, ...]


def read_disk(studio: Studio, host: str) -> HostDisk:
    with _linked(studio, host) as link:
        return _ask(studio, host, link, p.AskDisk())


def clear_disk(
    studio: Studio, host: str, names: Collection[str], compiled: bool
) -> ClearDiskResult:
    """Delete these models, and compiled code if that is wanted. Whatever is in use stays."""
    with _linked(studio, host) as link:
        before = _ask(studio, host, link, p.AskDisk())
        hashes = tuple(file.sha256 for file in before.files_of(names))
        after = _ask(studio, host, link, p.ClearDisk(hashes, compiled))
    kept = [model.name for model in after.models if model.name in names]
    kept += [COMPILED] if compiled and after.usage.compiled_bytes else []
    warnings = tuple(f"{name} was kept, because it is in use." for name in kept)
    freed_bytes = max(0, _clearable_bytes(before) - _clearable_bytes(after))
    return ClearDiskResult(after, freed_bytes, warnings)


def _clearable_bytes(disk: HostDisk) -> int:
    return disk.usage.compiled_bytes + sum(file.size for file in disk.usage.files)


@contextlib.contextmanager
def _linked(studio: Studio, host: str) -> Iterator[Link]:
    with studio.connector.attach(host, make_hello(studio.library.id)) as link:
        try:
            yield link
        except LongbrushError as error:
            if error.code != ErrorCode.PROTOCOL or link.welcome.build == build_hash():
                raise
            place = host_in_sentence(host)
            message = f"An older Longbrush is using {place}, and its agent cannot show the disk."
            raise LongbrushError("version", message, "Close it, or update it.") from error


def _ask(studio: Studio, host: str, link: Link, request: p.Message) -> HostDisk:
    link.send(request)
    usage, host = link.expect(p.DiskUsage), studio.hosts.get(host).name
    studio.library.models.host_files.record(host, (f.sha256 for f in usage.files if f.is_whole))
    return HostDisk(host, usage, _models_in(studio, host, usage.files))


def _models_in(studio: Studio, host: str, files: Collection[p.HostFile]) -> tuple[StoredModel, ...]:
    """Group files into models. Files of a job that is not yet sent also count as in use."""
    needed = {f.sha256 for job in studio.library.jobs.open(host) for f in job.job.files}
    names = _names_of(studio, files)
    # A model is here if it has a file of its own, and not just a text encoder that it shares.
    # It may be known by several names, which then always come together.
    named = {frozenset(each) for each in names.values() if each}
    present = [each for each in named if not any(other < each for other in named)]
    groups = defaultdict(list)
    for file in files:
        for owner in [each for each in present if each <= {*names[file.sha256]}] or [frozenset()]:
            groups[owner].append(replace(file, in_use=file.in_use or file.sha256 in needed))
    models = []
    for owner, group in groups.items():
        name = ", ".join(sorted(owner)) or UNNAMED
        own = [file for file in group if {*names[file.sha256]} == owner]
        size, used_at = sum(file.size for file in group), max(file.used_at for file in own)
        in_use, is_whole = all(it.in_use for it in own), all(it.is_whole for it in group)
        models.append(StoredModel(name, size, used_at, in_use, is_whole, tuple(group)))
    return tuple(sorted(models, key=lambda model: (not model.in_use, -model.used_at, model.name)))


def _names_of(studio: Studio, files: Collection[p.HostFile]) -> dict[str, list[str]]:
    """Map each file's hash to its models' names: the host's, or else the library's."""
    ours = defaultdict(list)
    for model in studio.library.models.all():
        for file in model.files.files:
            ours[file.sha256].append(model.name)
    return {
        file.sha256: sorted({_one_line(name) for name in file.names or ours[file.sha256]})
        for file in files
    }


def _one_line(name: str) -> str:
    return " ".join(printable(name[:MAX_NAME_CHARS]).split())
