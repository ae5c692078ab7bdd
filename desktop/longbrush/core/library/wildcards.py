"""The user's folders of wildcards. They are read where they lie, so an edit counts at once."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from longbrush.core.library.database import Database
from longbrush.core.library.models import typed_path
from longbrush.core.text import read_text
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.expand import Gathering, Lines, wildcards_in
from longbrush_agent.contract.prompt.template import WILDCARD_NAME, wildcard_key

MAX_SCANNED = 100_000  # files and folders under one folder
MAX_YAML_ENTRIES = 1_000_000  # aliases can make a small file stand for billions
_YAML = (".yaml", ".yml")
_COMMENT = re.compile(r"^#.*|\s#(\s.*|$)")


class Listed(NamedTuple):
    name: str
    lines: int


class Catalog:
    """The wildcards at one moment. A text file is read when it is first asked for."""

    def __init__(self, folders: Iterable[Path], files: "_Files") -> None:
        self._files = files
        self._places: dict[str, list[tuple[Path, str]]] = {}  # a file, and a key in it
        self.problems: list[str] = []
        for folder in folders:
            try:
                for path in _files_under(folder):
                    self._add(folder, path)
            except LongbrushError as error:
                self.problems.append(str(error))

    @property
    def names(self) -> list[str]:
        return sorted(self._places)

    def lines(self, key: str) -> tuple[str, ...]:
        """A name that is not at the top is sought in the subfolders, and `*` stands for anything.
        Sorted and without repeats, so that a seed's choice does not depend on a file's order."""
        names = [key] if key in self._places else []
        for pattern in (key, f"*/{key}"):
            names = names or fnmatch.filter(self._places, pattern.replace("?", "[?]"))
        found = [self._files.read(path)[at] for name in names for path, at in self._places[name]]
        return found[0] if len(found) == 1 else tuple(sorted(set().union(*found)))

    def listing(self) -> tuple[list[Listed], list[str]]:
        """Every wildcard, and all that is wrong with them."""
        listed, warnings = [], list(self.problems)
        for name in self.names:
            gathering = Gathering(self.lines)
            try:
                listed.append(Listed(name, len(self.lines(name))))
                gathering.follow(wildcards_in(f"__{name}__")[0])
            except LongbrushError as error:
                warnings.append(str(error))
            warnings += [self.why_unknown(*each) for each in gathering.unknown.items()]
        return listed, list(dict.fromkeys(warnings))

    def why_unknown(self, key: str, user: str = "") -> str:
        fault = "has no lines" if key in self._places else "is in none of your wildcard folders"
        used = f", which __{user}__ uses," if user else ""
        return f"The wildcard __{key}__{used} {fault}, so it is read as text."

    def _add(self, folder: Path, path: Path) -> None:
        place = path.relative_to(folder)
        names = {place.with_suffix("").as_posix(): ""}
        try:
            if path.suffix.lower() in _YAML:
                names = {(place.parent / key).as_posix(): key for key in self._files.read(path)}
        except LongbrushError as error:
            self.problems.append(str(error))
            return
        for name, at in names.items():
            key = wildcard_key(name)
            if re.fullmatch(WILDCARD_NAME, key) and not re.search("__|[*\ud800-\udfff]", key):
                self._places.setdefault(key, []).append((path, at))
            else:
                self.problems.append(
                    f"The wildcard {name!r} cannot be written in a prompt. Rename it without "
                    "brackets, commas, doubled underscores, or an underscore at either end."
                )


class _Files:
    """What each file held when it was last read."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[tuple[int, int] | None, Lines]] = {}

    def read(self, path: Path) -> Lines:
        """By the key inside the file, which for a text file is empty."""
        try:
            stamp = (status := path.stat()).st_size, status.st_mtime_ns
        except OSError:
            stamp = None  # reading it says why
        known = self._known.get(path)
        if known is None or known[0] != stamp:
            text = read_text(path, "bad_wildcard")
            is_yaml = path.suffix.lower() in _YAML
            lines = _from_yaml(path, text) if is_yaml else {"": _options(text.split("\n"))}
            known = self._known[path] = (stamp, lines)
        return known[1]


class Wildcards:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._files = _Files()

    def folders(self) -> list[Path]:
        rows = self._db.query("SELECT path FROM wildcard_folders ORDER BY rowid")
        return [Path(row[0]) for row in rows]

    def catalog(self) -> Catalog:
        return Catalog(self.folders(), self._files)

    def add(self, text: str) -> tuple[list[Listed], list[str]]:
        """Return the folder's wildcards, and what is wrong with them."""
        folder = typed_path(text)
        if folder is None or not folder.is_dir():
            message = f"{text} is not a folder." if folder else f"There is no folder {text}."
            remedy = "Choose the folder that holds your wildcards' .txt files."
            raise LongbrushError("bad_wildcard", message, remedy)
        found = sum(1 for _ in _files_under(folder))
        self._db.query("INSERT OR IGNORE INTO wildcard_folders VALUES (?)", [str(folder)])
        own = set(Catalog([folder], self._files).names)
        listed, warnings = self.catalog().listing()
        if not found:
            warnings.append(f"There is no .txt or .yaml file under {folder} yet.")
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
            if name.lower().endswith((".txt", *_YAML)) and not name.startswith((".", "~$")):
                yield Path(parent, name)


def _options(lines: Iterable[str]) -> tuple[str, ...]:
    kept = [_COMMENT.sub("", line.strip()).strip() for line in lines]
    kept = [line for line in kept if line.strip(",; \t")]
    if all(line.endswith(";") for line in kept):  # a spreadsheet's empty columns, and not ;_;
        kept = [line.rstrip("; ") for line in kept]
    # Any other #, as in C#, would turn the rest of the user's prompt into a comment.
    return tuple(sorted({re.sub(r"(?<!\\)#", r"\\#", line) for line in kept}))


def _from_yaml(path: Path, text: str) -> Lines:
    import yaml  # type: ignore[import-untyped]

    try:  # this loader makes only strings, so `no` and `1.10` stay as they were written
        left = [("", yaml.load(text, yaml.BaseLoader) or {})]
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"{getattr(error, 'problem', '')}, in line {mark.line + 1}" if mark else "damaged"
        message = f"{path} is not valid YAML: {cause}."
        raise LongbrushError("bad_wildcard", message, "Put that right.") from error
    found, entries = {}, 0
    while left:
        key, value = left.pop()
        items = [value] if isinstance(value, str) else value
        if (entries := entries + len(items)) > MAX_YAML_ENTRIES:
            message = f"{path} has more than {MAX_YAML_ENTRIES:,} entries."
            raise LongbrushError("bad_wildcard", message, "Split it up.")
        if isinstance(items, dict):
            left += [(f"{key}/{name}".lstrip("/"), inner) for name, inner in items.items()]
        elif all(isinstance(item, str) for item in items):
            found[key or path.stem] = _options(" ".join(item.split()) for item in items)
        else:
            message = f"In {path}, {key or 'the list'} holds something that is not a line of text."
            remedy = 'Put lines that have a colon, or start with a bracket, in "quotes".'
            raise LongbrushError("bad_wildcard", message, remedy)
    return found
