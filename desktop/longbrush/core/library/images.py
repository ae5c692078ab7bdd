"""Pictures: ordinary files in dated folders, and a row for each."""

import contextlib
import io
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from longbrush.core.library.database import Database
from longbrush.core.library.gallery.index import Index, Kind, names_of
from longbrush.core.library.gallery.places import INSIDE, Places, fingerprint
from longbrush.core.library.jobs import StoredJob
from longbrush_agent.contract.errors import LongbrushError, disk_problem
from longbrush_agent.contract.files import hash_bytes, write_durably
from longbrush_agent.contract.indices import Span
from longbrush_agent.contract.picture import SUFFIXES, LoraEffect
from longbrush_agent.contract.plan import BulkPlan
from longbrush_agent.contract.recipe import Recipe

IN_A_FOLDER = 1000  # of a job that is too large for one


@dataclass(frozen=True)
class Picture:
    id: int
    job: str
    index: int
    path: Path
    created_at: datetime
    recipe: Recipe
    loras: tuple[LoraEffect, ...]
    parent: int | None


class Images:
    """It gives only the pictures that were drawn here and have not been deleted."""

    def __init__(self, database: Database, folder: Path) -> None:
        self._db = database
        self._index, self._places = Index(database), Places(folder)
        self.folder = folder

    def add(
        self,
        job: StoredJob,
        index: int,
        media_type: str,
        data: bytes,
        loras: tuple[LoraEffect, ...] = (),
        recipe: Recipe | None = None,
    ) -> None:
        """On return the picture is on disk for good, and once, however often this is called.

        The name depends only on the job, so the file of an attempt that died before its commit
        is replaced, and the write lock keeps two processes from doing it together. A training
        run's sample brings its own `recipe`.
        """
        from longbrush.core.library.metadata.read import facts_of

        recipe = recipe or job.job.recipe_at(index)
        stem = f"{job.created_at:%H%M%S}-{job.id[:8]}"
        inner = f"{stem}/{index // IN_A_FOLDER:04}/" if job.total > 10 * IN_A_FOLDER else ""
        name = f"{job.created_at:%Y-%m-%d}/{inner}{stem}-{index:04}-{recipe.seed}"
        path = f"{INSIDE}{name}.{SUFFIXES[media_type]}"
        facts = msgspec.structs.replace(facts_of(recipe), width=recipe.width, height=recipe.height)
        hashes = fingerprint(io.BytesIO(data)), hash_bytes(data)
        with self._index.changing():
            if self._db.query(
                "SELECT 1 FROM images WHERE job = ? AND position = ?", [job.id, index]
            ):
                return
            try:
                write_durably(self.folder / path, data)
                modified_ns = (self.folder / path).stat().st_mtime_ns
            except OSError as error:
                problem = disk_problem(error, self.folder, whose="This computer's")
                raise LongbrushError.of(problem) from error
            # An import may have come upon the file of that earlier attempt.
            at_path = "SELECT id FROM images WHERE missing = 0 AND path = ? AND job IS NULL"
            self._index.drop(self._index.ids(at_path, [path]))
            file = [path, len(data), modified_ns, *hashes]
            made = int(time.time()), str(recipe.seed), recipe.parent
            (picture_id,) = self._db.query(
                "INSERT INTO images (job, position, path, size, modified_ns, fingerprint, sha256,"
                " made_s, seed, parent_sha256, model, lora_names)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                [job.id, index, *file, *made, *names_of(facts)],
            )[0]
            self._index.describe(picture_id, facts)
            if isinstance(plan := job.job.plan, BulkPlan):
                self._index.attach(picture_id, Kind.BOARD, plan.board)
            self._db.query(
                "UPDATE image_details SET media_type = ?, loras = ? WHERE image = ?",
                [media_type, msgspec.json.encode(loras).decode(), picture_id],
            )
            self._db.query("UPDATE jobs SET collected = collected + 1 WHERE id = ?", [job.id])

    def note_hash(self, path: Path, sha256: str) -> None:
        """Imports hash few files. Call this for one that a job starts from, to link the two."""
        with contextlib.suppress(UnicodeError):
            self._db.query(
                "UPDATE images SET sha256 = ? WHERE missing = 0 AND path = ? AND job IS NULL",
                [sha256, self._places.key(path.resolve().as_posix())],
            )

    def revision(self) -> int:
        """It changes when a picture leaves, returns or moves, but not when one arrives."""
        return self._index.revisions().history

    def spans(self, job_id: str) -> list[Span]:
        """The runs of a job's indices that have arrived, whatever has become of them since."""
        rows = self._db.query(
            "SELECT min(position), max(position) + 1 FROM ("
            " SELECT position, position - row_number() OVER (ORDER BY position) AS run"
            " FROM images WHERE job = ?) GROUP BY run",
            [job_id],
        )
        return [(start, stop) for start, stop in rows]

    def get(self, picture_id: int | None) -> Picture | None:
        return next(iter(self._select("id = ?", picture_id)), None)

    def of_job(self, job_id: str, limit: int = -1) -> list[Picture]:
        return self._select("job = ? ORDER BY position LIMIT ?", job_id, limit)

    def newest(self, limit: int, after_id: int = 0) -> list[Picture]:
        drawn = "FROM images INDEXED BY images_drawn WHERE job IS NOT NULL AND state = 0"
        latest = f"SELECT id {drawn} AND id > ? ORDER BY id DESC LIMIT ?"
        return self._select(f"id IN ({latest}) ORDER BY id DESC", after_id, limit)

    def _select(self, clause: str, *values: object) -> list[Picture]:
        kept = "job IS NOT NULL AND +state = 0"
        parent = f"SELECT id FROM images WHERE sha256 = child.parent_sha256 AND {kept}"
        rows = self._db.query(
            f"SELECT *, json_extract(facts, '$.recipe') AS recipe, ({parent}) AS parent"
            f" FROM images AS child JOIN image_details ON image = id WHERE {kept} AND {clause}",
            values,
        )
        return [
            Picture(
                row["id"],
                row["job"],
                row["position"],
                self._places.path(row["path"]),
                datetime.fromtimestamp(row["made_s"]).astimezone(),
                msgspec.json.decode(row["recipe"], type=Recipe),
                msgspec.json.decode(row["loras"], type=tuple[LoraEffect, ...]),
                row["parent"],
            )
            for row in rows
        ]
