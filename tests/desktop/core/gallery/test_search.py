import contextlib
import json
import os
import sqlite3
from typing import get_args

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from longbrush.core.library.db.schema import MIGRATIONS
from longbrush.core.library.gallery.query import term
from longbrush.core.library.gallery.settings import compare, derivation, describe_lora, marked_words
from longbrush.core.library.pictures.index import Flag, LabelKind, PictureSortOrder
from longbrush_agent.contract.files import hash_file
from longbrush_agent.contract.picture import LoraEffect
from longbrush_agent.contract.recipe import HiresPass, SourceImage, Variation
from tests.support.gallery import drawn, drawn_in_bulk, foreign
from tests.support.models import recipe


@pytest.fixture(autouse=True)
def _pictures(gallery, found, folder):
    foreign(folder / "a.png", "red fox, (snow:1.2) <lora:Ink_v2:0.6>", 1, "Pony V6", 30)
    foreign(folder / "b.png", "a fox in a red cathedral", 2**64 - 1, made="2025-03-31 23:59")
    foreign(folder / "c.png", "cat, café, 桜の木 🌸, :3", 12, made="2025-04-01 00:00")
    foreign(folder / "sub" / "d.png", 'AND OR "NEAR" 100% it\'s', 120, made="2024-12-31 10:00")
    gallery.importer.add(folder)
    ids = {name: [entry.id] for name, entry in found().items()}
    gallery.marks.rate(ids["a"], 5)
    gallery.marks.rate(ids["b"], 3)
    gallery.marks.flag(ids["a"], Flag.PICK)
    gallery.marks.flag(ids["c"], Flag.REJECT)
    gallery.marks.attach(LabelKind.TAG, "To Print", ids["b"])
    gallery.marks.attach(LabelKind.BOARD, 'The "best"', ids["d"])


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("", "abcd"),
        ("RED fox", "ab"),
        ('"red fox"', "a"),
        ("“red fox”", "a"),
        ('"red fo', ""),
        ("fox -snow", "b"),
        ("cat", "c"),
        ("cath", "b"),
        ("cat*", "bc"),
        ("cafe", "c"),
        ("桜", "c"),
        ("の木", "c"),
        ("🌸", "c"),
        ("(snow:1.2)", "a"),
        ("blurry", ""),
        ("AND NEAR", "d"),
        ("it's 100%", "d"),
        ("'; DROP TABLE images; --", ""),
        ("print", "b"),
        ("model:pony", "a"),
        ('Model:"pony v6"', "a"),
        ("model: dream -fox", "cd"),
        ("model:%", ""),
        ("lora:ink", "a"),
        ("-lora:ink_v2", "bcd"),
        ("seed:12", "c"),
        ("seed:18446744073709551615", "b"),
        ("-seed:12", "abd"),
        ("rating:3", "b"),
        ("rating:3+", "ab"),
        ("rating:>=4", "a"),
        ("rating:<3", "cd"),
        ("rating:4..1", "b"),
        ("is:pick", "a"),
        ("-is:reject", "abd"),
        ('tag:"to print"', "b"),
        (term("board", 'The "best"'), "d"),
        ("date:2025-03", "ab"),
        ("date:2025-03-31", "b"),
        ("date:2024", "d"),
        ("date:2025/4/1", "c"),
        ("date:2024-12..2025-03-14", "ad"),
        ("after:2025-04-01", "c"),
        ("before:2025", "d"),
        ("date:today", ""),
        ("rating:", "abcd"),
        ("folder:sub", "d"),
        ("folder:SUB/", "d"),
        ('folder:"old pictures\\sub"', "d"),
        ("folder:su", ""),
        ("folder:s?b", ""),
        ("-folder:sub", "abc"),
        ("b.png", "b"),
        ("B.PN", "b"),
        ("b.jpg", ""),
        ("fox -a.png", "b"),
        ("*.png", "abcd"),
    ],
)
def test_a_query_finds(found, query, names):
    assert "".join(sorted(found(query))) == names


@pytest.mark.parametrize("query", ["rating:9", "seed:abc", "date:2025-13", "date:1/2/2025", "is:x"])
def test_a_value_that_cannot_be_read_is_named(gallery, query):
    (warning,) = gallery.catalogue.search(query).warnings
    assert query in warning
    assert " takes " in warning


KEYS = ["model:", "seed:", "rating:", "date:", "folder:", "family:", "tag:", "job:", "is:", "~"]
PIECES = st.sampled_from([*KEYS, *"\"'*-()\\\0\ud800 ", "..", "9" * 30, "0001", "9999", "NOT"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=400)
@given(st.lists(PIECES | st.text(max_size=4)).map("".join))
def test_any_typed_text_is_safe(gallery, text):
    assert set(gallery.catalogue.search(text).ids) <= {1, 2, 3, 4}


def test_a_whole_pasted_essay_is_safe(gallery):
    assert gallery.catalogue.search("fox " * 5000).warnings


def test_orders_and_folders(gallery, found, folder):
    def names(order):
        ids = gallery.catalogue.search(order=order).ids
        return "".join(entry.path.stem for entry in gallery.catalogue.entries(ids))

    assert [names(order) for order in PictureSortOrder] == ["cbad", "dabc", "abcd"]
    assert [*found(term("folder", f"{folder / 'sub'}{os.sep}"))] == ["d"]


def test_a_file_is_found_by_its_whole_name(gallery, library, found, folder):
    foreign(folder / "Été [1]" / "comfy_flux.png", "owl")
    gallery.importer.add(folder)
    for query in ("comfy_flux.png", "flux.png", "comfy_flux", 'folder:"éTÉ [1]"'):
        assert [*found(query)] == ["comfy_flux"]
    assert not found("lux.png")
    (own,) = drawn(library)
    assert [*found(own.path.name)] == [own.path.stem]


def test_subfolders_are_counted_and_follow_a_move(gallery, folder):
    foreign(folder / "sub" / "in" / "most" / "e.png", "owl")
    gallery.importer.add(folder)
    sub, inner = folder / "sub", folder / "sub" / "in"
    tree = {folder: {sub: 2}, sub: {inner: 1}, inner: {inner / "most": 1}}
    assert gallery.catalogue.overview().subfolders == tree
    (inner / "most").rename(folder / "most")
    gallery.importer.rescan()
    assert gallery.catalogue.overview().subfolders == {folder: {folder / "most": 1, sub: 1}}


def test_subfolders_are_counted_again_only_when_their_pictures_change(
    gallery, library, folder, found, tmp_path
):
    counted = gallery.catalogue.overview().subfolders[folder]
    foreign(tmp_path / "other" / "new" / "e.png", "owl")
    gallery.importer.add(tmp_path / "other")
    drawn(library)
    gallery.marks.rate([found()["d"].id], 2)
    assert gallery.catalogue.overview().subfolders[folder] is counted
    gallery.trash.delete([found()["d"].id])  # and another arrives, so the count is the same
    foreign(folder / "later" / "f.png", "hare")
    gallery.importer.add(folder)
    assert gallery.catalogue.overview().subfolders[folder] == {folder / "later": 1}


def test_bulk_output_is_found_but_is_not_history(gallery, library):
    own, bulk = drawn(library), drawn_in_bulk(library, 3)
    assert (library.images.history(2), library.images.newest(2)) == (own, bulk[:0:-1])
    assert gallery.catalogue.search("is:bulk").ids == [each.id for each in reversed(bulk)]
    assert gallery.catalogue.search("is:drawn -is:bulk").ids == [own[0].id]
    assert gallery.catalogue.search("is:sample").ids == []


def test_an_older_librarys_bulk_output_and_samples_leave_its_history():
    with contextlib.closing(sqlite3.connect(":memory:")) as old:
        old.executescript(";".join(each for step in MIGRATIONS[:3] for each in step))
        for kind in ("seeds", "bulk", "train"):
            body = json.dumps({"plan": {"kind": kind}})
            columns = "jobs (id, host, created_at, body, total, state, warnings)"
            old.execute(f"INSERT INTO {columns} VALUES (?, '', '', ?, 1, '', '')", [kind, body])
            columns = "images (job, path, size, modified_ns, fingerprint, made_s)"
            old.execute(f"INSERT INTO {columns} VALUES (?, ?, 0, 0, 0, 0)", [kind, kind])
        old.executescript(";".join(MIGRATIONS[3]))
        kinds = old.execute("SELECT job_kind FROM images ORDER BY id").fetchall()
    assert kinds == [(None,), ("bulk",), ("train",)]


def test_a_picture_is_described_in_plain_words():
    inpaint = recipe(source=SourceImage("inpaint", "0" * 64, 0.5))
    varied = replace(inpaint, variations=(Variation(1, 0.1),))
    hires = recipe(hires=HiresPass(128, 128, 0.5, 4))
    assert [*map(derivation, (recipe(), inpaint, varied, hires))] == [
        "",
        "Inpaint",
        "Variation",
        "Hires",
    ]
    modes = get_args(SourceImage.__annotations__["mode"])
    assert len({derivation(recipe(source=SourceImage(m, "", 1))) for m in modes}) == len(modes) > 4
    assert describe_lora(LoraEffect("inky", 1, 7, 7)) == "LoRA inky at 1"
    assert "only 2 of its 7 layers" in describe_lora(LoraEffect("inky", 0.5, 2, 7))


def test_a_family_is_followed_up_and_down(gallery, library, found, folder):
    library.images.note_hash(folder / "a.png", origin := hash_file(folder / "a.png"))
    child, sibling = drawn(library, 2, parent=origin)
    (grandchild,) = drawn(library, parent=hash_file(child.path))
    (entry,) = gallery.catalogue.entries([child.id])
    assert gallery.catalogue.lineage(entry) == (found()["a"].id, [grandchild.id])
    kin = {found()["a"].id, child.id, sibling.id, grandchild.id}
    assert set(gallery.catalogue.search(f"family:{grandchild.id}").ids) == kin


def test_a_comparison_names_what_differs(found):
    a, b = found()["a"].facts, found()["b"].facts
    different, same = compare([a, b])
    assert [*different] == ["Model", "LoRAs", "Seed", "Steps", "Prompt"]
    assert different["LoRAs"] == ["Ink_v2 0.6", ""]
    assert {"CFG", "Negative"} <= set(same)
    marked = marked_words("a red fox, (snow:1.2)", ["a grey fox, (snow:1.3)"])
    assert [word for word, is_apart in marked if is_apart] == ["red", "1.2"]
