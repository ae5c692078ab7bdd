"""A library that is filled through the commands, taken elsewhere, and used there."""

import shutil
import sys
from pathlib import Path

import pytest

from longbrush.core.home import Home
from tests.support.desk import Desk
from tests.support.loras import picture_bytes
from tests.support.portable import mentions_of
from tests.support.waiting import wait_until

QUICK = ("--steps", 2)


def paths(answer):
    return [Path(each["path"]) for each in answer["images"]]


def test_a_copy_uses_only_its_own_files_and_goes_on_with_its_jobs(desk, hub, tmp_path):
    kept, deleted = paths(desk.ok("generate", "red circle", "--count", 2, *QUICK))
    (child,) = paths(desk.ok("generate", "red circle", "--init", kept, *QUICK))
    desk.ok("gallery", "delete", deleted)
    desk.ok("datasets", "add", "shapes", "--where", "red")
    run = desk.ok("train", "shapes", "--name", "taught", "--steps", 2, "--checkpoints", 1)
    desk.ok("generate", "red circle", "--model", hub.hub_id, *QUICK)
    wish = ["--prompt", "red circle <lora:taught:1>", "--model", "practice", "--seeds", 5000]
    bulk = desk.ok("bulk", "submit", *wish, "--seed", 1, "--steps", 10, "--detach")["job"]
    wait_until(desk.agent.outbox, "uncollected pictures")
    desk.ok("jobs", "pause", bulk)
    wait_until(lambda: desk.ok("bulk", "show", bulk)["stage"] == "Paused", "the pause")
    held = len(desk.agent.outbox())

    laptop = Desk(tmp_path / "Zoë's laptop")
    shutil.copytree(desk.home.root, laptop.home.root)
    listed = laptop.ok("jobs", "list")
    assert "agent on this computer is not running" in listed["warnings"][0]  # the original's
    assert mentions_of(laptop.home, str(desk.home.root)) == []
    desk.agent.kill()
    shutil.rmtree(desk.home.root)
    hub.requests.clear()

    def there(path):
        return laptop.home.root / Path(path).relative_to(desk.home.root)

    assert laptop.ok("redraw", there(child))["images"][0]["parent"] == str(there(kept))
    laptop.ok("generate", "red circle <lora:taught:1>", "--model", hub.hub_id, *QUICK)
    assert hub.weight_requests() == []
    laptop.ok("jobs", "resume", bulk)
    wait_until(laptop.agent.outbox, "the bulk render to go on")
    drawn = laptop.ok("jobs", "cancel", bulk)
    assert drawn["done"] > held
    laptop.assert_exactly_once(drawn, drawn["done"], seed=1)
    assert laptop.ok("runs", "show", run["job"])["path"] == str(there(run["path"]))
    library = laptop.studio.library
    assert library.models.covers.thumbnail(library.models.find("taught").info.preview)
    assert {it.path for it in library.datasets.find("shapes").items} == {
        str(there(each)) for each in (kept, child)
    }
    laptop.ok("gallery", "restore", "--where", "is:trash")
    assert there(deleted).is_file()
    assert not desk.home.root.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere HOME does not move the folders")
def test_the_usual_folders_are_copied_into_one_that_can_be_opened(desk, user_home, tmp_path):
    desk.env["LONGBRUSH_HOME"] = ""
    usual, drive = desk.ok("library", "where"), tmp_path / "drive"
    assert Path(usual["pictures"]) == user_home / "Pictures" / "Longbrush"
    (picture := Path(usual["pictures"], "2026-01-01", "a.png")).parent.mkdir(parents=True)
    picture.write_bytes(picture_bytes("red"))
    desk.ok("datasets", "add", "shapes", picture.parent)
    (drive / "holiday").mkdir(parents=True)
    assert "is inside" in desk.refused("library", "copy", picture.parent)
    assert "holds no Longbrush library" in desk.refused("library", "open", drive)

    copy = Home.at(Path(desk.ok("library", "copy", drive)["library"]))
    assert copy.root == drive / "Longbrush"
    assert "is not empty" in desk.refused("library", "copy", drive)
    assert desk.ok("library", "open", copy.root)["pictures"] == str(copy.pictures)
    for old in (usual["library"], usual["pictures"]):
        shutil.rmtree(old)
    (shown,) = desk.ok("datasets", "show", "shapes")["pictures"]
    assert Path(shown["path"]) == copy.pictures / "2026-01-01" / "a.png"

    drive.rename(tmp_path / "unplugged")
    assert "Connect its drive" in desk.refused("library", "where")
    assert not drive.exists()
    for text in ("", '{"format": 2, "root": "/"}'):
        Path(usual["library"]).with_name("longbrush-location.json").write_text(text)
        assert "Choose your library again" in desk.refused("library", "where")
    assert desk.ok("library", "open") == usual
