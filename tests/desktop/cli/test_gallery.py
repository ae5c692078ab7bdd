from pathlib import Path

import pytest

from longbrush.core.library.metadata.read import read_picture
from tests.support.gallery import drawn, foreign
from tests.support.shared import shared


@pytest.fixture
def folder(desk, tmp_path):
    foreign(tmp_path / "old" / "fox.png", "red fox", seed=1)
    foreign(tmp_path / "old" / "owl.png", "grey owl", seed=2)
    (tmp_path / "old" / "bad.png").write_text("not a picture")
    answer = desk.ok("gallery", "import", tmp_path / "old")
    assert (len(answer["images"]), answer["added"], len(answer["warnings"])) == (2, 2, 1)
    return tmp_path / "old"


def names(desk, *query):
    return [Path(each["path"]).stem for each in desk.ok("gallery", "search", *query)["images"]]


def test_pictures_are_marked_found_compared_and_exported(desk, folder, tmp_path):
    desk.ok("gallery", "rate", 4, folder / "fox.png")
    desk.ok("gallery", "flag", "reject", "--where", "owl")
    desk.ok("gallery", "board", "add", "Best", "--where", "rating:4+")
    desk.ok("gallery", "tag", "add", "bird", folder / "owl.png")
    assert names(desk, "board:best", "-is:reject") == names(desk, "-bird") == ["fox"]
    assert desk.ok("gallery", "show", folder / "owl.png")["tags"] == ["bird"]
    assert desk.ok("gallery", "compare", 1, 2)["different"]["Seed"] == ["1", "2"]
    for flag, prompt in (("--metadata", "red fox"), ("--no-metadata", None)):
        options = "--to", tmp_path / "out", "--format", "webp", flag
        (copy,) = desk.ok("gallery", "export", "--where", "board:Best", *options)["images"]
        assert read_picture(Path(copy["path"])).prompt == prompt


def test_both_export_commands_take_a_size_and_a_name(desk, folder, tmp_path):
    options = "--to", tmp_path / "out", "--size", 32, "--name", "{n} {prompt} {width}x{height}"
    for command in (["export"], ["gallery", "export"]):
        (copy,) = desk.ok(*command, folder / "owl.png", *options)["images"]
        assert Path(copy["path"]).name.startswith("1 grey owl 24x32")
    assert desk.ok("gallery", "import", tmp_path)["exports"] == 2


def test_deleting_can_be_undone_until_the_trash_is_emptied(desk, folder):
    (own,) = drawn(desk.studio.library)
    assert desk.ok("gallery", "delete", own.path, folder / "fox.png")["changed"] == 2
    assert names(desk) == ["owl"]
    desk.ok("gallery", "restore", own.path)
    assert own.path.exists()
    assert "--yes" in desk.refused("gallery", "empty-trash")
    assert desk.ok("gallery", "empty-trash", "--yes")["changed"] == 1
    assert (folder / "fox.png").exists()


def test_a_doubtful_choice_changes_nothing(desk, folder):
    assert "every picture" in desk.refused("gallery", "delete", "--where", "")
    assert "0 to 5" in desk.refused("gallery", "delete", "--where", "-rating:good")
    assert "not in the gallery" in desk.refused("gallery", "delete", 1, 99)
    assert "cannot be 6" in desk.refused("gallery", "rate", 6, 1)
    assert len(names(desk, "rating:0")) == 2


def test_every_tools_pictures_are_imported_and_found_by_seed(desk):
    images = desk.ok("gallery", "import", shared("images"))["images"]
    assert {Path(each["path"]).name for each in images} >= {
        path.name for path in shared("images").glob("*.png")
    }
    seeded = next(each for each in images if each["seed"])
    assert Path(seeded["path"]).stem in names(desk, f"seed:{seeded['seed']}")
