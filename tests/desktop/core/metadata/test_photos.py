"""A phone's HEIC, and every other format, wherever a picture is read."""

import io
import subprocess
import sys

import pytest
from PIL import Image

from longbrush.core.library.gallery.thumbnails import read_pixels
from longbrush.core.library.metadata.formats import FORMATS
from longbrush.core.library.metadata.profiles import nclx_profile
from longbrush.core.library.metadata.read import read_picture
from longbrush.core.library.models.covers import Covers
from longbrush.core.library.pictures.export import export_picture
from longbrush.core.library.pictures.inputs import Inputs, open_flat
from longbrush.core.recipes.finishing import FinishMode, FinishOptions, finishing_request
from tests.support.metadata import IN_SRGB, INFOTEXT, P3, encoded, heic, photo, xmp

FIRST_CORNER_GOES_TO = {1: (8, 8), 2: (88, 8), 3: (88, 56), 6: (56, 8), 8: (8, 88)}


def every_reading(path, folder):
    width, height, data = read_pixels(path, 640)
    return [
        open_flat(path)[0],
        Image.frombytes("RGBA", (width, height), data),
        Image.open(io.BytesIO((folder / Covers(folder).store(path)).read_bytes())),
        Image.open(io.BytesIO(export_picture(path, folder, "png", False).read_bytes())),
    ]


def colour(picture, place):
    return pytest.approx(picture.convert("RGB").getpixel(place), abs=4)


@pytest.mark.parametrize("orientation", FIRST_CORNER_GOES_TO)
@pytest.mark.parametrize("kind", ["heif", "jpeg", "avif", "webp", "tiff", "png"])
def test_a_photo_is_turned_once_and_converted_to_srgb(saved, tmp_path, kind, orientation):
    path = saved(photo(kind, orientation, icc_profile=nclx_profile(P3)))
    size, facts = (64, 96) if orientation > 4 else (96, 64), read_picture(path, pixels=True)
    assert ((facts.width, facts.height), facts.warnings) == (size, ())
    for picture in every_reading(path, tmp_path):
        assert picture.size == size
        assert colour(picture, FIRST_CORNER_GOES_TO[orientation]) == IN_SRGB


@pytest.mark.parametrize("bits", [8, 10])
def test_a_colour_space_that_is_named_by_number(saved, tmp_path, bits):
    path = saved(photo("heif", bits=bits, **P3))
    for picture in every_reading(path, tmp_path):
        assert colour(picture, (56, 8)) == IN_SRGB


@pytest.mark.parametrize("curve", [16, 18], ids=["PQ", "HLG"])
def test_an_hdr_photos_middle_grey_stays_middle_grey(saved, curve):
    """ITU-R BT.2408 puts an 18% card at 38% of the signal in both."""
    card = Image.new("RGB", (64, 64), (97, 97, 97))
    path = saved(heic(card, bits=10, color_primaries=9, transfer_characteristics=curve))
    assert colour(open_flat(path)[0], (8, 8)) == (101, 101, 101)  # 26 of 203 nits


@pytest.mark.parametrize("bits", [8, 10])
def test_a_heic_mask_and_its_transparency(saved, tmp_path, bits):
    mask = Image.new("L", (64, 64))
    mask.paste(255, (0, 0, 32, 32))
    inputs = Inputs(tmp_path)
    inputs.mask(saved(heic(mask.convert("RGB"), bits)), mask.size)
    with Image.open(next(tmp_path.glob("*.png"))) as read:
        assert (read.getpixel((8, 8)), read.getpixel((56, 56))) == (255, 0)
    clear = saved(heic(Image.merge("RGBA", [mask] * 4), bits))
    assert read_pixels(clear, 64).data[-1] == 0


def test_an_export_of_a_heic_keeps_or_strips_its_xmp(saved, tmp_path):
    path = saved(heic(xmp=xmp(dc_description=INFOTEXT)))
    assert read_picture(export_picture(path, tmp_path, "jpeg", True)).seed == 42
    for kind in ("png", "jpeg", "webp"):
        assert b"kite" not in export_picture(path, tmp_path, kind, False).read_bytes()


def test_every_format_is_imported_inspected_and_finished(desk, tmp_path):
    (folder := tmp_path / "phone").mkdir()
    for kind, each in FORMATS.items():
        data = heic() if kind == "heif" else encoded(kind)
        (folder / f"IMG_1{each.suffixes[0].upper()}").write_bytes(data)
    assert len(desk.ok("gallery", "import", folder)["images"]) == len(FORMATS)
    path = folder / "IMG_1.HEIC"
    assert desk.ok("inspect", path)["width"] == 48
    request = finishing_request(
        desk.studio.library, FinishOptions(FinishMode.REDRAW, path, "a kite")
    )
    assert request.start.picture == path
    path.write_bytes(heic()[:-9])
    assert "cut short" in desk.refused("inspect", path)


def test_the_heic_decoder_is_imported_only_for_a_heic(saved):
    code = (
        "import sys, pathlib, longbrush.app;"
        "from longbrush.core.library.pictures.inputs import open_flat;"
        "open_flat(pathlib.Path(sys.argv[1])); print('pillow_heif' in sys.modules)"
    )
    answer = subprocess.check_output([sys.executable, "-c", code, saved(encoded("webp"))])
    assert answer.strip() == b"False"
