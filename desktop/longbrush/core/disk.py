"""The free-space check before a download to this computer."""

import shutil
from pathlib import Path

from longbrush_agent.contract.errors import LongbrushError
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
