"""Looking into every store of a home folder, with no knowledge of where paths are kept."""

import contextlib
import json
import re
import sqlite3

from longbrush.core.library.db.schema import MIGRATIONS

# Backups are rebased when they are restored. Logs and compiled code are never read for a path.
_PASSED_OVER = re.compile(r"backups|compiled|library\.sqlite|\.log\Z|\.lock\Z")


def _cells(database):
    tables = (
        "SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE '%WITHOUT ROWID%'"
    )
    for (table,) in database.execute(tables).fetchall():
        rows = database.execute(f"SELECT rowid, * FROM {table}")
        columns = [each[0] for each in rows.description[1:]]
        for rowid, *values in rows.fetchall():
            for column, value in zip(columns, values, strict=True):
                if isinstance(value, str):
                    yield table, column, rowid, value


def mentions_of(home, text):
    """The columns and files that hold this text, as it is or as JSON writes it."""
    forms = {text, text.replace("\\", "/"), json.dumps(text)[1:-1], text.replace("\\", "\\\\")}
    with contextlib.closing(sqlite3.connect(home.database)) as database:
        found = {
            f"{t}.{c}" for t, c, _, value in _cells(database) if any(f in value for f in forms)
        }
    for path in home.root.rglob("*"):
        name = path.relative_to(home.root).as_posix()
        if path.is_file() and not _PASSED_OVER.search(name):
            content = path.read_bytes()
            found |= {name for form in forms if form.encode() in content}
    return sorted(found)


def rewrite_everywhere(home, old, new):
    """Make it a home that was written at `new`, a path of another system."""

    def changed(value):
        if isinstance(value, dict):
            return {key: changed(each) for key, each in value.items()}
        if isinstance(value, list):
            return [changed(each) for each in value]
        if not isinstance(value, str):
            return value
        if value.startswith(str(old)):
            return str(new / value.removeprefix(str(old)).lstrip("/\\"))
        return value.replace(old.as_posix(), new.as_posix())

    def in_text(text):
        is_json = text.startswith("{")
        return (
            json.dumps(changed(json.loads(text)), ensure_ascii=False) if is_json else changed(text)
        )

    with contextlib.closing(sqlite3.connect(home.database)) as database, database:
        for table, column, rowid, value in list(_cells(database)):
            if old.name in value:
                sql = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                database.execute(sql, [in_text(value), rowid])
    for path in home.root.glob("*.json"):
        path.write_text(in_text(path.read_text("utf-8")), "utf-8")


def as_released(home):
    """Take out what the formats after 2 added, and the record of where the library is."""

    def names(database, kind):
        rows = database.execute(
            "SELECT name FROM sqlite_master WHERE type = ? AND sql > ''", [kind]
        )
        return {name for (name,) in rows}

    def columns(database, table):
        return {row[1] for row in database.execute(f"PRAGMA table_info({table})")}

    with (
        contextlib.closing(sqlite3.connect(home.database, isolation_level=None)) as database,
        contextlib.closing(sqlite3.connect(":memory:")) as old,
    ):
        old.executescript(";".join([*MIGRATIONS[0], *MIGRATIONS[1]]))
        for kind in ("trigger", "index", "table"):
            for name in names(database, kind) - names(old, kind):
                if not name.startswith("sqlite_"):
                    database.execute(f"DROP {kind} IF EXISTS {name}")
        for table in names(old, "table"):
            for column in columns(database, table) - columns(old, table):
                database.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
        database.executescript(
            "DELETE FROM settings WHERE key LIKE 'place.%'; PRAGMA user_version = 2"
        )
