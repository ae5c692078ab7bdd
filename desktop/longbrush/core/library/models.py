"""The models that the user can draw with. Their files are indexed in place and never touched."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from longbrush.core.home import PRACTICE_FOLDER
from longbrush.core.library.database import Database
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import Preset
from longbrush_agent.contract.files import hash_file
from longbrush_agent.contract.plan import Manifest, ModelFile
from longbrush_agent.contract.probe import INDEX, check_safetensors, probe_layout
from longbrush_agent.contract.recipe import ModelRef

PRACTICE = "practice"
PRACTICE_PRESET = Preset(side=64, steps=15, cfg=3.0)
_HUB_ID = re.compile(r"(?:https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)(?:/tree/main)?/?", re.A)
_SINGLE_FILES = (".safetensors", ".ckpt", ".gguf", ".pt")

OnHashing = Callable[[int, int], None]  # bytes done, and in all


class KnownModel(msgspec.Struct, frozen=True):
    """`source` is `practice`, a folder's absolute path, or a hub id."""

    source: str
    ref: ModelRef
    preset: Preset
    files: Manifest
    licence: str = ""

    @property
    def is_practice(self) -> bool:
        return self.source == PRACTICE


class Models:
    def __init__(self, database: Database) -> None:
        self._db = database

    def all(self) -> list[KnownModel]:
        return [self.practice(), *self._select("ORDER BY name COLLATE NOCASE")]

    def practice(self) -> KnownModel:
        family, _, files = self._read_folder(PRACTICE_FOLDER, None)
        return KnownModel(
            PRACTICE, ModelRef(PRACTICE, family, files.sha256), PRACTICE_PRESET, files
        )

    def last_used(self) -> str:
        return self._db.setting("last_model") or PRACTICE

    def remember_use(self, model: KnownModel) -> None:
        self._db.set_setting("last_model", model.source)

    def resolve(self, text: str | None, on_hashing: OnHashing | None = None) -> KnownModel:
        """The model that a library name, a path or a hub id means. A new one enters the library."""
        text = (text or self.last_used()).strip().strip('"')
        if text.lower() == PRACTICE:
            return self.practice()
        known = next(
            iter(self._select("WHERE source = ? OR name = ? COLLATE NOCASE", text, text)), None
        )
        if known and known.ref.hub_id:
            return known
        path = Path(os.path.expanduser(known.source if known else text))  # noqa: PTH111 - never raises
        if os.path.exists(path):  # noqa: PTH110 - nor does this, for a name that is too long
            return self._add_folder(path.parent if path.name == INDEX else path, on_hashing)
        if (hub_id := _HUB_ID.fullmatch(text)) and not known and not text.endswith(_SINGLE_FILES):
            return self._add_from_hub(hub_id[1], on_hashing)
        names = ", ".join(model.ref.name for model in self.all()[:8])
        raise LongbrushError(
            "missing_model",
            f"The model {known.source if known else text} was not found.",
            f"Choose a diffusers folder, a hub id like owner/name, or one in the library: {names}.",
        )

    def add(
        self, text: str, on_hashing: OnHashing | None = None
    ) -> tuple[list[KnownModel], list[str]]:
        """Add a model, or all that are under a folder. Return them and what was wrong."""
        root = Path(os.path.expanduser(text))  # noqa: PTH111
        if not os.path.exists(root):  # noqa: PTH110
            return [self.resolve(text, on_hashing)], []
        added, warnings = [], []
        for path in _candidates(root.parent if root.name == INDEX else root):
            try:
                added.append(self._add_folder(path, on_hashing))
            except LongbrushError as error:
                warnings.append(str(error))
        if not added and not warnings:
            warnings.append(f"There is no model under {root}: no folder there has a {INDEX}.")
        return added, warnings

    def remove(self, name: str) -> None:
        """Drop a model from the index. Its files stay where they are."""
        sql = "DELETE FROM models WHERE source = ? OR name = ? COLLATE NOCASE RETURNING source"
        removed = self._db.query(sql, [name, name])
        if not removed:
            message = f"{name} is not a model that you have added."
            raise LongbrushError("missing_model", message, "`longbrush models list` shows them.")
        if removed[0][0] == self.last_used():
            self._db.set_setting("last_model", PRACTICE)

    def _add_folder(self, folder: Path, on_hashing: OnHashing | None) -> KnownModel:
        folder = folder.resolve()
        if not folder.is_dir():
            raise LongbrushError(
                "unsupported_model",
                f"{folder} is a single file, and Longbrush loads only diffusers folders.",
                f"Choose a folder with a {INDEX} in it, or a hub id.",
            )
        family, preset, files = self._read_folder(folder, on_hashing)
        if files.sha256 == (practice := self.practice()).ref.sha256:
            return practice
        in_hub_cache = folder.parent.name == "snapshots"
        name = folder.parent.parent.name.rpartition("--")[2] if in_hub_cache else folder.name
        ref = ModelRef(name, family, files.sha256)
        return self._save(KnownModel(str(folder), ref, preset, files))

    def _add_from_hub(self, hub_id: str, on_hashing: OnHashing | None) -> KnownModel:
        from longbrush.core.library import hub  # httpx takes a fifth of a second to import

        try:
            layout, files, licence = hub.describe(hub_id)
        except LongbrushError as error:
            snapshot = hub.cached_snapshot(hub_id)
            if snapshot and error.problem.code in ("hub_unreachable", "gated_model"):
                return self._add_folder(snapshot, on_hashing)
            raise
        ref = ModelRef(hub_id.partition("/")[2], layout.family.name, files.sha256, hub_id)
        return self._save(KnownModel(hub_id, ref, layout.preset, files, licence))

    def _read_folder(
        self, folder: Path, on_hashing: OnHashing | None
    ) -> tuple[str, Preset, Manifest]:
        try:
            found = [path for path in [*folder.glob("*"), *folder.glob("*/*")] if path.is_file()]
            listing = [path.relative_to(folder).as_posix() for path in found]
            layout = probe_layout(
                str(folder), listing, lambda path: (folder / path).read_bytes(), prefer_half=False
            )
            total, done = sum((folder / path).stat().st_size for path in layout.paths), 0

            def count(size: int) -> None:
                nonlocal done
                done += size
                if on_hashing:
                    on_hashing(done, total)

            files = [ModelFile(path, *self._measure(folder / path, count)) for path in layout.paths]
        except OSError as error:
            message = f"The model file {error.filename} cannot be read: {error.strerror}."
            raise LongbrushError("bad_model", message, "Check its permissions.") from error
        return layout.family.name, layout.preset, Manifest(tuple(files), str(folder))

    def _measure(self, path: Path, on_bytes: Callable[[int], None]) -> tuple[int, str]:
        """A file's size and hash. It is read again only when it has changed."""
        status = path.stat()
        key = [str(path), status.st_size, status.st_mtime_ns]
        sql = "SELECT sha256 FROM file_hashes WHERE path = ? AND size = ? AND modified_ns = ?"
        if rows := self._db.query(sql, key):
            return status.st_size, rows[0][0]
        if path.suffix == ".safetensors":
            check_safetensors(path)
        sha256 = hash_file(path, on_bytes)
        self._db.query("INSERT OR REPLACE INTO file_hashes VALUES (?, ?, ?, ?)", [*key, sha256])
        return status.st_size, sha256

    def _save(self, model: KnownModel) -> KnownModel:
        with self._db.transaction():
            rows = self._db.query("SELECT source, name FROM models")
            taken = {PRACTICE, *(name.lower() for _, name in rows)}
            names = (model.ref.name + (f"-{n}" if n > 1 else "") for n in range(1, len(taken) + 2))
            name = dict(rows).get(model.source) or next(n for n in names if n.lower() not in taken)
            model = msgspec.structs.replace(
                model, ref=msgspec.structs.replace(model.ref, name=name)
            )
            record = msgspec.json.encode(model).decode()
            self._db.query(
                "INSERT OR REPLACE INTO models VALUES (?, ?, ?)", [model.source, name, record]
            )
        return model

    def _select(self, clause: str, *values: object) -> list[KnownModel]:
        rows = self._db.query(f"SELECT record FROM models {clause}", values)
        return [msgspec.json.decode(row[0], type=KnownModel) for row in rows]


def _candidates(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        yield root
    for folder, subfolders, files in os.walk(root):
        subfolders.sort()
        if INDEX in files:
            subfolders.clear()
            yield Path(folder)
        else:
            yield from (
                Path(folder, name) for name in sorted(files) if name.endswith(_SINGLE_FILES)
            )
