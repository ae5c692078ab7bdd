"""Exports with a size and a name, and what an import makes of them."""

import shutil

import pytest
from PIL import Image

from longbrush.core.library.gallery.export_log import EXPORT_FOLDER
from longbrush.core.library.gallery.exports import ExportOptions, export_pictures
from longbrush.core.library.metadata.read import read_picture
from longbrush.core.library.pictures.export import export_picture
from longbrush.core.library.pictures.export_naming import parse_export_size
from longbrush_agent.contract.errors import LongbrushError
from tests.support.gallery import drawn, foreign


def export(gallery, folder, kind="png", **options):
    ids, options = gallery.catalogue.search("").ids, ExportOptions(folder, kind, True, **options)
    return [copy for _, copy in export_pictures(gallery.catalogue, ids, options).files]


@pytest.mark.parametrize("place", [EXPORT_FOLDER, "for sale"])
def test_exports_do_not_come_back(gallery, library, found, folder, place):
    (own,) = drawn(library)
    (copy,) = export(gallery, folder / place)
    report = gallery.importer.add(folder)
    assert (report.added, report.exports) == (0, 1)
    assert "1 exported from here and left out" in str(report)
    copy.rename(folder / "moved.png")
    foreign(folder / "new.png", "owl")
    gallery.importer.rescan()
    assert {*found()} == {own.path.stem, "new"}
    assert gallery.importer.add(folder, again=True).added == 1


def test_an_edited_export_is_new_and_so_is_a_chosen_folder_of_exports(gallery, library, folder):
    drawn(library)
    (copy,) = export(gallery, folder / "a")
    Image.new("RGB", (8, 8)).save(copy)
    export_pictures(gallery.catalogue, [1], ExportOptions(folder / "b", "jpeg", True))
    assert [gallery.importer.add(folder / name).added for name in "ab"] == [1, 1]


def test_an_earlier_versions_exports_are_left_out(gallery, library, folder):
    (folder / EXPORT_FOLDER).mkdir(parents=True)
    shutil.copy(drawn(library)[0].path, folder / EXPORT_FOLDER)
    assert gallery.importer.add(folder).exports == 1


@pytest.mark.parametrize(
    ("size", "pixels"),
    [("", (48, 64)), ("32", (24, 32)), ("12 x 100", (12, 16)), ("500px", (48, 64)), ("1", (1, 1))],
)
def test_a_picture_is_shrunk_to_fit_and_keeps_its_settings(tmp_path, size, pixels):
    source = foreign(tmp_path / "a.png", "fox")
    copy = export_picture(source, tmp_path / "out", "png", True, parse_export_size(size))
    facts = read_picture(copy)
    assert (facts.width, facts.height, facts.prompt) == (*pixels, "fox")


def test_sixteen_bit_grey_is_shrunk_as_it_is(tmp_path):
    Image.new("I;16", (16, 16), 40_000).save(tmp_path / "depth.png")
    copy = export_picture(tmp_path / "depth.png", tmp_path / "out", "png", False, (8, 8))
    with Image.open(copy) as picture:
        assert (picture.size, picture.getpixel((4, 4))) == ((8, 8), 40_000)


@pytest.mark.parametrize(
    ("pattern", "prompt", "name"),
    [
        ("{date}_{model}_{seed}", "fox", "2025-03-14_dream_1"),
        ("{prompt}", "../a/b: (c:1.2) <lora:ink:1>", "_a_b_ (c_1.2)"),
        ("{prompt}", "con", "_con"),
        ("{prompt}", "...", "a"),
        ("{prompt}{prompt}", "桜" * 99, "桜" * 66),
    ],
)
def test_a_name_is_one_that_every_system_accepts(tmp_path, pattern, prompt, name):
    source = foreign(tmp_path / "a.png", prompt)
    copy = export_picture(source, tmp_path / "out", "png", True, name=pattern)
    assert copy == tmp_path / "out" / f"{name}.png"


def test_numbers_sort_in_order(gallery, library, folder):
    drawn(library, 10)
    assert [each.stem for each in export(gallery, folder, name="set {n}")[8:]] == [
        "set 09",
        "set 10",
    ]


@pytest.mark.parametrize("pattern", ["{nme}", "{name", "../{name}", "a:b", "{name.__class__}", " "])
def test_a_bad_pattern_writes_nothing(gallery, library, folder, pattern):
    drawn(library, 2)
    with pytest.raises(LongbrushError, match="name pattern"):
        export(gallery, folder, name=pattern)
    assert not folder.exists()


@pytest.mark.parametrize("text", ["0", "-5", "10x0", "big", "1.5", "9" * 30])
def test_a_bad_size_is_named(text):
    with pytest.raises(LongbrushError, match="not a size"):
        parse_export_size(text)
