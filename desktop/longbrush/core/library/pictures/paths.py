"""Where a picture's file is, and how it is recognised after a move."""

import hashlib
import io
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import BinaryIO

from longbrush.core.folders import MovableFolder

RELATIVE_PREFIX = "./"
SAMPLE_BYTES = 4096
LATEST_S = 32_000_000_000  # Windows has no later dates, and none before 1970
DAY_S = 86_400


class PictureState(IntEnum):
    KEPT = 0
    TRASHED = 1
    DELETED = 2


class PicturePaths:
    """Converts between paths and the keys stored for them. A key is an absolute path, or `./` and
    a path inside the pictures folder, which can therefore move with the library."""

    def __init__(self, pictures: Path | MovableFolder) -> None:
        self.folder = MovableFolder(pictures) if isinstance(pictures, Path) else pictures
        self._real_prefix = cache(lambda folder: folder_prefix(folder.resolve()))

    @property
    def pictures(self) -> Path:
        return self.folder.path

    @property
    def trash(self) -> Path:
        return self.pictures / ".trash"

    @property
    def _real(self) -> str:
        return self._real_prefix(self.pictures)

    def key(self, real_posix_path: str) -> str:
        if real_posix_path.startswith(own := self._real):
            return RELATIVE_PREFIX + real_posix_path.removeprefix(own)
        return real_posix_path

    def path(self, key: str) -> Path:
        return self.pictures / key

    def key_ranges(self, real_folder: Path) -> list[tuple[str, str]]:
        """Return the key ranges that cover a folder's files."""
        prefix = self.key(folder_prefix(real_folder))
        prefixes = [prefix, RELATIVE_PREFIX] if self._real.startswith(prefix) else [prefix]
        return [(each, each[:-1] + "0") for each in prefixes]  # "0" follows "/"

    def is_managed(self, job: str | None, key: str) -> bool:
        """Tell whether a file may be moved and deleted: it was drawn here and is in our folder."""
        return job is not None and key.startswith(RELATIVE_PREFIX)

    def in_trash(self, picture_id: int, key: str) -> Path:
        return self.trash / str(picture_id // 1000) / f"{picture_id}-{Path(key).name}"


def file_time_s(modified_ns: int) -> int:
    """Return a file's time, limited to what every system can turn into a date."""
    return min(max(modified_ns // 10**9, DAY_S), LATEST_S)


def folder_prefix(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


def fingerprint(file: BinaryIO) -> int:
    """Hash a file's size and both ends to 64 bits. Whole hashes would read 150 GB to import
    100,000 pictures, and in a compressed picture any change reaches the size or the last bytes."""
    digest = hashlib.blake2b(file.read(SAMPLE_BYTES), digest_size=8)
    size = file.seek(0, io.SEEK_END)
    if size > SAMPLE_BYTES:
        file.seek(size - SAMPLE_BYTES)
        digest.update(file.read(SAMPLE_BYTES) + str(size).encode())
    return int.from_bytes(digest.digest(), signed=True)


def fingerprint_at(path: Path) -> int:
    with path.open("rb", buffering=0) as file:
        return fingerprint(file)


def is_there(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # as in a folder that may not be read
        return False
