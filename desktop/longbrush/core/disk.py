"""Checking for free space on this computer, and explaining a failed write."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from longbrush_agent.contract.errors import LongbrushError, disk_problem
from longbrush_agent.contract.files import format_size

SPARE_BYTES = 200e6  # left free, so that the library itself can still be written


def check_free_space(
    folder: Path, needed: int, what: str, remedy: str, transient: bool = True
) -> None:
    if needed > (free := max(0, shutil.disk_usage(folder).free - SPARE_BYTES)):
        message = (
            f"{what} needs {format_size(needed)}, and {folder} has room for {format_size(free)}."
        )
        raise LongbrushError("disk_full", message, remedy, transient=transient)


@contextlib.contextmanager
def writing_to(folder: Path | str) -> Iterator[None]:
    """Raise any OSError as a transient LongbrushError that names `folder`."""
    try:
        yield
    except OSError as error:
        raise LongbrushError.of(disk_problem(error, folder, "This computer's")) from error
