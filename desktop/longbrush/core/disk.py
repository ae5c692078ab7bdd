"""Writing to this computer's disk: checking for room, resuming a file, and explaining a failure."""

import contextlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from longbrush_agent.contract.errors import LongbrushError, disk_problem
from longbrush_agent.contract.files import format_size

SPARE_BYTES = 200e6  # left free, so that the library itself can still be written


def check_free_space(
    folder: Path,
    needed: float,
    what: str,
    remedy: str,
    transient: bool = True,
    code: str = "disk_full",
) -> None:
    if needed > (free := max(0, shutil.disk_usage(folder).free - SPARE_BYTES)):
        wanted, room = format_size(needed), format_size(free)
        message = f"{what} needs {wanted}, and {folder} has room for {room}."
        raise LongbrushError(code, message, remedy, transient=transient)


@contextlib.contextmanager
def writing_to(folder: Path | str) -> Iterator[None]:
    """Raise any OSError as a transient LongbrushError that names `folder`."""
    try:
        yield
    except OSError as error:
        raise LongbrushError.of(disk_problem(error, folder, "This computer's")) from error


def resume_file(
    path: Path, size: int, blocks: Callable[[int], Iterable[bytes]], go_on: Callable[[int], bool]
) -> bool:
    """Append `blocks(offset)` to a partial file, up to `size`. Return whether it is complete."""
    with path.open("ab") as file:
        for block in blocks(file.tell()):
            file.write(block[: size - file.tell()])
            file.flush()
            if not go_on(file.tell()) or file.tell() == size:
                break
        return file.tell() >= size
