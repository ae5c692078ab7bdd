"""Pictures: ordinary files in dated folders, and a row for each."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from longbrush.core.library.database import Database
from longbrush.core.library.jobs import StoredJob
from longbrush_agent.contract.errors import LongbrushError, disk_problem
from longbrush_agent.contract.files import hash_bytes, write_durably
from longbrush_agent.contract.indices import Span
from longbrush_agent.contract.picture import SUFFIXES, LoraEffect
from longbrush_agent.contract.recipe import Recipe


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
    def __init__(self, database: Database, folder: Path) -> None:
        self._db = database
        self.folder = folder

    def add(
        self,
        job: StoredJob,
        index: int,
        media_type: str,
        data: bytes,
        loras: tuple[LoraEffect, ...] = (),
    ) -> None:
        """On return the picture is on disk for good, and once, however often this is called.

        The name depends only on the job, so the file of an attempt that died before its commit
        is replaced, and the write lock keeps two processes from doing it together.
        """
        recipe = job.job.plan.recipe_at(index)
        name = f"{job.created_at:%Y-%m-%d/%H%M%S}-{job.id[:8]}-{index:04}-{recipe.seed}"
        path = f"{name}.{SUFFIXES[media_type]}"
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        described = [msgspec.json.encode(each).decode() for each in (recipe, loras)]
        with self._db.transaction():
            if self._db.query(
                "SELECT 1 FROM images WHERE job = ? AND position = ?", [job.id, index]
            ):
                return
            try:
                write_durably(self.folder / path, data)
            except OSError as error:
                problem = disk_problem(error, self.folder, whose="This computer's")
                raise LongbrushError.of(problem) from error
            self._db.query(
                "INSERT INTO images (job, position, path, sha256, media_type, created_at, recipe,"
                " loras, parent)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, (SELECT id FROM images WHERE sha256 = ?))",
                [job.id, index, path, hash_bytes(data), media_type, now, *described, recipe.parent],
            )
            self._db.query("UPDATE jobs SET collected = collected + 1 WHERE id = ?", [job.id])

    def spans(self, job_id: str) -> list[Span]:
        """The runs of a job's indices that have arrived."""
        rows = self._db.query(
            "SELECT min(position), max(position) + 1 FROM ("
            " SELECT position, position - row_number() OVER (ORDER BY position) AS run"
            " FROM images WHERE job = ?) GROUP BY run",
            [job_id],
        )
        return [(start, stop) for start, stop in rows]

    def get(self, picture_id: int | None) -> Picture | None:
        return next(iter(self._select("WHERE id = ?", picture_id)), None)

    def of_job(self, job_id: str) -> list[Picture]:
        return self._select("WHERE job = ? ORDER BY position", job_id)

    def newest(self, limit: int, after_id: int = 0) -> list[Picture]:
        return self._select("WHERE id > ? ORDER BY id DESC LIMIT ?", after_id, limit)

    def _select(self, clause: str, *values: object) -> list[Picture]:
        return [
            Picture(
                row["id"],
                row["job"],
                row["position"],
                self.folder / row["path"],
                datetime.fromisoformat(row["created_at"]),
                msgspec.json.decode(row["recipe"], type=Recipe),
                msgspec.json.decode(row["loras"], type=tuple[LoraEffect, ...]),
                row["parent"],
            )
            for row in self._db.query(f"SELECT * FROM images {clause}", values)
        ]
