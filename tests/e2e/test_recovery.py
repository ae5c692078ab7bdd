"""Backups, and a library that is lost or damaged."""

import contextlib
import gc
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from longbrush.core.library.db import database, schema
from longbrush.core.library.library import Library
from longbrush_agent.contract.errors import LongbrushError
from tests.support.waiting import wait_until


def library_id(desk):
    with contextlib.closing(sqlite3.connect(desk.home.database)) as connection:
        return connection.execute("SELECT value FROM settings WHERE key = 'library_id'").fetchone()[
            0
        ]


def found(desk, query=""):
    return sorted(each["path"] for each in desk.ok("gallery", "search", query)["images"])


def lose(desk, how):
    size = desk.home.database.stat().st_size
    if how == "missing":
        desk.home.database.unlink()
    elif how == "cut":
        os.truncate(desk.home.database, size // 3)
    else:
        with desk.home.database.open("r+b") as file:
            file.seek(0 if how == "header" else size // 3)
            file.write(b"\xaa" * (100 if how == "header" else size // 2))


def test_it_is_rebuilt_from_the_last_backup_and_the_pictures_since(desk):
    first = desk.ok("generate", "red circle", "--count", 2)["images"]
    desk.ok("gallery", "rate", 5, first[0]["path"])
    desk.ok("backup")
    later = desk.ok("generate", "blue square", "--count", 2, "--seed", 7)
    every, name = found(desk), library_id(desk)
    for how in ("missing", "header", "cut", "middle"):
        lose(desk, how)
        said = desk.run("doctor").said + desk.run("gallery", "search", "").said
        assert "rebuilt from its backup of" in said, how
        assert "Pictures read again: 2." in said
        assert (found(desk), library_id(desk)) == (every, name)
    assert found(desk, "rating:5") == [first[0]["path"]]
    assert desk.ok("jobs", "wait", later["job"])["images"] == later["images"]
    assert [*desk.home.root.glob("damaged-*.sqlite")]

    desk.ok("gallery", "delete", first[1]["path"])
    lose(desk, "missing")
    assert len(found(desk)) == 4


def test_with_no_backup_the_pictures_give_its_id_and_the_host_gives_the_rest(desk):
    desk.ok("generate", "red circle")
    name = library_id(desk)
    job = desk.ok("generate", "green square", "--count", 3, "--detach")["job"]
    wait_until(lambda: len(desk.agent.outbox()) == 3, "the host to hold them")
    lose(desk, "missing")
    shutil.rmtree(desk.home.root / "backups")
    assert "nothing but its pictures" in desk.run("generate", "blue circle").said
    assert library_id(desk) == name
    assert len(found(desk, f"job:{job}")) == 3
    assert len(found(desk)) == 5
    assert desk.agent.outbox() == []


def test_a_rented_machine_is_found_again_by_its_label(desk, vast, containers):
    desk.ok("cloud", "rent", "--model", "sd15", "--yes")
    lose(desk, "header")
    for record in (desk.home.rentals, desk.home.hosts):
        record.unlink()
    answer = desk.ok("cloud", "list")
    assert [each["id"] for each in answer["machines"]] == [vast.only.id]
    assert any("A forgotten machine was found" in each for each in answer["warnings"])
    desk.ok("cloud", "stop", answer["machines"][0]["name"])
    assert not vast.only.running


def test_it_is_not_replaced_under_a_window_that_has_it_open(desk):
    desk.ok("backup")
    library = desk.studio.library
    library.database.query("PRAGMA wal_checkpoint(TRUNCATE)")
    lose(desk, "missing")
    assert "Close Longbrush's window" in desk.refused("jobs", "list")
    library.database.close()
    del library, desk.studio
    gc.collect()
    assert "rebuilt" in desk.ok("jobs", "list")["warnings"][0]


def test_a_week_of_daily_backups_is_kept_and_a_damaged_library_replaces_none(desk):
    backups = desk.studio.library.database.backups
    today = backups.daily()
    for day in range(1, 10):
        os.utime(shutil.copy(today, backups.folder / f"library-2020-01-0{day}.sqlite"), (day, day))
    before = today.stat().st_mtime_ns
    assert backups.daily().stat().st_mtime_ns == before
    backups.daily(again=True)
    assert [it.stem[-2:] for it in backups.all()[1:]] == ["09", "08", "07", "06", "05", "04"]
    good = today.read_bytes()
    desk.studio.library.database.close()
    lose(desk, "middle")
    with pytest.raises(LongbrushError, match="is damaged"):
        backups.daily(again=True)
    assert today.read_bytes() == good


def test_a_migration_is_backed_up_first_and_the_older_version_then_refuses_it(desk, monkeypatch):
    desk.ok("styles", "save", "ink", "in ink")
    monkeypatch.setattr(database, "MIGRATIONS", (*schema.MIGRATIONS, ("DELETE FROM styles",)))
    Library(desk.home).database.close()
    backup = desk.home.root / "backups" / f"format-{len(schema.MIGRATIONS)}.sqlite"
    with contextlib.closing(sqlite3.connect(backup)) as old:
        assert old.execute("SELECT name FROM styles").fetchall() == [("ink",)]
    newer = desk.home.database.read_bytes()
    assert "newer Longbrush" in desk.refused("styles", "list")
    assert desk.home.database.read_bytes() == newer


def test_a_job_that_ended_since_the_backup_is_not_drawn_again_unasked(desk):
    job = desk.ok("generate", "red circle", "--count", 400, "--detach")["job"]
    desk.ok("backup")
    desk.ok("jobs", "cancel", job)
    desk.ok("generate", "blue square")
    drawn = found(desk, f"job:{job}")
    lose(desk, "missing")
    assert "This job is from a backup" in desk.refused("jobs", "wait", job)
    assert found(desk, f"job:{job}") == drawn


def test_a_job_that_was_retried_since_the_backup_can_still_be_cancelled(desk):
    job = desk.ok("generate", "red circle", "--count", 5000, "--detach")["job"]
    desk.ok("backup")
    jobs = desk.studio.library.jobs
    jobs.start_new_round(jobs.find(job))
    desk.ok("jobs", "resume", job)
    desk.studio.library.database.close()
    del jobs, desk.studio
    gc.collect()
    lose(desk, "missing")
    assert desk.ok("jobs", "cancel", job)["state"] == "cancelled"


def test_a_library_that_has_gone_is_not_backed_up_over_a_good_backup(desk):
    backups = desk.studio.library.database.backups
    good = backups.daily().read_bytes()
    desk.studio.library.database.close()
    lose(desk, "missing")
    with pytest.raises(LongbrushError, match="is damaged"):
        backups.daily(again=True)
    assert backups.daily().read_bytes() == good


def test_copies_in_the_pictures_folder_take_the_place_of_no_original(desk):
    kept, deleted = (it["path"] for it in desk.ok("generate", "red circle", "--count", 2)["images"])
    (copies := desk.home.pictures / "shared").mkdir()
    for path in (kept, deleted):
        shutil.copy(path, copies)
    desk.ok("gallery", "delete", deleted)
    desk.ok("backup")
    lose(desk, "missing")
    assert found(desk) == [kept]
    lose(desk, "missing")
    shutil.rmtree(desk.home.root / "backups")
    assert sorted(Path(it).parent.name for it in found(desk)) == [
        Path(kept).parent.name,
        "recovered",
    ]


def test_a_machine_not_visited_since_a_rebuild_is_not_destroyed_unwarned(desk, vast, containers):
    name = desk.ok("cloud", "rent", "--model", "sd15", "--yes")["name"]
    desk.ok("backup")
    lose(desk, "missing")
    assert "may hold pictures that it lacks" in desk.refused("cloud", "destroy", name)
    desk.ok("generate", "red circle", "--host", name)
    desk.ok("cloud", "destroy", name)
