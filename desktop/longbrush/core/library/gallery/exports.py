"""Exporting many pictures, carrying on past individual failures."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from longbrush.core.library.gallery.catalogue import GalleryCatalogue
from longbrush.core.library.pictures.export import export_picture
from longbrush.core.library.pictures.export_naming import DEFAULT_NAME, check_name_pattern
from longbrush.core.library.pictures.index import batches
from longbrush_agent.contract.errors import LongbrushError


class ExportOptions(NamedTuple):
    folder: Path
    format: str
    with_metadata: bool
    size: tuple[int, int] | None = None  # a box that each picture is shrunk to fit in
    name: str = DEFAULT_NAME


class ExportResult(NamedTuple):
    """`files` pairs each source with its copy."""

    files: list[tuple[Path, Path]]
    warnings: list[str]


def export_file(
    catalogue: GalleryCatalogue, source: Path, options: ExportOptions, number: int, count: int
) -> Path:
    """Export the `number`th of `count` files, and note the copy so that imports leave it out."""
    copy = export_picture(source, *options, str(number).zfill(len(str(count))))
    catalogue.exports.note(copy)
    return copy


def export_pictures(
    catalogue: GalleryCatalogue,
    ids: Sequence[int],
    wish: ExportOptions,
    on_progress: Callable[[int], object] = lambda done: None,
    stop: threading.Event | None = None,
) -> ExportResult:
    """Export pictures. Raise if none could be exported, or if the folder cannot be written."""
    check_name_pattern(wish.name)
    exported, failure = ExportResult([], []), None
    entries = (entry for some in batches(ids) for entry in catalogue.entries(some))
    for done, entry in enumerate(entries, 1):
        if stop and stop.is_set():
            break
        try:
            if entry.missing:  # another picture may have its name by now
                message = f"{entry.path} has been moved or deleted."
                raise LongbrushError("bad_picture", message, "Import the folder that it is in now.")
            copy = export_file(catalogue, entry.path, wish, done, len(ids))
            exported.files.append((entry.path, copy))
        except LongbrushError as error:
            if error.problem.transient:
                raise
            failure = error
            exported.warnings.append(str(error))
        on_progress(done)
    if failure and not exported.files:
        raise failure
    return exported
