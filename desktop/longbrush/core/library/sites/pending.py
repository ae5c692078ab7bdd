"""Downloads to this computer that have not finished."""

import contextlib
from pathlib import Path

import msgspec

from longbrush.core.library.db.database import Database
from longbrush.core.library.sites.files import SiteFile
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import PARTIAL_SUFFIX


class Download(msgspec.Struct, frozen=True):
    offer: SiteFile
    folder: str
    size: int

    @property
    def partial(self) -> Path:
        """The partial file: in the final folder, so finishing is a rename, and ignored by tools."""
        return Path(self.folder, f"{self.offer.name}.{self.offer.sha256[:8]}{PARTIAL_SUFFIX}")

    @property
    def received(self) -> int:
        try:
            return self.partial.stat().st_size
        except OSError:
            return 0


class PendingDownloads:
    def __init__(self, database: Database) -> None:
        self._db = database

    def all(self) -> list[Download]:
        rows = self._db.query("SELECT record FROM downloads ORDER BY rowid")
        return [msgspec.json.decode(row[0], type=Download) for row in rows]

    def get(self, sha256: str) -> Download | None:
        return next((each for each in self.all() if each.offer.sha256 == sha256), None)

    def named(self, name: str) -> Download:
        for download in self.all():
            if name.lower() in (whole := download.offer.name.lower(), whole.rpartition(".")[0]):
                return download
        message = f"No download called {name} is unfinished."
        raise LongbrushError("not_found", message, "`longbrush models downloads` lists them.")

    def keep(self, download: Download) -> None:
        sql = "INSERT OR REPLACE INTO downloads VALUES (?, ?)"
        self._db.query(sql, [download.offer.sha256, msgspec.json.encode(download).decode()])

    def drop(self, download: Download) -> None:
        with contextlib.suppress(OSError):
            download.partial.unlink()
        self._db.query("DELETE FROM downloads WHERE sha256 = ?", [download.offer.sha256])
