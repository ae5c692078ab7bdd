"""Starting from a picture: variations, image-to-image, inpainting, hires and tiles."""

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from longbrush.core.home import PRACTICE_FOLDER
from longbrush.core.library.models.known import KnownModel
from longbrush.core.recipes.request import InitImage
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import GenerationPreset
from longbrush_agent.contract.recipe import SourceImage, Variation
from longbrush_agent.worker.engine.canvas import open_canvas
from tests.support.engine import Artist, pipeline
from tests.support.models import recipe
from tests.support.pictures import describe, difference, pixels_of
from tests.support.tiny import BUILDERS, save_tiny


@pytest.fixture
def blue(artist, tmp_path):
    artist.draw().save(tmp_path / "blue.png")
    return tmp_path / "blue.png"


def mask_file(path, size, box):
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).rectangle(box, 255)
    mask.save(path)
    return path


def test_a_variation_moves_from_one_seeds_picture_to_the_others(artist):
    def varied(strength):
        return artist.draw(1, variations=(Variation(2, strength),))

    first, second = artist.draw(1), artist.draw(2)
    assert (difference(varied(0), first), difference(varied(1), second)) == pytest.approx(
        (0, 0), abs=0.02
    )
    assert 0 < difference(varied(0.1), first) < difference(varied(0.6), first)
    batch = list(artist.drawings(range(1, 3), variations=(Variation(1, 0.3),)))
    assert difference(batch[1].picture, varied(0.3)) < 0.05


def test_strength_sets_how_much_is_redrawn(artist, blue):
    def redrawn(strength):
        return artist.draw(
            5, prompt="red square on white", start=InitImage(blue, strength=strength)
        )

    assert difference(redrawn(0), blue) == 0
    assert describe(redrawn(0.05)) == "blue square on white"
    assert describe(redrawn(0.75)) == "red square on white"


def test_image_to_image_matches_stock(artist, blue):
    ours = artist.draw(5, prompt="red circle", start=InitImage(blue, strength=0.5), steps=10)
    pipe = diffusers.StableDiffusionImg2ImgPipeline(**pipeline(PRACTICE_FOLDER).components)
    with torch.no_grad():
        pixels = pipe.image_processor.preprocess(Image.open(blue))
        latents = pipe.vae.encode(pixels).latent_dist.mode() * pipe.vae.config.scaling_factor
    # A1111 runs one step more than diffusers does at the same strength.
    options = {"strength": 0.6, "num_inference_steps": 10, "guidance_scale": 3}
    theirs = pipe("red circle", latents, generator=torch.Generator().manual_seed(5), **options)
    assert difference(ours, theirs.images[0]) < 0.05


def test_inpainting_draws_a_small_area_at_full_size_and_touches_nothing_else(artist, tmp_path):
    paper = np.random.default_rng(0).integers(232, 248, (301, 403, 3), dtype=np.uint8)
    paper[103:157, 203:257] = (40, 80, 220)
    Image.fromarray(paper).save(tmp_path / "paper.png")
    mask = mask_file(tmp_path / "mask.png", (403, 301), (200, 100, 259, 159))
    start = InitImage(tmp_path / "paper.png", strength=1, mask=mask, feather_px=6)
    artist.draw(steps=1)
    sizes = set()
    entrance = artist.model.network.conv_in
    entrance.register_forward_pre_hook(lambda _, inputs: sizes.add(inputs[0].shape[2:]))
    picture = artist.draw(prompt="red circle on white", size=None, start=start)
    changed = (pixels_of(picture) != paper).any(-1)
    rows, columns = changed.nonzero()
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (194, 94, 265, 165)
    assert describe(picture.crop((200, 100, 260, 160))).startswith("red")
    assert sizes == {(8, 8)}


@pytest.mark.parametrize("family", BUILDERS)
def test_every_family_inpaints(tiny, blue, tmp_path, monkeypatch, family):
    start = InitImage(
        blue, mask=mask_file(tmp_path / "mask.png", (64, 64), (0, 0, 20, 63)), feather_px=0
    )
    monkeypatch.setattr(KnownModel, "preset", GenerationPreset(64, 2, 3))
    artist = Artist(tiny(family), steps=2)
    picture = pixels_of(artist.draw(start=start))
    assert difference(picture[:, 21:], pixels_of(blue)[:, 21:]) == 0 < difference(picture, blue)


def test_an_inpainting_network_is_given_the_mask_and_its_surroundings(blue, tmp_path):
    artist, seen = Artist(save_tiny("sd15", tmp_path / "holes", in_channels=9), steps=2), []
    artist.draw()
    entrance = artist.model.network.conv_in
    entrance.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, 4]))
    artist.draw(
        start=InitImage(
            blue, mask=mask_file(tmp_path / "m.png", (64, 64), (0, 0, 31, 63)), feather_px=0
        )
    )
    assert seen[0].tolist() == [[1] * 4 + [0] * 4] * 8


def test_a_hires_pass_keeps_the_picture_and_runs_all_its_steps(artist, blue):
    start = InitImage(blue, "hires", 0.2, scale=1.5, first_steps=15)
    picture = artist.draw(size=None, start=start, steps=6, prompt="[red:blue:0.9] square on white")
    assert (picture.size, artist.moments[-2].steps) == ((96, 96), 6)
    assert describe(picture).startswith("blue")


def test_tiles_cover_any_size_and_keep_the_picture(artist, blue, tmp_path):
    Image.open(blue).crop((0, 0, 64, 50)).save(tmp_path / "wide.png")
    enlarged = Image.open(tmp_path / "wide.png").resize((198, 155), Image.Resampling.LANCZOS)

    def upscaled(strength):
        return artist.draw(
            size=None, start=InitImage(tmp_path / "wide.png", "tiles", strength, scale=3.1)
        )

    assert difference(upscaled(0), enlarged) == 0
    picture = upscaled(0.1)
    assert (picture.size, artist.moments[-2].step) == ((198, 155), artist.moments[-2].steps)
    assert 0 < difference(picture, enlarged) < 6
    assert difference(upscaled(0.8).reduce(18), enlarged.reduce(18)) < 4  # its layout and tone stay


def test_tiles_that_drift_in_tone_leave_no_seam_and_their_detail_reaches_every_row():
    source = SourceImage("tiles", "0" * 64, 0.3, part_side=64)
    wanted = recipe(width=150, height=200, source=source)
    sheet = open_canvas(wanted, lambda _: Image.new("RGB", (75, 100), (100,) * 3))
    stripes = np.zeros((64, 64, 3), np.uint8)
    stripes[:, ::2] = 20
    for number, patch in enumerate(sheet.patches):
        sheet.paste(patch, Image.fromarray(stripes + 60 + 8 * number))
    picture = pixels_of(sheet.picture)
    assert np.abs(picture.reshape(200, 15, 10, 3).mean(2) - 100).max() < 3
    assert picture.std(1).min() > 7


def test_odd_inputs_are_put_right_or_named(artist, blue, tmp_path):
    def start(path, **options):
        return artist.draw(size=None, start=InitImage(path, strength=0, **options))

    turned, exif = Image.new("RGB", (96, 64), "red"), Image.Exif()
    exif[274] = 6
    turned.save(tmp_path / "turned.jpg", exif=exif)
    assert start(tmp_path / "turned.jpg").size == (64, 96)
    Image.new("RGBA", (67, 64)).save(tmp_path / "clear.png")
    assert (pixels_of(start(tmp_path / "clear.png")).min(), artist.warnings) == (
        255,
        ["The 67x64 picture is resized to 64x64."],
    )
    Image.new("I;16", (64, 64), 32896).save(tmp_path / "deep.png")
    assert pixels_of(start(tmp_path / "deep.png")).max() == 128
    (tmp_path / "text.png").write_text("no")
    for path, mask, told in (
        (tmp_path / "text.png", None, "not a picture"),
        (tmp_path / "absent.png", None, "No such file"),
        (blue, mask_file(tmp_path / "empty.png", (64, 64), (70, 70, 80, 80)), "mask is empty"),
        (blue, tmp_path / "turned.jpg", "The mask is 64x96 and the picture 64x64"),
    ):
        with pytest.raises(LongbrushError, match=told):
            start(path, mask=mask)


@pytest.mark.parametrize(
    ("ground", "paint"),
    [
        ((0, 0, 0, 254), (255, 255, 255, 255)),
        ((0, 0, 0, 0), (200, 0, 0, 255)),
        (None, (0, 0, 0, 0)),
    ],
)
def test_masks_as_editors_save_them(artist, blue, tmp_path, ground, paint):
    mask = Image.new("RGBA", (64, 64), ground) if ground else Image.open(blue).convert("RGBA")
    ImageDraw.Draw(mask).rectangle((8, 8, 23, 23), paint)
    mask.save(tmp_path / "mask.png")
    kept = artist.library.inputs.mask(tmp_path / "mask.png", (64, 64))
    assert Image.open(kept.files.main.local).getbbox() == (8, 8, 24, 24)
