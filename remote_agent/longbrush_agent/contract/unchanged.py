"""Checking that a model file which is read in place still has the hash that a job names."""

import functools
from pathlib import Path

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_file
from longbrush_agent.contract.plan import ModelFile

UNKNOWN_NS = 0  # as a file's `modified_ns`: it has to be hashed


def check_unchanged(file: ModelFile) -> None:
    """Raise unless the file at `local` has the job's hash. It is hashed only if its time differs
    from `modified_ns`, once for each new time, and never if it has no `modified_ns`."""
    path = Path(str(file.local))
    try:
        status = path.stat()
    except FileNotFoundError:
        message = f"The file {path} is missing."
        remedy = "Retry the job." if file.modified_ns is None else "Put it back, and retry the job."
        raise LongbrushError("missing_model", message, remedy) from None
    if file.modified_ns is None:
        return
    if status.st_size != file.size or (
        status.st_mtime_ns != file.modified_ns
        and _hash_as_of(path, status.st_mtime_ns, status.st_ctime_ns) != file.sha256
    ):
        message = f"The file {path} has changed since the job was made."
        remedy = "Generate again to use it as it is now, or put the old file back and retry."
        raise LongbrushError("missing_model", message, remedy)


@functools.lru_cache(4096)
def _hash_as_of(path: Path, modified_ns: int, changed_ns: int) -> str:
    return hash_file(path)
