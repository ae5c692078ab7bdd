"""Modification times of a job's files when they were hashed, which spare hashing them again."""

import contextlib
from pathlib import Path

from msgspec.structs import replace

from longbrush.core.library.library import Library
from longbrush.core.library.models.hashes import key_of
from longbrush_agent.contract.plan import Job, ModelFile
from longbrush_agent.contract.unchanged import UNKNOWN_NS

LARGE_BYTES = 4 << 20  # a smaller file is as quickly hashed


def file_times(library: Library, job: Job) -> dict[str, int]:
    """Map hash to mtime, for the large local files that the library knows to be unchanged."""
    times = {}
    for file in job.files:
        if file.local and file.size >= LARGE_BYTES:
            with contextlib.suppress(OSError):
                known = library.models.hashes.known(key := key_of(Path(file.local)))
                if known and known.sha256 == file.sha256:
                    times[file.sha256] = key[2]
    return times


def with_times(library: Library, job: Job) -> list[ModelFile]:
    """Return the job's files with their mtimes, for `check_unchanged`."""
    times = file_times(library, job)
    return [replace(file, modified_ns=times.get(file.sha256, UNKNOWN_NS)) for file in job.files]
