"""Relinking pictures to their moved or edited files, so that they keep their marks."""

from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from longbrush.core.library.db.database import Database
from longbrush.core.library.metadata.generation import GenerationMetadata
from longbrush.core.library.pictures.index import BATCH, IN_IDS, PictureIndex, batches, ids_json
from longbrush.core.library.pictures.paths import PicturePaths, PictureState, is_there

# An imported picture with no stars, flag or labels. Its row holds nothing that its file lacks.
UNMARKED = (
    "job IS NULL AND rating = 0 AND flag = 0 AND +state = 0 AND NOT EXISTS ("
    " SELECT 1 FROM labelled CROSS JOIN labels ON labels.id = label"
    " WHERE image = images.id AND kind IN ('tag', 'board'))"
)


class RelinkPair(NamedTuple):
    """Two rows: a picture whose file is missing, and the new row that was made for that file."""

    lost: Any
    found: Any

    @property
    def edited(self) -> bool:
        return bool(self.lost["fingerprint"] != self.found["fingerprint"])


class Relinker:
    def __init__(self, database: Database, index: PictureIndex, places: PicturePaths) -> None:
        self._db, self._index, self._places = database, index, places

    def relink(self, new_ids: Container[int]) -> Iterator[RelinkPair]:
        """Relink by content, then by path, so that marks follow files that have swapped names."""
        groups = self._db.query(
            "SELECT json_group_array(id) FROM images GROUP BY fingerprint HAVING count(*) > 1"
        )
        for some in batches(groups, BATCH // 2):
            twins = (self._rows(msgspec.json.decode(group[0])) for group in some)
            yield from self._merge([link for rows in twins for link in self._pair(rows, new_ids)])
        replaced = self._db.query(
            "SELECT lost.id, found.id FROM images AS lost INDEXED BY images_lost"
            " CROSS JOIN images AS found ON found.path = lost.path AND found.missing = 0"
            " WHERE lost.missing = 1 AND +lost.state = 0"
            # With another seed it is another picture, which has only been given the same name.
            " AND (found.seed IS NULL OR found.seed = lost.seed OR lost.seed IS NULL)"
        )
        for some in batches(replaced, BATCH // 2):
            links = [RelinkPair(*rows) for pair in some if len(rows := self._rows(list(pair))) == 2]
            yield from self._merge(links)

    def _pair(self, twins: list[Any], new_ids: Container[int]) -> Iterator[RelinkPair]:
        twins = [
            row for row in twins if row["state"] == PictureState.KEPT or not self._is_ours(row)
        ]
        gone = {
            row["id"]
            for row in twins
            if row["missing"] or not is_there(self._places.path(row["path"]))
        }
        free = [row for row in twins if row["unmarked"] and row["id"] not in gone]
        for lost in sorted((r for r in twins if r["id"] in gone), key=lambda r: r["unmarked"]):
            # An older copy must not inherit the rejection or deletion of its missing twin.
            valued = (
                lost["state"] == PictureState.KEPT and lost["flag"] >= 0 and not lost["unmarked"]
            )
            candidates = [row for row in free if valued or row["id"] in new_ids]
            name = Path(lost["path"]).name
            if found := max(candidates, key=lambda row: row["path"].endswith(name), default=None):
                free.remove(found)
                yield RelinkPair(lost, found)

    def _merge(self, links: list[RelinkPair]) -> list[RelinkPair]:
        if not links:
            return []
        with self._index.transaction(history=any(link.lost["job"] for link in links)):
            return [link for link in links if self._transfer_file(link)]

    def _transfer_file(self, link: RelinkPair) -> bool:
        lost, found = link
        facts = self._db.query(
            f"SELECT facts FROM images JOIN image_details ON image = id WHERE id = ? AND {UNMARKED}"
            " AND EXISTS (SELECT 1 FROM images WHERE id = ?)",
            [found["id"], lost["id"]],
        )
        if not facts:  # it has been marked meanwhile, or another process has got here first
            return False
        self._index.drop([found["id"]])
        columns = ["path", "size", "modified_ns", "fingerprint"]
        if lost["job"] is None and lost["state"] != PictureState.DELETED:
            columns += ["model", "lora_names"]
            columns += ["seed", "sha256", "parent_sha256"] if link.edited else []
            self._index.drop_metadata([lost["id"]])
            described = msgspec.json.decode(facts[0][0], type=GenerationMetadata)
            self._index.store_metadata(lost["id"], described, found["path"])
        self._db.query(
            f"UPDATE images SET missing = 0, {' = ?, '.join(columns)} = ? WHERE id = ?",
            [*(found[column] for column in columns), lost["id"]],
        )
        return True

    def _is_ours(self, row: Any) -> bool:
        return self._places.is_managed(row["job"], row["path"])

    def _rows(self, ids: list[int]) -> list[Any]:
        sql = f"SELECT *, {UNMARKED} AS unmarked FROM images WHERE id {IN_IDS}"
        rows = {row["id"]: row for row in self._db.query(sql, [ids_json(ids)])}
        return [rows[each] for each in ids if each in rows]
