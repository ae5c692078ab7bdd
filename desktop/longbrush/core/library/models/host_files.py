"""Which files each host held when it was last connected."""

import functools
from collections.abc import Iterable

from longbrush.core.library.db.database import Database
from longbrush.core.library.models.known import KnownModel

HashesByHost = dict[str, frozenset[str]]  # hashes, by host


class HostFiles:
    def __init__(self, database: Database) -> None:
        self._db = database

    def all(self) -> HashesByHost:
        rows = self._db.query("SELECT host, hashes FROM host_files ORDER BY host")
        return {host: _split(hashes) for host, hashes in rows if hashes}

    def record(self, host: str, hashes: Iterable[str], whole: bool = True) -> None:
        """Store a host's hashes: in place of the known ones if `whole`, or else added to them."""
        before = self.all().get(host, frozenset())
        if (now := frozenset(hashes) if whole else before.union(hashes)) != before:
            self._db.query("INSERT OR REPLACE INTO host_files VALUES (?, ?)", [host, " ".join(now)])


@functools.lru_cache(16)
def _split(hashes: str) -> frozenset[str]:
    return frozenset(hashes.split())


def hosts_with(model: KnownModel, held: HashesByHost, this_computer: str) -> list[str]:
    """List the hosts that need no transfer of the model. This computer reads files in place."""
    needed = {file.sha256 for file in model.files.files if file.url or not model.hub_id}
    in_place = model.is_practice or (model.is_local and not model.missing)
    others = (host for host, hashes in held.items() if needed <= hashes)
    return list(dict.fromkeys([this_computer, *others] if in_place else others))
