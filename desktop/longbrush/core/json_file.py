"""A versioned JSON file that several processes change."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import filelock
import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import write_durably


class _Versioned(Protocol):
    format: int


class _Version(msgspec.Struct):
    format: int


T = TypeVar("T", bound=_Versioned)


class VersionedJsonFile(Generic[T]):
    """A JSON file behind a file lock. `empty` makes its first content, in the current format."""

    def __init__(self, path: Path, empty: Callable[[], T], code: str, title: str) -> None:
        self._path, self._empty, self._code, self._title = path, empty, code, title
        self._lock = filelock.FileLock(path.with_suffix(".lock"))

    def read(self) -> T:
        empty = self._empty()
        try:
            with self._lock:  # Windows cannot replace a file that is being read
                text = self._path.read_text("utf-8-sig")
            if msgspec.json.decode(text, type=_Version).format > empty.format:
                message = f"{self._path} was written by a newer Longbrush."
                raise LongbrushError(f"newer_{self._code}", message, "Update Longbrush to open it.")
            return msgspec.json.decode(text, type=type(empty))
        except FileNotFoundError:
            return empty
        except (msgspec.DecodeError, UnicodeError) as error:
            message = f"{self._title}, {self._path}, is damaged: {error}."
            remedy = "Correct it, or move it away."
            raise LongbrushError(f"bad_{self._code}", message, remedy) from error

    @contextmanager
    def changing(self) -> Iterator[T]:
        with self._lock:
            content = self.read()
            before = msgspec.json.encode(content)
            yield content
            if (after := msgspec.json.encode(content)) != before:
                write_durably(self._path, msgspec.json.format(after))
