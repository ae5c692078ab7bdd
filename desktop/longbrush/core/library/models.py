"""The index of the user's checkpoints, LoRAs, VAEs and embeddings."""

import os
import re
from pathlib import Path

import msgspec

from longbrush.core.home import PRACTICE_FOLDER
from longbrush.core.library.database import Database
from longbrush.core.library.known import KIND_LABELS, PRACTICE, Choices, KnownModel
from longbrush.core.library.reader import OnHashing, Reader, candidates, known_folder
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.probe.file import Kind
from longbrush_agent.contract.probe.folder import INDEX
from longbrush_agent.contract.probe.header import SUFFIXES

_HUB_ID = re.compile(r"(?:https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)(?:/tree/main)?/?", re.A)
_USES = {
    Kind.CHECKPOINT: "Choose it as the model.",
    Kind.LORA: "Use it by writing <lora:{}:1> in the prompt.",
    Kind.VAE: "Choose it as the VAE.",
    Kind.EMBEDDING: "Use it by writing {} in a prompt.",
}


def typed_path(text: str) -> Path | None:
    """The absolute path that the text names, if something is there. Links keep their own names."""
    path = os.path.abspath(os.path.expanduser(text.strip().strip('"')))  # noqa: PTH100, PTH111
    exists = text.strip() and os.path.exists(path)  # noqa: PTH110 - Path's raises on a long name
    return (Path(path).parent if path.endswith(INDEX) else Path(path)) if exists else None


def typed_hub_id(text: str) -> str | None:
    match = _HUB_ID.fullmatch(text.strip())
    return match[1] if match and not text.lower().endswith(SUFFIXES) else None


class Models:
    def __init__(self, database: Database, hub_cache: Path) -> None:
        self._db = database
        self._hub_cache = hub_cache
        self._practice: KnownModel | None = None

    def reader(self, on_hashing: OnHashing | None = None) -> Reader:
        return Reader(self._db, self._hub_cache, on_hashing)

    def all(self) -> list[KnownModel]:
        return [self.practice(), *self._select("ORDER BY kind, name COLLATE NOCASE")]

    def of_kind(self, kind: Kind) -> list[KnownModel]:
        return self._select("WHERE kind = ? ORDER BY rowid", kind)

    def with_hash(self, sha256: str) -> KnownModel | None:
        return next((model for model in self.all() if model.files.sha256 == sha256), None)

    def practice(self) -> KnownModel:
        """Read once: it ships with the app, and the window asks for all models at every poll."""
        if self._practice is None:
            self._practice = known_folder(PRACTICE, PRACTICE, self.reader().folder(PRACTICE_FOLDER))
        return self._practice

    def last_used(self) -> str:
        return self._db.setting("last_model") or PRACTICE

    def remember_use(self, model: KnownModel) -> None:
        self._db.set_setting("last_model", model.source)

    def resolve(
        self, text: str | None, on_hashing: OnHashing | None = None, kind: Kind = Kind.CHECKPOINT
    ) -> KnownModel:
        """What a library name, a path or a hub id means. Something new enters the library."""
        text = (text or self.last_used()).strip().strip('"')
        if text.lower() == PRACTICE and kind == Kind.CHECKPOINT:
            return self.practice()
        named = sorted(self._named(text), key=lambda model: model.kind != kind)
        if named and (named[0].kind == kind or not typed_path(text)):
            model = self.refreshed(named[0], on_hashing)
        elif path := typed_path(text):
            model = self._add_path(path, on_hashing)
        elif (hub_id := typed_hub_id(text)) and kind == Kind.CHECKPOINT:
            folder = self.reader(on_hashing).hub(hub_id)
            model = self._save(known_folder(hub_id, hub_id.partition("/")[2], folder, hub_id))
        else:
            names = ", ".join([each.name for each in self.all() if each.kind == kind][:8])
            message = f"The {KIND_LABELS[kind]} {text} was not found."
            ways = (
                "a file, a diffusers folder, a hub id like owner/name"
                if kind == Kind.CHECKPOINT
                else "its file"
            )
            raise LongbrushError(
                "missing_model",
                message,
                f"Choose {ways}, or one in the library: {names or 'none yet'}.",
            )
        if model.kind != kind:
            message = f"{model.name} ({model.label}) is not a {KIND_LABELS[kind]}."
            raise LongbrushError("wrong_kind", message, _USES[model.kind].format(model.name))
        return model

    def refreshed(self, model: KnownModel, on_hashing: OnHashing | None = None) -> KnownModel:
        """The model as its files are now."""
        if model.hub_id or model.is_practice:
            return model
        if not Path(model.source).exists():
            message = f"The {KIND_LABELS[model.kind]} {model.source} was not found."
            raise LongbrushError(
                "missing_model", message, "Put it back, or add it from its new place."
            )
        if self.reader().is_unchanged(model.files):
            return model
        return self._add_path(Path(model.source), on_hashing)

    def add(
        self, text: str, on_hashing: OnHashing | None = None
    ) -> tuple[list[KnownModel], list[str]]:
        """Add a model, or all that are under a folder. Return them and what was wrong."""
        root = typed_path(text)
        if root is None:
            return [self.resolve(text, on_hashing)], []
        added, warnings = [], []
        for path in candidates(root):
            try:
                added.append(self._add_path(path, on_hashing))
            except LongbrushError as error:
                warnings.append(str(error))
        if not added and not warnings:
            warnings.append(f"There is no model file or diffusers folder under {root}.")
        return added, warnings

    def choose(self, model: KnownModel, choices: Choices) -> KnownModel:
        if model.is_practice or model.kind != Kind.CHECKPOINT:
            raise LongbrushError(
                "bad_value", f"{model.name} has no settings.", "Name one of your own models."
            )
        if choices.variant and choices.variant not in model.family.variants:
            message = f"{model.family.label} has no variant called {choices.variant}."
            raise LongbrushError(
                "bad_value", message, f"Choose one of {', '.join(model.family.variants)}."
            )
        if choices.prediction and model.family.flow:
            raise LongbrushError(
                "bad_value", f"{model.family.label} has only one kind of prediction."
            )
        return self._save(model, choices)

    def remove(self, name: str) -> None:
        """Drop a model from the index. Its files stay where they are."""
        named = self._named(name)
        if len(named) != 1:
            message = (
                f"{name} is {'more than one' if named else 'not a'} model that you have added."
            )
            raise LongbrushError(
                "missing_model", message, "Give its path, as `longbrush models list` shows it."
            )
        self._db.query("DELETE FROM models WHERE source = ?", [named[0].source])
        if named[0].source == self.last_used():
            self._db.set_setting("last_model", PRACTICE)

    def _named(self, text: str) -> list[KnownModel]:
        stem = (
            re.sub("|".join(rf"\{suffix}\Z" for suffix in SUFFIXES), "", text)
            if not typed_path(text)
            else text
        )
        return self._select("WHERE source = ? OR name COLLATE NOCASE IN (?, ?)", text, text, stem)

    def _add_path(self, path: Path, on_hashing: OnHashing | None) -> KnownModel:
        model = self.reader(on_hashing).model(path)
        if path.is_dir() and model.files.sha256 == (practice := self.practice()).files.sha256:
            return practice
        return self._save(model)

    def _save(self, model: KnownModel, choices: Choices | None = None) -> KnownModel:
        """One that is known already keeps its name, and what the user has said about it."""
        with self._db.transaction():
            # A file that has moved takes the place of its old entry, and so keeps its name.
            for twin in self._select("WHERE kind = ? AND name = ?", model.kind, model.name):
                if not twin.hub_id and not Path(twin.source).exists():
                    self._db.query("DELETE FROM models WHERE source = ?", [twin.source])
                    choices = choices or (
                        twin.choices if twin.files.sha256 == model.files.sha256 else None
                    )
            old = next(iter(self._select("WHERE source = ?", model.source)), None)
            name, number = old.name if old else model.name, 1
            while not old and self._is_taken(model.kind, name):
                name = f"{model.name}-{(number := number + 1)}"
            kept = old.choices if old and old.families == model.families else Choices()
            model = msgspec.structs.replace(model, name=name, choices=choices or kept)
            row = [model.source, model.kind, name, msgspec.json.encode(model).decode()]
            self._db.query("INSERT OR REPLACE INTO models VALUES (?, ?, ?, ?)", row)
        return model

    def _is_taken(self, kind: Kind, name: str) -> bool:
        sql = "SELECT 1 FROM models WHERE kind = ? AND name = ? COLLATE NOCASE"
        return (kind, name.lower()) == (Kind.CHECKPOINT, PRACTICE) or bool(
            self._db.query(sql, [kind, name])
        )

    def _select(self, clause: str, *values: object) -> list[KnownModel]:
        rows = self._db.query(f"SELECT record FROM models {clause}", values)
        return [msgspec.json.decode(row[0], type=KnownModel) for row in rows]
