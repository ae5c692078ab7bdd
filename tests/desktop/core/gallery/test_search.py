import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from longbrush.core.library.gallery.query import term
from longbrush.core.library.gallery.settings import compare, marked_words
from longbrush.core.library.pictures.index import Flag, LabelKind, PictureSortOrder
from longbrush_agent.contract.files import hash_file
from tests.support.gallery import drawn, foreign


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
