"""Model files, each kept once under its SHA-256."""

import re
import shutil
import threading
from collections.abc import Iterable
from pathlib import Path

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import PARTIAL_SUFFIX, format_size, hash_file, rename_durably
from longbrush_agent.contract.plan import ModelFile
from longbrush_agent.contract.protocol import SIGN_FIRST

MAX_EARLY_CHUNKS = 256


class ModelStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.signed_urls: dict[str, str] = {}  # by hash
        self._early: dict[tuple[str, int], bytes] = {}  # by hash and offset
        self._appending = threading.Lock()

    def holdings(self) -> tuple[str, ...]:
        names = (path.name for path in self.root.glob("files/*"))
        return tuple(name for name in names if re.fullmatch("[0-9a-f]{64}", name))

    def url_of(self, file: ModelFile) -> str | None:
        """None if it takes the desktop, to upload the file or to sign its address."""
        if file.url and file.url.startswith(SIGN_FIRST):
            return self.signed_urls.get(file.sha256)
        return file.url

    def path_of(self, sha256: str) -> Path:
        return self.root / "files" / sha256

    def _partial(self, sha256: str) -> Path:
        return self.path_of(sha256).with_suffix(PARTIAL_SUFFIX)

    def missing(self, files: Iterable[ModelFile]) -> list[ModelFile]:
        absent = {f.sha256: f for f in files if _size(self.path_of(f.sha256)) != f.size}
        return list(absent.values())

    def received(self, sha256: str) -> int:
        return _size(self._partial(sha256)) or 0

    def check_room(self, missing: list[ModelFile]) -> None:
        """Refuse early, so that half a model does not take the space that pictures need."""
        self.root.mkdir(parents=True, exist_ok=True)
        needed = sum(file.size - self.received(file.sha256) for file in missing)
        free = shutil.disk_usage(self.root).free
        if needed > free:
            message = (
                f"The host's disk is too full for the model: it needs {format_size(needed)}, "
                f"and {self.root} has {format_size(free)} free."
            )
            raise LongbrushError("disk_full", message, "Free some space there.", transient=True)

    def append(self, sha256: str, offset: int, data: bytes) -> None:
        """Add to a file that is arriving. Bytes that it already has are passed over, and a chunk
        that has overtaken another on a second link waits for it."""
        partial = self._partial(sha256)
        partial.parent.mkdir(parents=True, exist_ok=True)
        with self._appending, partial.open("ab") as file:
            self._early[sha256, offset] = data
            for start in sorted(start for of, start in self._early if of == sha256):
                if start <= file.tell():
                    file.write(self._early.pop((sha256, start))[file.tell() - start :])
            if len(self._early) > MAX_EARLY_CHUNKS:
                self._early.clear()
                raise LongbrushError("transfer", "Part of a file went missing.", transient=True)

    def discard_partial(self, sha256: str) -> None:
        self._partial(sha256).unlink(missing_ok=True)

    def seal(self, sha256: str) -> None:
        """Check the file that has arrived, and give it its name."""
        partial = self._partial(sha256)
        if not partial.exists() and self.path_of(sha256).exists():
            return
        if hash_file(partial) != sha256:
            partial.unlink()
            message = "A model file arrived on the host with the wrong checksum."
            raise LongbrushError("bad_hash", message, "Try again; it will be fetched afresh.")
        rename_durably(partial, self.path_of(sha256))


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None
