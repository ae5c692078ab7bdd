import shutil
import threading

import pytest
from PIL import Image

from longbrush.core.library.gallery import importer
from longbrush.core.library.pictures.index import Flag, LabelKind
from longbrush_agent.contract.errors import LongbrushError
from tests.support.gallery import drawn, foreign, png_bytes


@pytest.fixture
def marked(gallery, found, folder):
    """Of three imported pictures, the one that the user cares about."""
    for seed, name in enumerate("abc"):
        foreign(folder / f"{name}.png", f"picture {name}{name}", seed)
    gallery.importer.add(folder)
    ids = [found()["a"].id]
    gallery.marks.rate(ids, 4)
    gallery.marks.flag(ids, Flag.PICK)
    gallery.marks.attach(LabelKind.BOARD, "Keep", ids)
    return found()["a"]


def marks(entry):
    return entry.id, entry.rating, entry.flag, entry.boards


def test_files_are_left_alone_and_bad_ones_are_named(gallery, found, folder):
    good = foreign(folder / "deep" / "er" / "Good.PNG", "a fox").read_bytes()
    (folder / "plain.png").write_bytes(png_bytes())
    Image.new("RGB", (8, 8)).save(folder / "really a jpeg.png", "JPEG")
    bad = {"cut.png": good[:-30], "empty.jpg": b"", "page.webp": b"<html>"}
    for name, data in (bad | {"notes.txt": b"x", "._Good.png": b"x"}).items():
        (folder / name).write_bytes(data)
    (folder / "loop").symlink_to(folder)

    def files():
        return {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in folder.rglob("*.*")}

    before, report = files(), gallery.importer.add(folder)
    assert (report.added, report.skipped, files()) == (3, 3, before)
    assert all(name in told for name, told in zip(bad, sorted(report.warnings), strict=True))
    assert sorted(found()) == ["Good", "plain", "really a jpeg"]
    assert [*found("jpeg")] == ["really a jpeg"]


def test_a_rescan_reads_only_what_has_changed(gallery, found, folder, marked, monkeypatch):
    read, real = [], importer.read_picture
    monkeypatch.setattr(importer, "read_picture", lambda path: read.append(path.stem) or real(path))
    foreign(folder / "a.png", "retouched", 0, made="2025-05-01 10:00")
    foreign(folder / "d.png", "new")
    (folder / "b.png").touch()
    (folder / "c.png").unlink()
    (report,) = gallery.importer.rescan()
    assert sorted(read) == ["a", "d"]
    assert (report.added, report.updated, report.unchanged, report.gone) == (1, 1, 1, 1)
    assert marks(found("retouched")["a"]) == marks(marked)
    assert not found("aa")


def test_a_renamed_picture_keeps_its_marks(gallery, found, folder, marked):
    (folder / "best").mkdir()
    marked.path.rename(folder / "best" / "winner.png")
    assert gallery.importer.add(folder).moved == 1
    assert sorted(found()) == ["b", "c", "winner"]
    assert marks(found("winner")["winner"]) == marks(marked)


def test_marks_follow_pictures_that_swap_names(gallery, found, folder, marked):
    for old, new in ("at", "ba", "tb"):
        (folder / f"{old}.png").rename(folder / f"{new}.png")
    (folder / "a.png").touch()
    (folder / "b.png").touch()
    gallery.importer.rescan()
    assert (marks(found()["b"]), found()["a"].rating) == (marks(marked), 0)


def test_a_missing_picture_waits_for_its_file(gallery, found, folder, marked, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    shutil.move(marked.path, tmp_path / "elsewhere")
    for _ in range(2):
        assert gallery.importer.rescan()[0].missing == 1
    assert marks(found("is:missing")["a"]) == marks(marked)
    gallery.importer.add(tmp_path / "elsewhere")
    assert (marks(found()["a"]), len(found()), found("is:missing")) == (marks(marked), 3, {})


def test_an_unplugged_drive_loses_nothing(gallery, found, folder, marked, tmp_path):
    folder.rename(tmp_path / "unplugged")
    assert gallery.importer.rescan()[0].missing == 3
    (tmp_path / "unplugged").rename(folder)
    assert gallery.importer.rescan()[0].unchanged == 3
    assert found()["a"] == marked


@pytest.mark.parametrize("copied_first", [False, True])
def test_a_whole_folder_can_move(gallery, found, folder, marked, tmp_path, copied_first):
    shutil.copytree(folder, tmp_path / "new")
    if copied_first:
        gallery.importer.add(tmp_path / "new")
    shutil.rmtree(folder)
    gallery.importer.add(tmp_path / "new")
    assert marks(found("rating:4")["a"]) == marks(marked)
    assert found("rating:4")["a"].path.parent.name == "new"


def test_another_picture_under_the_same_name_inherits_nothing(gallery, found, folder, marked):
    foreign(marked.path, "a stranger", seed=99, made="2025-06-01 10:00")
    gallery.importer.rescan()
    assert (found("stranger")["a"].rating, found("is:missing")["a"].rating) == (0, 4)


def test_drawn_pictures_are_not_doubled_and_are_followed(desk, gallery, library, found, folder):
    first, _ = drawn(library, 2)
    gallery.marks.rate([first.id], 5)
    assert gallery.importer.add(desk.home.root).added == 0
    folder.mkdir()
    shutil.move(first.path, folder / "mine.png")
    gallery.importer.add(folder)
    assert (len(found()), found()["mine"].rating) == (2, 5)
    assert library.images.get(first.id).path == folder / "mine.png"


def test_a_stopped_import_keeps_its_work_and_goes_on(gallery, found, folder, monkeypatch):
    monkeypatch.setattr(importer, "READ_AT_ONCE", 2)
    for seed in range(5):
        foreign(folder / f"{seed}.png", "fox", seed)
    stop, stages = threading.Event(), []

    def watch(report):
        stages.append((report.done, report.total))
        if report.added:
            stop.set()

    assert gallery.importer.add(folder, watch, stop).stopped
    assert (stages, len(found())) == ([(0, 5), (2, 5)], 2)
    assert gallery.importer.add(folder).added == 3


def test_forgetting_a_folder_spares_one_that_overlaps(gallery, found, folder):
    foreign(folder / "a.png", "outer")
    foreign(folder / "inner" / "b.png", "inner")
    gallery.importer.add(folder / "inner")
    gallery.importer.add(folder)
    assert gallery.importer.forget(folder) == 1
    assert ([*found()], (folder / "a.png").exists()) == (["b"], True)


def test_what_is_no_folder_is_refused(gallery, folder):
    for path in (folder / "nothing", foreign(folder / "a.png", "fox")):
        with pytest.raises(LongbrushError, match="cannot be imported"):
            gallery.importer.add(path)
    assert not gallery.catalogue.folders()


def test_a_thumbnail_is_made_on_demand_and_outlives_its_file(desk, gallery, found, folder):
    path = foreign(folder / "a.png", "fox", size=(800, 400))
    gallery.importer.add(folder)
    mark = found()["a"].fingerprint
    assert not (desk.home.root / "thumbnails").exists()
    assert gallery.thumbnails.tile(path, mark, 100)[:2] == (100, 50)
    path.write_bytes(b"damaged")
    assert gallery.thumbnails.tile(path, mark, 200)[:2] == (200, 100)
    gallery.thumbnails.prune(limit_bytes=0)
    assert gallery.thumbnails.tile(path, mark, 200) is None
