"""Reading model files and folders where they lie. They are never moved or changed."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from longbrush.core.library.database import Database
from longbrush.core.library.known import KnownModel
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.files import hash_file
from longbrush_agent.contract.plan import MAIN, Manifest, ModelFile
from longbrush_agent.contract.probe.file import Kind, probe_file
from longbrush_agent.contract.probe.folder import INDEX, Layout, probe_folder, weights_form
from longbrush_agent.contract.probe.header import SUFFIXES, read_header

OnHashing = Callable[[int, int], None]  # bytes done, and in all
PEFT_CONFIG = "adapter_config.json"
# Libraries save under these names, so it is the folder that has the real one.
_GENERIC_STEMS = (
    "adapter_model",
    "pytorch_lora_weights",
    "diffusion_pytorch_model",
    "learned_embeds",
)


class Folder(NamedTuple):
    """A diffusers folder, here or on the hub."""

    layout: Layout
    files: list[ModelFile]
    licence: str = ""


class Reader:
    def __init__(self, database: Database, hub_cache: Path, on_hashing: OnHashing | None) -> None:
        self._db = database
        self._hub_cache = hub_cache
        self._on_hashing = on_hashing

    def model(self, path: Path) -> KnownModel:
        if re.search("[\ud800-\udfff]", str(path)):
            raise LongbrushError(
                "bad_model", f"The name {str(path)!a} is not valid text.", "Rename it."
            )
        if not path.is_dir():
            return self._single_file(path)
        if not (path / INDEX).exists():  # one network, such as a VAE, as diffusers saves it
            for weights in sorted(path.glob("diffusion_pytorch_model.*"), reverse=True)[:1]:
                return self._single_file(weights)
        in_hub_cache = path.parent.name == "snapshots"
        name = path.parent.parent.name.rpartition("--")[2] if in_hub_cache else path.name
        return known_folder(str(path), name, self.folder(path))

    def folder(self, folder: Path, supplied: Collection[str] = ()) -> Folder:
        with _readable():
            found = [path for path in [*folder.glob("*"), *folder.glob("*/*")] if path.is_file()]
            listing = [path.relative_to(folder).as_posix() for path in found]
            layout = probe_folder(
                str(folder), listing, lambda p: (folder / p).read_bytes(), supplied=supplied
            )
            return Folder(layout, self._measured({path: folder / path for path in layout.paths}))

    def hub(self, hub_id: str, supplied: Collection[str] = ()) -> Folder:
        from longbrush.core.library import hub  # httpx takes a fifth of a second to import

        try:
            model = hub.HubModel(hub_id, self._hub_cache)
            layout = probe_folder(
                hub_id, model.paths, model.read, prefer_half=True, supplied=supplied
            )
            return Folder(layout, model.files(layout.paths), model.licence)
        except LongbrushError as error:
            snapshot = hub.cached_snapshot(hub_id)
            if snapshot and error.problem.code in (
                "hub_unreachable",
                "gated_model",
                "missing_model",
            ):
                with contextlib.suppress(LongbrushError):
                    return self.folder(snapshot, supplied)
            raise

    def is_unchanged(self, files: Manifest) -> bool:
        try:
            return all(self._known_hash(Path(str(f.local)))[1] == f.sha256 for f in files.files)
        except OSError:
            return False

    def _single_file(self, path: Path) -> KnownModel:
        with _readable():
            facts = probe_file(path)
            places = {f"{MAIN}.{facts.header.form}": path}
            if (
                facts.kind == Kind.LORA
                and path.with_name(PEFT_CONFIG).is_file()
                and path.stem in _GENERIC_STEMS
            ):
                places[PEFT_CONFIG] = path.with_name(PEFT_CONFIG)
            files = Manifest(tuple(self._measured(places)))
            short_hash = (
                _short_hash(path, facts.header.data_start) if facts.kind == Kind.LORA else ""
            )
        name = (
            path.parent.name
            if path.stem in _GENERIC_STEMS
            else re.sub(r"(?i)\.vae\Z", "", path.stem)
        )
        aliases = (name, path.stem, facts.header.metadata.get("ss_output_name"))
        is_checkpoint = facts.kind == Kind.CHECKPOINT
        return KnownModel(
            str(path),
            facts.kind,
            name,
            files,
            facts.families,
            seen_variant=family_named(facts.families[0]).variant_of(facts.traits)
            if is_checkpoint
            else "",
            seen_prediction=facts.prediction,
            holds=facts.holds,
            aliases=tuple(dict.fromkeys(alias.lower() for alias in aliases if alias)),
            short_hash=short_hash,
        )

    def _measured(self, places: dict[str, Path]) -> list[ModelFile]:
        total, done = sum(path.stat().st_size for path in places.values()), 0

        def count(size: int) -> None:
            nonlocal done
            done += size
            if self._on_hashing:
                self._on_hashing(done, total)

        return [
            ModelFile(name, *self._measure(path, count), local=str(path))
            for name, path in places.items()
        ]

    def _measure(self, path: Path, on_bytes: Callable[[int], None]) -> tuple[int, str]:
        """A file's size and hash. It is read again only when it has changed."""
        key, sha256 = self._known_hash(path)
        if sha256 is None:
            if weights_form(path.name):
                read_header(path)
            sha256 = hash_file(path, on_bytes)
            self._db.query("INSERT OR REPLACE INTO file_hashes VALUES (?, ?, ?, ?)", [*key, sha256])
        return key[1], sha256

    def _known_hash(self, path: Path) -> tuple[tuple[str, int, int], str | None]:
        status = path.stat()
        key = (str(path), status.st_size, status.st_mtime_ns)
        sql = "SELECT sha256 FROM file_hashes WHERE path = ? AND size = ? AND modified_ns = ?"
        return key, next((row[0] for row in self._db.query(sql, key)), None)


def known_folder(source: str, name: str, folder: Folder, hub_id: str | None = None) -> KnownModel:
    family, traits = folder.layout.family, folder.layout.traits
    return KnownModel(
        source,
        Kind.CHECKPOINT,
        name,
        Manifest(tuple(folder.files)),
        (family.name,),
        seen_variant=family.variant_of(traits),
        side=folder.layout.side,
        hub_id=hub_id,
        licence=folder.licence,
    )


def candidates(root: Path) -> Iterator[Path]:
    """The diffusers folders and model files under `root`. Linked folders are followed, once."""
    if not root.is_dir():
        yield root
    seen = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
        elif INDEX in files:
            subfolders.clear()
            yield Path(folder)
        else:
            wanted = (name for name in sorted(files) if name.lower().endswith(SUFFIXES))
            yield from (Path(folder, name) for name in wanted if not name.startswith("._"))
        seen.add(real)


def _short_hash(path: Path, data_start: int) -> str:
    """A1111 hashes a LoRA without its header, so that editing its notes does not change it."""
    with path.open("rb") as file:
        file.seek(data_start)
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


@contextlib.contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"The model file {error.filename} cannot be read: {error.strerror}."
        raise LongbrushError(
            "bad_model", message, "Check that it is there, and its permissions."
        ) from error
