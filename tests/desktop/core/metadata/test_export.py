import json

import pytest
from PIL import Image, ImageCms

from longbrush.core.library.metadata.read import read_picture
from longbrush.core.library.pictures.export import FORMATS, export_picture
from longbrush_agent.contract.errors import LongbrushError
from tests.support.metadata import (
    INFOTEXT,
    WORLDLY,
    commented,
    encoded,
    graph,
    hiding,
    own_png,
    png,
    text_chunk,
    xmp,
)
from tests.support.models import recipe
from tests.support.pictures import difference
from tests.support.shared import shared, shared_json

XMP = xmp(dc_description=INFOTEXT)
SECRETIVE = {
    "own": own_png(recipe(prompt="a red kite")),
    "graph": png(prompt=graph()),
    "EXIF": commented("jpeg", INFOTEXT, _010F="a red kite"),
    "comment": encoded("jpeg", comment=INFOTEXT, xmp=b"a red kite"),
    "XMP in PNG": png(text_chunk("XML:com.adobe.xmp", XMP.decode())),
    "XMP in WebP": encoded("webp", xmp=XMP),
    "XMP in AVIF": encoded("avif", xmp=XMP),
    "XMP in TIFF": encoded("tiff", tiffinfo={700: XMP}),
    "alpha": encoded("png", hiding(INFOTEXT)),
    "colours": encoded("png", hiding(INFOTEXT, "RGB")),
}


@pytest.fixture
def export(saved, tmp_path):
    return lambda data, kind, keep=True: export_picture(saved(data), tmp_path / "out", kind, keep)


def as_a1111_reads(path):
    with Image.open(path) as picture:
        if picture.format == "PNG":
            return picture.text["parameters"]
        comment = picture.getexif().get_ifd(0x8769)[0x9286]
    assert b"\x92\x86\0\7" in path.read_bytes()  # the one type that its reader takes for bytes
    return comment.removeprefix(b"UNICODE\0").decode("utf-16-be")


@pytest.mark.parametrize("second", FORMATS)
@pytest.mark.parametrize("first", FORMATS)
def test_a_recipe_in_any_script_survives_any_formats(export, first, second):
    drawn = recipe(prompt=WORLDLY, negative="ß\n一", seed=2**53 + 1)
    path = export(export(own_png(drawn), first).read_bytes(), second)
    assert read_picture(path, pixels=True).recipe == drawn
    assert as_a1111_reads(path).startswith(f"{WORLDLY}\nNegative prompt: ß\n一\nSteps: 15, ")
    with Image.open(path) as picture:
        assert (picture.format.lower(), picture.size) == (second, (48, 32))


@pytest.mark.parametrize("kind", FORMATS)
def test_every_tools_settings_come_out_as_a1111s_text(tmp_path, kind):
    for name, expected in shared_json("images/expected.json")["images"].items():
        if expected["tool"] and expected["pixel_size"][0] <= 512:
            path = export_picture(shared(f"images/{name}"), tmp_path, kind, True)
            facts = read_picture(path)
            assert as_a1111_reads(path).startswith(expected["prompt"])
            for key in ("seed", "steps", "cfg", "sampler", "model", "tool"):
                assert getattr(facts, key) == expected[key], name


def test_a_png_keeps_comfyuis_workflow(export):
    with Image.open(export(png(prompt=graph(), workflow={"nodes": []}), "png")) as picture:
        assert json.loads(picture.info["prompt"]) == graph()
        assert json.loads(picture.info["workflow"]) == {"nodes": []}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("place", SECRETIVE)
def test_without_metadata_nothing_is_left_even_in_the_pixels(export, saved, place, kind):
    path = export(SECRETIVE[place], kind, keep=False)
    facts = read_picture(path, pixels=True)
    assert (facts.tool, facts.warnings) == (None, ())
    assert b"kite" not in path.read_bytes().replace(b"\0", b"")
    assert difference(path, saved(SECRETIVE[place])) < 2


def test_nothing_is_overwritten_or_needlessly_encoded_again(saved):
    source = saved(SECRETIVE["EXIF"], "kite.jpg")
    copies = [export_picture(source, source.parent, "JPG", True) for _ in range(2)]
    assert [path.name for path in copies] == ["kite-2.jpg", "kite-3.jpg"]
    assert {path.read_bytes() for path in (source, *copies)} == {SECRETIVE["EXIF"]}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "I;16", "CMYK"])
def test_any_kind_of_pixels(export, mode, kind):
    grey = Image.new("L", (16, 16), 255 if mode == "1" else 102)
    picture = Image.new(mode, grey.size, 102 * 257) if mode == "I;16" else grey.convert(mode)
    path = export(encoded("jpeg" if mode == "CMYK" else "png", picture), kind, keep=False)
    with Image.open(path) as result:
        assert result.getpixel((0, 0)) == 102 * 257 or difference(path, grey.convert("RGB")) < 2


def test_transparency_is_kept_or_laid_over_white(export):
    clear = encoded("png", Image.new("RGBA", (16, 16)))
    with Image.open(export(clear, "jpeg")) as flat, Image.open(export(clear, "webp")) as kept:
        assert (flat.getpixel((0, 0)), kept.getpixel((0, 0))[3]) == ((255, 255, 255), 0)


def test_a_photograph_stays_upright_and_keeps_its_print_size(export):
    exif = Image.Exif()
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    photograph = encoded("jpeg", exif=exif, dpi=(300, 300), icc_profile=profile)
    with Image.open(export(photograph, "png", keep=False)) as picture:
        assert (picture.size, round(picture.info["dpi"][0])) == ((32, 48), 300)
        assert not picture.getexif()


@pytest.mark.parametrize(
    ("data", "kind", "said"),
    [
        (png(), "tiff", "Choose PNG, JPEG or WebP"),
        (png()[:-20], "png", "cut short"),
        (encoded("gif")[:-1] + b"!\xf9\1\0\0;", "png", "it is damaged"),
        (png(prompt='{"1": {'), "jpeg", "would lose its metadata"),
        (png(parameters="x" * 40_000 + INFOTEXT), "jpeg", "64 kB"),
        (png(picture=Image.new("L", (17000, 1))), "webp", "over 16,383 pixels"),
        (encoded("webp", save_all=True, append_images=[Image.new("RGB", (48, 32))]), "png", "anim"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_leaves_no_file(export, tmp_path, data, kind, said):
    with pytest.raises(LongbrushError, match=said):
        export(data, kind)
    assert not list(tmp_path.rglob("*.*"))


def test_a_folder_that_cannot_be_written(export, tmp_path):
    (tmp_path / "out").write_text("in the way")
    with pytest.raises(LongbrushError, match="cannot be written"):
        export(png(), "png")
