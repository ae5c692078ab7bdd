"""Creating wildcard files, and changing their text."""

import re
from pathlib import Path
from typing import NamedTuple

from longbrush.core.disk import writing_to
from longbrush.core.library.library import Library
from longbrush.core.library.prompts.wildcard_files import parse_lists
from longbrush.core.library.prompts.wildcards import Wildcards
from longbrush.core.text import read_text
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import write_durably
from longbrush_agent.contract.prompt.template import WILDCARD_NAME, wildcard_key
from longbrush_agent.contract.recipe import check_prompt

MAX_NAME_CHARS = 120
# A name for a file or a folder that every system allows.
_PORTABLE = re.compile(r"(?i)(?!(con|prn|aux|nul|com\d|lpt\d)\Z)\w([\w -]*\w)?")


class WildcardText(NamedTuple):
    """A wildcard's file as it was read. With `doubts`, its encoding was only guessed."""

    path: Path
    text: str
    doubts: tuple[str, ...] = ()


def read_wildcard(path: Path) -> WildcardText:
    doubts: list[str] = []
    return WildcardText(path, read_text(path, "bad_wildcard", doubts.append), tuple(doubts))


def rewrite_wildcard(before: WildcardText, text: str) -> WildcardText:
    """Replace a file's text, unless that is not valid or another program has changed the file."""
    if before.path.exists() and read_wildcard(before.path).text != before.text:
        message = f"{before.path} has changed since it was opened, so it was not saved."
        raise LongbrushError("bad_wildcard", message, "Copy your lines, and open it again.")
    return _write(before.path, text)


def save_wildcard(
    library: Library, name: str, text: str, folder: Path | None = None, overwrite: bool = False
) -> WildcardText:
    """Write a wildcard as a text file in one of the wildcard folders: by default the last, or the
    library's own if there is none. With `overwrite`, an existing text file is replaced in place."""
    wildcards, key = Wildcards(library.database), wildcard_name(name)
    if paths := wildcards.catalog().files_of(key):
        message = f"There is a wildcard called {key} already, in {paths[0]}."
        if not overwrite:
            raise LongbrushError("bad_wildcard", message, "Choose another name, or edit that one.")
        if paths[1:] or paths[0].suffix.lower() != ".txt":
            raise LongbrushError("bad_wildcard", message, "It is not one text file: edit it there.")
        return _write(paths[0], text)
    folders = wildcards.folders()
    if folder is None and not folders:
        folder = library.folios.with_name("wildcards")
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
    folder = (folder or folders[-1]).expanduser().absolute()
    if folder not in folders or not folder.is_dir():
        wildcards.add(str(folder))
    if (path := folder / f"{key}.txt").exists():  # a folder that could not be listed hid it
        raise LongbrushError("bad_wildcard", f"{path} is there already.", "Choose another name.")
    return _write(path, text)


def wildcard_name(name: str) -> str:
    """Return a typed name as prompts write it, or raise if it cannot be a file's name too."""
    check_prompt(name, "wildcard's name")
    if not name.strip():
        raise LongbrushError("bad_wildcard", "The wildcard has no name.", "Type one, like animal.")
    key = wildcard_key(name.strip().strip("_").removesuffix(".txt"))
    is_portable = all(map(_PORTABLE.fullmatch, key.split("/")))
    if len(key) > MAX_NAME_CHARS or not is_portable or not re.fullmatch(WILDCARD_NAME, key):
        remedy = "Use letters, digits, hyphens and single underscores, like animals/big_cats."
        raise LongbrushError("bad_wildcard", f"{name!r} cannot be a wildcard's name.", remedy)
    return key


def _write(path: Path, text: str) -> WildcardText:
    if re.search("[\0\ud800-\udfff]", text):
        message = "The wildcard holds bytes that are not text."
        raise LongbrushError("bad_wildcard", message, "Type it again, or paste it as UTF-8.")
    parse_lists(path, text, [])
    with writing_to(path.parent):
        write_durably(path.resolve(), text.encode())  # a link stays a link
    return read_wildcard(path)
