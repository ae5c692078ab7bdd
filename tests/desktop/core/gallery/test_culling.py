from pathlib import Path

import pytest

from longbrush.core.library.pictures.index import LabelKind
from longbrush_agent.contract.errors import LongbrushError
from tests.support.gallery import drawn, foreign


def test_undo_gives_each_picture_its_own_stars_back(gallery, library):
    ids = [picture.id for picture in drawn(library, 3)]

    def stars():
        return [entry.rating for entry in gallery.catalogue.entries(ids)]

    gallery.marks.rate(ids[:1], 2)
    gallery.marks.rate(ids[1:2], 5)
    redo = gallery.marks.rate(ids, 5).undo()
    assert stars() == [2, 5, 0]
    redo.undo()
    assert stars() == [5, 5, 5]


def test_a_drawn_picture_is_found_by_its_recipe(library, found):
    drawn(library, 2, width=96, seed=7)
    (entry,) = found("blue square model:practice seed:8 date:today is:drawn").values()
    assert (entry.facts.width, entry.facts.height) == (96, 64)


def test_boards_overlap_and_a_deleted_one_comes_back_whole(gallery, library):
    ids, marks = [picture.id for picture in drawn(library, 3)], gallery.marks
    marks.attach(LabelKind.BOARD, "Café", ids[:2])
    marks.attach(LabelKind.BOARD, " CAFÉ ", ids[1:]).undo()
    marks.create(LabelKind.BOARD, "Prints", ids)
    change = marks.delete_label(LabelKind.BOARD, "café")
    assert gallery.catalogue.labels(LabelKind.BOARD) == {"Prints": 3}
    change.undo()
    assert gallery.catalogue.labels(LabelKind.BOARD) == {"Café": 2, "Prints": 3}
    for name, told in (("prints", "already"), (" ", "cannot have"), ("x" * 101, "cannot have")):
        with pytest.raises(LongbrushError, match=told):
            marks.rename(LabelKind.BOARD, "Café", name)


def test_a_drawn_picture_goes_to_the_trash_and_returns_with_its_marks(gallery, library, found):
    (picture,) = drawn(library)
    data, revision = picture.path.read_bytes(), library.images.revision()
    gallery.marks.rate([picture.id], 3)
    change = gallery.trash.delete([picture.id])
    (trashed,) = found("is:trash").values()
    assert (picture.path.exists(), trashed.path.read_bytes()) == (False, data)
    assert (found(), library.images.newest(9)) == ({}, [])
    assert library.images.revision() != revision
    change.undo()
    assert (picture.path.read_bytes(), found()[picture.path.stem].rating) == (data, 3)


def test_a_deleted_picture_is_never_drawn_again(desk, gallery, library):
    first, second = drawn(library, 2)
    gallery.trash.delete([first.id])
    assert gallery.trash.empty().ids == [first.id]
    library.images.add(library.jobs.find(first.job), 0, "image/png", b"sent twice")
    assert library.images.spans(first.job) == [(0, 2)]
    assert [*desk.home.pictures.rglob("*.png")] == [second.path]


def test_an_imported_picture_only_leaves_the_index(gallery, found, folder):
    data = (path := foreign(folder / "a.png", "fox")).read_bytes()
    gallery.importer.add(folder)
    gallery.trash.delete([found()["a"].id])
    assert gallery.importer.add(folder).left_out == 1
    gallery.trash.empty()
    assert gallery.importer.add(folder).left_out == 1
    assert (path.read_bytes(), found(), found("is:trash")) == (data, {}, {})
    gallery.importer.add(folder, again=True)
    assert [*found("fox")] == ["a"]


def test_restoring_overwrites_nothing(gallery, library):
    (picture,) = drawn(library)
    data, change = picture.path.read_bytes(), gallery.trash.delete([picture.id])
    picture.path.write_bytes(b"the user's own")
    change.undo()
    assert picture.path.read_bytes() == b"the user's own"
    assert library.images.get(picture.id).path.read_bytes() == data


def test_a_file_that_is_held_open_stays_in_the_trash(gallery, library, monkeypatch):
    def refuse(path, target):
        raise PermissionError(13, "It is in use", str(path))

    (picture,) = drawn(library)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", refuse)
        gallery.trash.delete([picture.id])
        ids, (warning,) = gallery.trash.empty()
    assert (ids, "It is in use" in warning, picture.path.exists()) == ([], True, True)
    assert gallery.trash.empty().ids == [picture.id]
    assert not picture.path.exists()
