"""Styles: saved additions to a prompt, which A1111 keeps in styles.csv."""

import csv
import difflib
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from longbrush.core.library.db.database import Database
from longbrush.core.library.spelling import folded
from longbrush.core.text import MAX_FILE_BYTES, read_text
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import write_durably
from longbrush_agent.contract.prompt.parse import ends_in_comment
from longbrush_agent.contract.recipe import check_prompt
from longbrush_agent.contract.wording import plural

PLACEHOLDER = "{prompt}"
MAX_NAME_CHARS = 200
_HEADER = ("name", "prompt", "negative_prompt")
_COLUMNS = (
    ("name", "stylename", "style", "title"),
    ("prompt", "text", "positive", "positiveprompt"),
    ("negativeprompt", "negative"),
)
_MAX_TITLE_LINES = 20
_FORMULA = r"(?=[=+\-@＝＋－＠])"  # what a spreadsheet would run


class Style(NamedTuple):
    name: str
    prompt: str
    negative: str = ""


def apply_style(text: str, style: str) -> str:
    """Apply a style as A1111 does. A final comment is ended first, or it would swallow the rest."""
    if not style.strip():
        return text
    if PLACEHOLDER in style:
        return style.replace(PLACEHOLDER, _end_comment(text))
    return ", ".join(filter(None, (_end_comment(text.strip()), style.strip())))


def _end_comment(text: str) -> str:
    return f"{text}\n" if ends_in_comment(text) else text


class Styles:
    def __init__(self, database: Database) -> None:
        self._db = database

    def all(self) -> list[Style]:
        rows = self._db.query("SELECT name, prompt, negative FROM styles ORDER BY key")
        return [Style(*row) for row in rows]

    def get(self, name: str) -> Style | None:
        check_prompt(name, "style's name")
        sql = "SELECT name, prompt, negative FROM styles WHERE key = ?"
        return next((Style(*row) for row in self._db.query(sql, [folded(name)])), None)

    def find(self, name: str) -> Style:
        if style := self.get(name):
            return style
        names = {folded(each.name): each.name for each in self.all()}
        near = difflib.get_close_matches(folded(name), names, 1)
        remedy = f"Did you mean {names[near[0]]}?" if near else "Import it, or write it, first."
        raise LongbrushError("missing_style", f"There is no style called {name!r}.", remedy)

    def save(self, style: Style, in_place_of: str | None = None) -> None:
        """Store a style. With `in_place_of` ("" for a new style), refuse to overwrite another."""
        _check(style)
        key = folded(style.name)
        with self._db.transaction():
            if in_place_of is not None:
                if key != folded(in_place_of) and self.get(style.name):
                    message = f"There is a style called {style.name} already."
                    raise LongbrushError("bad_style", message, "Choose another name.")
                self._db.query("DELETE FROM styles WHERE key = ?", [folded(in_place_of)])
            self._write(style)

    def remove(self, name: str) -> Style:
        style = self.find(name)
        self._db.query("DELETE FROM styles WHERE key = ?", [folded(name)])
        return style

    def import_csv(self, path: Path) -> tuple[list[Style], list[str]]:
        """Return the file's styles and what was wrong. A file that is refused changes nothing."""
        styles, warnings = _read_csv(path)
        with self._db.transaction():
            changed = [s.name for s in styles if (old := self.get(s.name)) and old[1:] != s[1:]]
            for style in styles:
                self._write(style)
        if changed:
            warnings.append(f"These replace your styles of the same name: {', '.join(changed)}.")
        return styles, warnings

    def export_csv(self, path: Path, replace: bool) -> int:
        if path.exists() and not replace:
            message = f"{path} is there already."
            raise LongbrushError("bad_style", message, "Choose another name, or add --force.")
        styles, text = self.all(), io.StringIO()
        # A space first keeps a spreadsheet from running a cell, and A1111 skips it.
        # Some spreadsheets skip a tab or a line break to find a formula, so those go.
        rows = [[re.sub(rf"\A{_FORMULA}", " ", x.lstrip()) for x in style] for style in styles]
        csv.writer(text).writerows([_HEADER, *rows])
        write_durably(path, text.getvalue().encode("utf-8-sig"))
        return len(styles)

    def _write(self, style: Style) -> None:
        row = [folded(style.name), " ".join(style.name.split()), style.prompt, style.negative]
        self._db.query("INSERT OR REPLACE INTO styles VALUES (?, ?, ?, ?)", row)


def _check(style: Style) -> None:
    for text, label in zip(style, ("name", "prompt", "negative prompt"), strict=True):
        check_prompt(text, f"style's {label}")
    if not 0 < len(style.name.strip()) <= MAX_NAME_CHARS or style.name.lstrip().startswith("#"):
        message = f"A style needs a name of up to {MAX_NAME_CHARS} characters, with no # first."
        raise LongbrushError("bad_style", message, "Give it one.")


def _read_csv(path: Path) -> tuple[list[Style], list[str]]:
    warnings: list[str] = []
    lines = [f"{line}\n" for line in read_text(path, "bad_style", warnings.append).split("\n")]
    csv.field_size_limit(MAX_FILE_BYTES)  # so that an open quote is found by its line
    at, delimiter, header = _find_header(path, lines)
    columns = _columns(header)
    styles: dict[str, Style] = {}
    for number, cells in _rows(path, lines, at + 1, delimiter):
        name, prompt, negative = (
            cells[column].strip() if 0 <= column < len(cells) else "" for column in columns
        )
        if (
            not any(cell.strip() for cell in cells)
            or name.startswith("#")
            or (name.startswith("```") and not prompt and not negative)  # a chat's fence
            or cells == header
        ):
            continue
        style = Style(" ".join(name.split()), prompt, negative)
        try:
            if any(cell.strip() for cell in cells[len(header) :]):
                message = f"It has {plural(len(cells), 'cell')}, and the header has {len(header)}."
                remedy = f"Put text that holds {delimiter!r} in double quotes."
                raise LongbrushError("bad_style", message, remedy)
            _check(style)
        except LongbrushError as error:
            warnings.append(f"Line {number} of {path.name} is left out. {error}")
        else:
            styles[folded(name)] = style
    unused = [cell for at, cell in enumerate(header) if cell.strip() and at not in columns]
    if unused:
        warnings.append(f"These columns of {path.name} are not used: {', '.join(unused)}.")
    if not styles and not warnings:
        warnings.append(f"{path.name} has no styles.")
    return list(styles.values()), warnings


def _columns(header: list[str]) -> list[int]:
    """Return the columns of the name, prompt and negative prompt; -1 for one that is absent."""
    keys = [re.sub(r"[\W_]", "", folded(cell)) for cell in header]
    return [next((keys.index(n) for n in names if n in keys), -1) for names in _COLUMNS]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for at, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in ",;\t|":
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            name, *texts = _columns(header)
            if name >= 0 and max(texts) >= 0:
                return at, delimiter, header
    message = f"{path} has no header that names its columns."
    raise LongbrushError("bad_style", message, f"Make its first line {','.join(_HEADER)}.")


def _rows(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterable[tuple[int, list[str]]]:
    """Yield each CSV row with the number of its first line."""
    # A quote that is never closed takes in every later line, this last one too.
    reader = csv.reader([*lines[start:], "\0"], delimiter=delimiter, skipinitialspace=True)
    number = start + 1
    for cells in reader:
        if cells == ["\0"]:
            return
        if cells and cells[-1].endswith("\0"):
            message = f"In {path}, a quote in the row at line {number} is never closed."
            raise LongbrushError("bad_style", message, 'Close it; write "" for a quote inside.')
        yield number, cells
        number = start + reader.line_num + 1
