"""The commands for presets and hires fix, and for writing a wildcard."""

from pathlib import Path

from PIL import Image

from tests.support.pictures import record_of


def test_flags_override_a_preset_even_with_their_default_values(warm_desk):
    desk = warm_desk
    flags = "--model", "practice", "--steps", 3, "--negative", "red", "--clip-skip", 2
    (saved,) = desk.ok("presets", "save", "Big  one", *flags, "--hires", 1.5)["presets"]
    wanted = {"model": "practice", "steps": 3, "negative": "red", "clip_skip": 2, "hires": 1.5}
    assert (saved["name"], saved["settings"]) == ("Big one", wanted)
    assert "already" in str(desk.refused("presets", "save", "big ONE", "--steps", 4))
    assert "steps" in str(desk.refused("presets", "save", "none", "--steps", 0))
    desk.ok("presets", "rename", "big one", "Large")
    assert "Did you mean Large?" in str(desk.refused("generate", "x", "--preset", "larg"))

    (image,) = desk.ok("generate", "x", "--preset", "large", "--clip-skip", 1)["images"]
    recipe = record_of(image["path"])["recipe"]
    assert (recipe["steps"], recipe["negative"], recipe.get("clip_skip", 1)) == (3, "red", 1)
    with Image.open(image["path"]) as picture:
        assert picture.size == (96, 96)
    (image,) = desk.ok("generate", "x", "--preset", "large", "--hires", 0)["images"]
    recipe = record_of(image["path"])["recipe"]
    assert ("hires" in recipe, recipe["clip_skip"]) == (False, 2)

    desk.ok("presets", "remove", "large")
    assert desk.ok("presets", "list")["presets"] == []


def test_a_wildcard_is_replaced_only_by_force(desk):
    path = Path(desk.ok("wildcards", "save", "hue", "red", "blue")["path"])
    assert "already" in str(desk.refused("wildcards", "save", "Hue", "green"))
    assert path.read_text() == "red\nblue\n"
    saved = desk.ok("wildcards", "save", "hue", "green", "#f00", "--force")
    assert "is a comment" in saved["warnings"][0]
    assert desk.ok("wildcards", "show", "hue")["lines"] == ["green"]


def test_a_grid_of_hires_scales_gets_its_sheet(warm_desk):
    answer = warm_desk.ok("generate", "x", "--model", "practice", "--steps", 2, "-x", "hires=0,1.5")
    assert [Image.open(each["path"]).width for each in answer["images"]] == [64, 96]
    assert answer["sheet"]
