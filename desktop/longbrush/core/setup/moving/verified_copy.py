"""Copying files so that their originals can be deleted: each is read back, and then listed."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from longbrush.core.disk import check_free_space
from longbrush.core.setup.moving.aliases import is_link, is_same_file
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import PARTIAL_SUFFIX, hash_file, rename_durably
from longbrush_agent.contract.progress import ProgressReporter

JOURNAL_FILE = ".longbrush-move-v1"
COPYING, DELETING = "Copying", "Deleting the old files"
BLOCK_BYTES = 4 << 20


class MoveStoppedError(Exception):
    pass


class _Stamp(NamedTuple):
    size: int
    modified_ns: int


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return _Stamp(status.st_size, status.st_mtime_ns)


def total_bytes(folder: Path, names: Iterable[str]) -> int:
    return sum(stamp.size for name in names if (stamp := _stamp(folder / name)))


def check_room(folder: Path, needed: int) -> None:
    remedy = "Free some space, or choose another drive."
    check_free_space(folder, needed, "The move", remedy, transient=False)


class VerifiedCopy:
    """A copy of some of `source`'s files in `target`, which are named relative to both.

    A journal in `target` has a line for each file that was read back intact, with the sizes and
    times of the original and the copy. Only such a file is skipped on resuming, or deleted."""

    def __init__(self, source: Path, target: Path, progress: ProgressReporter) -> None:
        self._source, self._target, self._progress = source, target, progress
        self._journal, self._partial = target / JOURNAL_FILE, target / f".moving{PARTIAL_SUFFIX}"
        self._copied: dict[str, tuple[_Stamp, _Stamp]] = {}
        self._done = self._total = 0
        self._require_target()
        for line in self._journal.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # a kill may have cut it short
                name, original, copy = json.loads(line)
                self._copied[name] = _Stamp(*original), _Stamp(*copy)

    def update(self, names: Iterable[str]) -> None:
        """Copy these files where they are new or changed, and drop the copies of any others."""
        self._require_target()
        wanted = {name: stamp for name in names if (stamp := _stamp(self._source / name))}
        if self._copied and not self._source.is_dir():
            message = f"{self._source} has gone, while it was being moved."
            raise LongbrushError("missing_folder", message, "Connect its drive, and continue.")
        self._refuse_case_clashes(wanted)
        self._drop([name for name in self._copied if name not in wanted])
        lacking = {
            name: stamp
            for name, stamp in wanted.items()
            if self._copied.get(name) != (stamp, _stamp(self._target / name))
        }
        self._done, self._total = 0, sum(stamp.size for stamp in lacking.values())
        if lacking:
            self._partial.unlink(missing_ok=True)
            check_room(self._target, self._total)
        with self._journal.open("ab", buffering=0) as journal:
            for name, stamp in lacking.items():
                self._require_target()
                if self.copy_file(self._source / name, self._target / name):
                    self._copied[name] = stamp, _stamp(self._target / name) or stamp
                    journal.write(b"\n" + json.dumps([name, *self._copied[name]]).encode())
            os.fsync(journal.fileno())

    def copy_file(self, original: Path, copy: Path) -> bool:
        """Copy one file durably, and check it. Return False if the original has gone."""
        try:
            self._copy_and_check(original, copy)
        except OSError as error:
            with contextlib.suppress(OSError):
                self._partial.unlink()
            if isinstance(error, FileNotFoundError) and not original.exists():
                return False
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            message = f"{original} cannot be copied to {self._target}: {error.strerror}."
            remedy = (
                "Nothing is lost. Check that the file can be read, and that the drive allows its "
                "name and its size. Then continue the move, or cancel it."
            )
            raise LongbrushError("disk_error", message, remedy) from error
        return True

    def _copy_and_check(self, original: Path, copy: Path) -> None:
        digest = hashlib.sha256()
        with original.open("rb") as reader, self._partial.open("wb") as writer:
            while block := reader.read(BLOCK_BYTES):
                digest.update(block)
                writer.write(block)
                self._advance(len(block))
            writer.flush()
            os.fsync(writer.fileno())
            if hasattr(os, "posix_fadvise"):  # so that the check reads the disk, not memory
                os.posix_fadvise(writer.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if hash_file(self._partial, self._advance) != digest.hexdigest():
            message = f"The copy of {original} in {self._target} did not read back the same."
            remedy = "The original is untouched. Check that drive, or choose another."
            raise LongbrushError("bad_hash", message, remedy)
        copy.parent.mkdir(parents=True, exist_ok=True)
        rename_durably(self._partial, copy)
        with contextlib.suppress(OSError):  # some drives keep no permissions
            shutil.copystat(original, copy)

    def delete_originals(self, keep: Iterable[str] = ()) -> list[Path]:
        """Delete the originals that are as they were copied. Return those that had to stay."""
        names, stuck, real = sorted(self._copied.keys() - {*keep}), [], self._source.resolve()
        for number, name in enumerate(names):
            self._progress.show(DELETING, number, len(names))
            original = self._source / name
            try:
                # A file that is reached through a link lies in some other folder of the user's.
                if not original.exists() or not original.resolve().is_relative_to(real):
                    continue
                if _stamp(original) == self._copied[name][0] and self._is_in_both(name):
                    original.unlink()
                else:
                    stuck.append(original)
            except OSError:
                stuck.append(original)
        self._require_target()
        remove_empty_folders(self._source, names)
        return stuck

    def discard(self) -> None:
        """Delete every copy whose original is still there."""
        self._drop([name for name in self._copied if self._is_in_both(name)])
        self.close()

    def close(self) -> None:
        self._partial.unlink(missing_ok=True)
        self._journal.unlink(missing_ok=True)

    def _is_in_both(self, name: str) -> bool:
        original, copy = self._source / name, self._target / name
        return original.exists() and copy.exists() and not is_same_file(original, copy)

    def _refuse_case_clashes(self, names: Iterable[str]) -> None:
        """Raise if one file would replace another, as the new drive takes their names for one."""
        seen: dict[str, str] = {}
        for name in names if (self._target / JOURNAL_FILE.upper()).exists() else ():
            twin = seen.setdefault(unicodedata.normalize("NFC", name).casefold(), name)
            if twin != name and not is_same_file(self._source / twin, self._source / name):
                message = (
                    f"{twin} and {name} in {self._source} would be one file in {self._target}, "
                    "whose drive ignores case."
                )
                remedy = "Rename one of them and continue the move, or cancel it. Nothing is lost."
                raise LongbrushError("bad_folder", message, remedy)

    def _drop(self, names: list[str]) -> None:
        """Delete these copies, but not one that the user has since changed or replaced."""
        for name in names:
            if self._copied.pop(name)[1] == _stamp(self._target / name):
                (self._target / name).unlink()
        remove_empty_folders(self._target, names)

    def _advance(self, size: int) -> None:
        if self._progress.stop.is_set():
            raise MoveStoppedError
        self._done += size  # each byte is counted twice: copied, and then checked
        self._progress.show(COPYING, min(self._done // 2, self._total), self._total)

    def _require_target(self) -> None:
        if not os.path.exists(self._journal):  # noqa: PTH110 - Path's raises on a lost drive
            message = f"The folder {self._target}, where the move goes, was not found."
            remedy = "Connect its drive and continue the move, or cancel it. Nothing is lost."
            raise LongbrushError("missing_folder", message, remedy)


def remove_empty_folders(top: Path, names: Iterable[str]) -> None:
    """Remove the folders under `top` that held these files, if nothing else is in them."""
    folders = {folder for name in names for folder in Path(name).parents if folder.parts}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            if not is_link(top / folder):
                (top / folder).rmdir()
