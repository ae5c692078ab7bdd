"""Saved presets: named settings to draw with."""

import difflib
from typing import Any, NamedTuple

import msgspec

from longbrush.core.library.db.database import Database
from longbrush.core.library.spelling import folded
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.recipe import check_prompt

PRESET_FORMAT = 1
MAX_NAME_CHARS = 100


class SavedPreset(NamedTuple):
    """`settings` are keywords of the Python API, and `loras` are tags to add to the prompt."""

    name: str
    settings: dict[str, Any]
    loras: tuple[str, ...] = ()


class _PresetRecord(msgspec.Struct, frozen=True):
    format: int
    settings: dict[str, Any] = {}
    loras: tuple[str, ...] = ()


class PresetStore:
    def __init__(self, database: Database) -> None:
        self._db = database

    def names(self) -> list[str]:
        return [row[0] for row in self._db.query("SELECT name FROM presets ORDER BY key")]

    def all(self) -> tuple[list[SavedPreset], list[str]]:
        """Return the presets, and a warning for each one that cannot be read."""
        presets, warnings = [], []
        for name, record in self._db.query("SELECT name, record FROM presets ORDER BY key"):
            try:
                presets.append(_decoded(name, record))
            except LongbrushError as error:
                warnings.append(str(error))
        return presets, warnings

    def find(self, name: str) -> SavedPreset:
        return _decoded(*self._row(name))

    def save(self, preset: SavedPreset, overwrite: bool = False) -> SavedPreset:
        record = _PresetRecord(PRESET_FORMAT, preset.settings, preset.loras)
        name, text = _checked_name(preset.name), msgspec.json.encode(record).decode()
        with self._db.transaction():
            if not overwrite:
                self._check_free(name)
            sql = "INSERT OR REPLACE INTO presets VALUES (?, ?, ?)"
            self._db.query(sql, [folded(name), name, text])
        return preset._replace(name=name)

    def rename(self, name: str, new_name: str) -> str:
        """Rename a preset, and return the new name as it is stored."""
        new_name = _checked_name(new_name)
        with self._db.transaction():
            if folded(old := self._row(name)[0]) != folded(new_name):
                self._check_free(new_name)
            sql = "UPDATE presets SET key = ?, name = ? WHERE key = ?"
            self._db.query(sql, [folded(new_name), new_name, folded(old)])
        return new_name

    def remove(self, name: str) -> str:
        """Delete a preset, even one that cannot be read, and return its stored name."""
        stored = self._row(name)[0]
        self._db.query("DELETE FROM presets WHERE key = ?", [folded(stored)])
        return stored

    def _row(self, name: str) -> tuple[str, str]:
        check_prompt(name, "preset's name")
        key = folded(" ".join(name.split()))
        for stored, record in self._db.query(
            "SELECT name, record FROM presets WHERE key = ?", [key]
        ):
            return stored, record
        names = {folded(each): each for each in self.names()}
        near = difflib.get_close_matches(key, names, 1)
        remedy = f"Did you mean {names[near[0]]}?" if near else "Save it first."
        raise LongbrushError("missing_preset", f"There is no preset called {name!r}.", remedy)

    def _check_free(self, name: str) -> None:
        if self._db.query("SELECT 1 FROM presets WHERE key = ?", [folded(name)]):
            message = f"There is a preset called {name} already."
            raise LongbrushError("bad_preset", message, "Choose another name, or overwrite it.")


def _checked_name(name: str) -> str:
    check_prompt(name, "preset's name")
    if not 0 < len(name := " ".join(name.split())) <= MAX_NAME_CHARS:
        remedy = f"Give it one of up to {MAX_NAME_CHARS} characters."
        raise LongbrushError("bad_preset", "The preset's name is empty or too long.", remedy)
    return name


def _decoded(name: str, text: str) -> SavedPreset:
    try:
        record = msgspec.json.decode(text, type=_PresetRecord)
    except msgspec.DecodeError as error:
        message = f"The preset {name} is damaged: {error}."
        raise LongbrushError("bad_preset", message, "Save it again, or delete it.") from error
    if record.format > PRESET_FORMAT:
        message = f"The preset {name} was saved by a newer Longbrush."
        raise LongbrushError("bad_preset", message, "Update Longbrush.")
    return SavedPreset(name, record.settings, record.loras)
