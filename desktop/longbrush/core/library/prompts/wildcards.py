"""The user's folders of wildcards. They are read in place, so an edit counts at once."""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from longbrush.core.library.db.database import Database
from longbrush.core.library.models.models import typed_path
from longbrush.core.library.prompts import wildcard_files
from longbrush.core.library.prompts.wildcard_files import MAX_YAML_ENTRIES as MAX_YAML_ENTRIES
from longbrush.core.library.prompts.wildcard_files import STRUCTURED, WildcardList, in_order
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.expand import WildcardCollector
from longbrush_agent.contract.prompt.expansion import unknown_wildcard
from longbrush_agent.contract.prompt.template import WILDCARD_NAME, wildcard_key

MAX_SCANNED = 100_000  # files and folders under one folder


class WildcardSummary(NamedTuple):
    name: str
    lines: int


class WildcardCatalog:
    """The wildcards at one moment. A text file is read when it is first asked for."""

    def __init__(self, folders: Iterable[Path], files: "_WildcardFileCache") -> None:
        self._files = files
        self._places: dict[str, list[tuple[Path, str]]] = {}  # a file, and a key in it
        self._unwritable: set[str] = set()  # only a glob reaches these
        self._matches: dict[str, list[str]] = {}
        self.problems: list[str] = []
        for folder in folders:
            try:
                for path in _files_under(folder):
                    self._add(folder, path)
            except LongbrushError as error:
                self.problems.append(str(error))

    @property
    def names(self) -> list[str]:
        return sorted(self._places.keys() - self._unwritable)

    def lines(self, key: str) -> tuple[str, ...]:
        """Return a wildcard's options. A key may be a glob, or name a file in a subfolder."""
        found = [each.lines for each in self._lists(key)]
        return found[0] if len(found) == 1 else in_order(itertools.chain(*found))

    def files_of(self, key: str) -> list[Path]:
        """Return the files that hold the wildcard of exactly this name."""
        return [path for path, _ in self._places.get(key, ())]

    def warnings(self, keys: Iterable[str]) -> list[str]:
        """Return the warnings about these wildcards' files."""
        return [text for key in keys for each in self._lists(key) for text in each.warnings]

    def listing(self) -> tuple[list[WildcardSummary], list[str]]:
        """Return every wildcard, and all warnings about them."""
        listed, warnings = [], list(self.problems)
        for name in self.names:
            gathering = WildcardCollector(self.lines)
            try:
                listed.append(WildcardSummary(name, len(self.lines(name))))
                warnings += self.warnings([name])
                gathering.add([f"__{name}__"])
            except LongbrushError as error:
                warnings.append(str(error))
            warnings += [self.why_unknown(*each) for each in gathering.unknown.items()]
        return listed, list(dict.fromkeys(warnings))

    def why_unknown(self, key: str, user: str = "") -> str:
        return unknown_wildcard(key, user, key in self._places)

    def _lists(self, key: str) -> list[WildcardList]:
        if key not in self._matches:
            names = [key] if key in self._places else []
            for pattern in (key, f"*/{key}"):
                names = names or _matching(self._places, pattern)
            self._matches[key] = names
        places = (place for name in self._matches[key] for place in self._places[name])
        return [found for path, at in places if (found := self._files.read(path).get(at))]

    def _add(self, folder: Path, path: Path) -> None:
        place = path.relative_to(folder)
        names = {place.with_suffix("").as_posix(): ""}
        try:
            if path.suffix.lower() in STRUCTURED:
                names = {(place.parent / key).as_posix(): key for key in self._files.read(path)}
        except LongbrushError as error:
            self.problems.append(str(error))
            return
        for name, at in names.items():
            self._places.setdefault(key := wildcard_key(name), []).append((path, at))
            if not re.fullmatch(WILDCARD_NAME, key) or re.search("[*\ud800-\udfff]", key):
                self._unwritable.add(key)
                self.problems.append(
                    f"The wildcard {name!r} cannot be written in a prompt. Rename it without "
                    "brackets, colons, doubled underscores, or punctuation at either end."
                )


class _WildcardFileCache:
    """Parsed wildcard files, read again when their size or modification time changes."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[tuple[int, int] | None, dict[str, WildcardList]]] = {}

    def read(self, path: Path) -> dict[str, WildcardList]:
        try:
            stamp = (status := path.stat()).st_size, status.st_mtime_ns
        except OSError:
            stamp = None  # reading it says why
        known = self._known.get(path)
        if known is None or known[0] != stamp:
            known = self._known[path] = (stamp, wildcard_files.read_lists(path))
        return known[1]


class Wildcards:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._files = _WildcardFileCache()

    def folders(self) -> list[Path]:
        rows = self._db.query("SELECT path FROM wildcard_folders ORDER BY rowid")
        return [Path(row[0]) for row in rows]

    def catalog(self) -> WildcardCatalog:
        return WildcardCatalog(self.folders(), self._files)

    def add(self, text: str) -> tuple[list[WildcardSummary], list[str]]:
        """Add a folder; return its wildcards, and warnings about all wildcards."""
        folder = typed_path(text)
        if folder is None or not folder.is_dir():
            message = f"{text} is not a folder." if folder else f"There is no folder {text}."
            remedy = "Choose the folder that holds your wildcards' .txt files."
            raise LongbrushError("bad_wildcard", message, remedy)
        found = sum(1 for _ in _files_under(folder))
        self._db.query("INSERT OR IGNORE INTO wildcard_folders VALUES (?)", [str(folder)])
        own = set(WildcardCatalog([folder], self._files).names)
        listed, warnings = self.catalog().listing()
        if not found:
            warnings.append(f"There is no .txt, .yaml or .json file under {folder} yet.")
        return [each for each in listed if each.name in own], warnings

    def remove(self, text: str) -> None:
        """Forget a folder, which may be gone already. Its files stay."""
        path = os.path.abspath(Path(text).expanduser())  # noqa: PTH100 - links keep their names
        if not self._db.query("DELETE FROM wildcard_folders WHERE path = ? RETURNING 1", [path]):
            message = f"{text} is not one of your wildcard folders."
            raise LongbrushError("bad_wildcard", message, "`longbrush wildcards list` shows them.")


def _files_under(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        message = f"The wildcard folder {folder} was not found."
        raise LongbrushError("bad_wildcard", message, "Put it back, or remove it from the list.")
    seen, scanned = set(), 0
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        if (scanned := scanned + len(files) + 1) > MAX_SCANNED:
            message = f"{folder} holds more than {MAX_SCANNED:,} files."
            raise LongbrushError("bad_wildcard", message, "Choose a folder of wildcards alone.")
        if (real := Path(parent).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__MACOSX")))
        for name in sorted(files):
            if name.lower().endswith((".txt", *STRUCTURED)) and not name.startswith((".", "~$")):
                yield Path(parent, name)


def _matching(names: Iterable[str], pattern: str) -> list[str]:
    """Match like `fnmatch.filter`, with a fast path for the usual `*/name`: compiling is slow."""
    if re.search(r"[*?\[]", tail := pattern.removeprefix("*/")):
        return fnmatch.filter(names, pattern)
    return [] if tail == pattern else [name for name in names if name.endswith(pattern[1:])]
