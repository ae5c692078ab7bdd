"""Moves that meet links, odd drives, the user's own files, and other people's changes."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import filelock
import platformdirs
import pytest

import longbrush
from longbrush.core.folders import unfinished_move
from longbrush.core.home import Home, choose_home
from longbrush.core.library.gallery.opened import OpenedPictures
from longbrush.core.library.prompts.presets import PresetStore, SavedPreset
from longbrush.core.library.prompts.wildcard_editing import save_wildcard
from longbrush.core.library.prompts.wildcards import Wildcards
from longbrush.core.setup.moving.mover import cancel_move, run_move, start_move
from longbrush.core.setup.moving.owned_files import LIBRARY_ENTRIES
from longbrush.core.setup.moving.planning import plan_move
from longbrush.core.setup.moving.verified_copy import JOURNAL_FILE, VerifiedCopy
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.progress import ProgressReporter
from tests.desktop.core.test_moving import LIBRARY, MODELS, PICTURES, files_in, move
from tests.support.gallery import drawn
from tests.support.loras import picture_bytes, write_lora
from tests.support.models import edit_json, practice_copy

needs_links = pytest.mark.skipif(os.name == "nt", reason="Windows allows few users to make links")


@pytest.fixture
def studio(tmp_path):
    made = Studio(Home.at(tmp_path / "home"))
    drawn(made.library, 2)
    return made


@pytest.fixture
def released(tmp_path):
    """A library that the first release wrote, with five pictures."""
    shutil.unpack_archive(Path(__file__).parents[2] / "released" / "home.zip", tmp_path)
    (tmp_path / "desk/agent/endpoint.json").unlink()  # its port is some other program's by now
    return Studio(Home.at(tmp_path / "desk"))


def opened_in(studio):
    return OpenedPictures(studio.library.database, studio.library.images.storage)


def test_every_entry_that_the_source_makes_in_the_library_is_moved():
    package = Path(longbrush.__file__).parent
    source = "\n".join(path.read_text("utf-8") for path in package.rglob("*.py"))
    joined = r'(?:root / |\.with_name\(|root\.joinpath\(|Path\([\w.]*root, )f?"(\w[^"/]*)'
    names = {re.sub(r"\{.*?\}", "0", name) for name in re.findall(joined, source)}
    assert {"canvas", "hosts.json", "wildcards"} <= names
    unmoved = {name for name in names if not any(map(Path(name).match, LIBRARY_ENTRIES))}
    elsewhere = {"longbrush-location.json", "Longbrush", "copy.sqlite0"}
    assert unmoved == {"library.sqlite", "locks", "trash.lock", *elsewhere}


def test_the_first_releases_library_moves_whole_and_comes_back(released, tmp_path):
    old, new = released.home.root, tmp_path / "drive"
    (old / "library.sqlite.bak").write_text("mine")
    pictures = files_in(old / "pictures")
    with filelock.FileLock(old / "agent" / "setup.lock"):
        result = move(released, LIBRARY, new)
    assert not [name for name in files_in(new / "agent") if name.endswith(".lock")]
    left = {name for name in files_in(old) if not name.endswith(".lock")}
    assert (left, result.warnings) == ({"moved-to.json", "library.sqlite.bak"}, [])
    (old / "library.sqlite.bak").unlink()
    studio = move(result.studio, LIBRARY, old).studio
    assert (studio.home.root, files_in(old / "pictures")) == (old, pictures)
    assert [it.path.is_file() for it in studio.library.images.newest(9)] == [True] * 5
    assert len([*old.glob("agent/outbox/v1/*/*.png")]) == 3


def test_presets_and_wildcards_follow_to_another_filesystem(studio, tmp_path):
    model = practice_copy(studio.home.root / "models" / "mine")
    edit_json(model / "model_index.json", note="another model")
    studio.library.models.add(str(model))
    settings = {"model": str(model), "encoder": [str(model)], "negative": str(model)}
    PresetStore(studio.library.database).save(SavedPreset("mine", settings))
    save_wildcard(studio.library, "shape", "circle")
    with tempfile.TemporaryDirectory(dir="/dev/shm" if sys.platform == "linux" else None) as far:
        for kind, inner in ((LIBRARY, "models/mine"), (MODELS, "mine")):
            studio = move(studio, kind, new := Path(far, kind)).studio
            moved = {"model": str(new / inner), "encoder": [str(new / inner)]}
            assert PresetStore(studio.library.database).find("mine").settings == settings | moved
            assert studio.library.models.resolve(moved["model"]).name == "mine"
        assert Wildcards(studio.library.database).folders() == [Path(far, "library", "wildcards")]
        studio.library.close()


@needs_links
def test_linked_parts_of_a_model_move_and_linked_folders_stay(studio, tmp_path):
    old, new, models = studio.home.root / "models", tmp_path / "drive", studio.library.models
    edit_json(practice_copy(old / "mine") / "model_index.json", note="another model")
    (old / "mine" / "vae").symlink_to((old / "mine" / "vae").rename(tmp_path / "shared"))
    (old / "alias.safetensors").symlink_to(write_lora(old / "loras" / "ink.safetensors"))
    (old / "comfy").symlink_to(write_lora(tmp_path / "comfy" / "oil.safetensors").parent)
    models.add(str(old))
    before, shared = len(models.all()), files_in(tmp_path / "shared")
    move(studio, MODELS, new)
    assert files_in(new / "mine" / "vae") == files_in(tmp_path / "shared") == shared
    assert [models.refreshed(it).missing for it in models.all()] == [False] * before
    assert Path(models.resolve("mine").source) == new / "mine"
    assert not (new / "comfy").exists()


@needs_links
def test_a_folder_is_never_taken_for_a_copy_of_itself(studio, tmp_path):
    pictures, link = studio.home.pictures, tmp_path / "link"
    link.symlink_to(pictures)
    for folder, words in ((link, "already"), (link / "inner", "is inside")):
        with pytest.raises(LongbrushError, match=words):
            plan_move(studio, PICTURES, folder)
    names = files_in(pictures)
    (link / JOURNAL_FILE).touch()
    copy = VerifiedCopy(pictures, link, ProgressReporter())
    copy.update(names)
    assert len(copy.delete_originals()) == 2
    copy.discard()
    assert files_in(pictures) == names


def test_names_that_differ_only_in_case_are_not_merged(studio, tmp_path):
    opened_in(studio).add(picture_bytes("red"), "red")
    if (second := opened_in(studio).add(picture_bytes("pink"), "RED")).stem != "RED":
        pytest.skip("this drive ignores case")
    start_move(studio, plan_move(studio, PICTURES, new := tmp_path / "drive"))
    (new / JOURNAL_FILE.upper()).touch()  # which a drive that ignores case would find
    with pytest.raises(LongbrushError, match="would be one file"):
        run_move(studio, ProgressReporter())
    second.rename(second.with_name("other.png"))
    assert run_move(studio, ProgressReporter()).is_done
    assert files_in(new / "Opened") == {"red.png", "other.png"}


def test_a_file_that_cannot_be_copied_is_named_and_cancel_spares_an_edit(studio, tmp_path):
    last, new = opened_in(studio).add(picture_bytes("red"), "red"), tmp_path / "drive"
    start_move(studio, plan_move(studio, PICTURES, new))
    (new / "Opened").write_text("in the way")
    with pytest.raises(LongbrushError, match=re.escape(f"{last} cannot be copied")):
        run_move(studio, ProgressReporter())
    edited, _ = new.glob("2*/*.png")
    edited.write_bytes(b"painted over")
    cancel_move(studio)
    assert files_in(new) == {"Opened", edited.relative_to(new).as_posix()}


def test_a_stale_plan_or_another_librarys_move_is_refused(studio, tmp_path):
    plan = plan_move(studio, PICTURES, tmp_path / "first")
    move(studio, PICTURES, tmp_path / "second")
    with pytest.raises(LongbrushError, match="has changed meanwhile"):
        start_move(studio, plan)
    with pytest.raises(LongbrushError, match="not valid text"):
        plan_move(studio, PICTURES, tmp_path / "caf\udce9")
    start_move(studio, plan_move(studio, LIBRARY, tmp_path / "third"))
    studio.library.close()
    copy = Studio(Home.at(shutil.copytree(studio.home.root, tmp_path / "by hand")))
    with pytest.raises(LongbrushError, match="Cancel the move"):
        run_move(copy, ProgressReporter())
    assert (studio.home.database.exists(), studio.home.forwarded_to) == (True, None)


def test_the_switch_waits_for_a_download_that_begins_during_its_wait(studio, tmp_path):
    first, second = (filelock.FileLock(studio.home.locks / f"download-{n}.lock") for n in "12")

    def meanwhile(stage, done, total):
        if stage.startswith("Waiting") and first.is_locked:
            second.acquire()
            first.release()
        elif stage.startswith("Waiting"):
            progress.stop.set()

    first.acquire()
    progress = ProgressReporter(show=meanwhile)
    assert not move(studio, MODELS, tmp_path / "drive", progress).is_done
    second.release()
    assert run_move(studio, ProgressReporter()).is_done


def test_a_file_that_is_held_open_stays_and_is_reported(studio, tmp_path, monkeypatch):
    held, unlink = studio.library.images.newest(1)[0].path, os.unlink

    def as_windows(path):
        if Path(path) == held:
            raise PermissionError(13, "It is being used by another process")
        unlink(path)

    monkeypatch.setattr(os, "unlink", as_windows)
    (warning,) = move(studio, PICTURES, tmp_path / "drive").warnings
    assert held.name in warning
    assert (held.exists(), unfinished_move(studio.home.root)) == (True, None)


def test_the_usual_pictures_folder_is_not_moved_while_it_is_away(studio, tmp_path):
    studio.home.pictures.rename(tmp_path / "unplugged")
    with pytest.raises(LongbrushError, match="Connect its drive"):
        move(studio, PICTURES, tmp_path / "drive")
    assert move(studio, PICTURES, tmp_path / "drive", without_files=True).is_done


def test_a_rebuild_reads_an_unplugged_folder_once_it_is_back(released, tmp_path):
    studio = released
    opened_in(studio).add(picture_bytes("red"), "red")
    move(studio, PICTURES, drive := tmp_path / "drive")
    studio.library.close()
    shutil.rmtree(studio.home.root / "backups")
    studio.home.database.write_bytes(b"damaged" * 999)
    drive.rename(tmp_path / "unplugged")
    assert not Studio(studio.home).library.images.newest(9)
    (tmp_path / "unplugged").rename(drive)
    library = Studio(studio.home).library
    assert "Pictures read again: 5." in library.notices[0]
    assert library.database.query("SELECT 1 FROM images WHERE path = './Opened/red.png'")
    assert Studio(studio.home).library.notices == []


def test_the_usual_library_opens_afresh_once_a_moved_one_is_lost(tmp_path, monkeypatch):
    monkeypatch.delenv("LONGBRUSH_HOME", raising=False)
    monkeypatch.setattr(platformdirs, "user_data_path", lambda *_, **__: tmp_path / "usual")
    monkeypatch.setattr(platformdirs, "user_pictures_path", lambda: tmp_path / "Pictures")
    move(Studio(Home.find()), LIBRARY, drive := tmp_path / "drive").studio.library.close()
    assert choose_home(None).root == drive
    shutil.rmtree(drive)
    assert Studio(choose_home(None)).home.root == tmp_path / "usual"
