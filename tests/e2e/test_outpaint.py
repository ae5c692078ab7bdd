"""`longbrush outpaint`, and the masks that it and the canvas make."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, PngImagePlugin

from longbrush.core.recipes.outpainting import feathered_inward
from tests.support.pictures import PAPERS, difference, pixels_of, record_of


def test_any_picture_is_extended_and_keeps_its_own_pixels(warm_desk, tmp_path):
    noise = np.random.default_rng(0).integers(-9, 9, (50, 70, 3))
    Image.fromarray((noise + PAPERS["black"]).astype("uint8")).save(photo := tmp_path / "a.jpg")
    made = warm_desk.ok("outpaint", photo, "--left", 21, "--bottom", 9, "--seed", 4, "--feather", 3)
    wider = pixels_of(path := made["images"][0]["path"])
    assert wider.shape == (59, 91, 3)
    assert (wider[:47, 24:] == pixels_of(photo)[:47, 3:]).all()
    assert "no prompt of its own" in " ".join(made["warnings"])
    (again,) = warm_desk.ok("redraw", path)["images"]
    assert difference(again["path"], path) == 0
    assert record_of(again["path"])["recipe"] == record_of(path)["recipe"]

    assert "--left, --right" in warm_desk.refused("outpaint", photo)
    assert "top margin cannot be -8" in warm_desk.refused("outpaint", photo, "--top", -8)
    too_large = warm_desk.refused("outpaint", photo, "--top", 9000, "--left", 9000)
    assert "would be 9070x9050" in too_large


def test_the_new_area_continues_a_picture_with_its_own_prompt(warm_desk):
    (first,) = warm_desk.ok("generate", "red circle on black", "--seed", 1)["images"]
    (wider,) = warm_desk.ok("outpaint", first["path"], "--right", 16, "--seed", 1)["images"]
    assert record_of(wider["path"])["recipe"]["prompt"] == "red circle on black"
    assert np.abs(pixels_of(wider["path"])[:, 70:].mean((0, 1)) - PAPERS["black"]).max() < 20


def test_another_tools_picture_lends_both_its_prompts(warm_desk, tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add_text(
        "parameters", "red circle\nNegative prompt: blue\nSteps: 9, Seed: 1, CFG scale: 7"
    )
    Image.new("RGB", (40, 40)).save(theirs := tmp_path / "theirs.png", pnginfo=info)
    (wider,) = warm_desk.ok("outpaint", theirs, "--top", 8, "--steps", 2)["images"]
    recipe = record_of(wider["path"])["recipe"]
    assert (recipe["prompt"], recipe["negative"]) == ("red circle", "blue")


@pytest.mark.parametrize("feather", [1, 7, 40])
def test_feathering_stays_inside_the_mask_and_loses_no_thin_stroke(feather):
    mask = Image.new("L", (400, 300))
    ImageDraw.Draw(mask).rectangle((20, 20, 219, 219), 255)
    ImageDraw.Draw(mask).line((300, 20, 300, 280), 255, width=2)
    soft = np.asarray(feathered_inward(mask, feather)).astype(int)
    assert not soft[np.asarray(mask) == 0].any()
    assert (soft[20:280, 300] == 255).all()
    ramp = soft[120, 19 : 21 + feather]
    assert (np.diff(ramp) > 0).all()
    assert (ramp[-1], soft[20, 20]) == (255, 0)


@pytest.mark.parametrize("feather", [15, 28])
def test_feathering_leaves_no_hard_rim_on_round_ends_and_corners(feather):
    mask = Image.new("L", (400, 200))
    ImageDraw.Draw(mask).ellipse((20, 50, 105, 135), 255)
    ImageDraw.Draw(mask).polygon([(200, 100), (280, 20), (360, 100), (280, 180)], 255)
    soft = np.asarray(feathered_inward(mask, feather)).astype(int)
    assert soft[92, 62] == soft[100, 280] == 255
    assert max(np.abs(np.diff(soft, axis=axis)).max() for axis in (0, 1)) < 32
