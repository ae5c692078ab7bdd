import random
import shutil
from pathlib import Path

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QDropEvent, QGuiApplication, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLineEdit, QMessageBox

from longbrush.core.library.metadata.profiles import nclx_profile
from longbrush.core.library.metadata.read import read_picture
from longbrush.state.gallery.view import ViewMode
from longbrush.state.image_cache import ImageKey, read_image
from longbrush.ui.gallery.sharing import file_data
from longbrush_agent.contract.files import hash_file
from tests.support.gallery import drawn, foreign
from tests.support.metadata import IN_SRGB, P3, photo

LEFT, KEYS = Qt.MouseButton.LeftButton, Qt.KeyboardModifier


class Culler:
    """Somebody in the gallery. Pictures are known by their files' stems."""

    def __init__(self, user):
        self.user, self.wait = user, user.wait
        user.window.activateWindow()
        self.wait(user.window.isActiveWindow)
        self.room = user.window.rooms.enter("Gallery")
        self.browser, self.stage = self.room.state.browser, self.room.state.view
        self.wait(lambda: self.browser.overview)

    def press(self, *keys):
        for each in keys:
            chord = QKeySequence(each)[0]
            QTest.keyClick(QApplication.focusWidget(), chord.key(), chord.keyboardModifiers())

    def type(self, text):
        QTest.keyClicks(QApplication.focusWidget(), text)

    def drop(self, *paths):
        data = file_data(paths)
        self.room.dropEvent(
            QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, LEFT, KEYS.NoModifier)
        )

    def click(self, position, keys=KEYS.NoModifier):
        grid = self.room.grid
        QTest.mouseClick(
            grid.viewport(), LEFT, keys, grid.visualRect(grid.cells.at(position)).center()
        )

    def shelf(self, name):
        self.wait(lambda: name in [shelf.name for shelf in self.room.sidebar.shelves])
        return next(shelf for shelf in self.room.sidebar.shelves if shelf.name == name)

    def visit(self, name):
        shelves, shelf = self.room.sidebar, self.shelf(name)
        place = shelves.visualItemRect(shelves.topLevelItem(shelves.shelves.index(shelf)))
        QTest.mouseClick(shelves.viewport(), LEFT, pos=place.center())

    def dialog(self):
        self.wait(QApplication.activeModalWidget)
        return QApplication.activeModalWidget()

    def names(self, ids):
        return "".join(entry.path.stem for entry in self.browser.gallery.catalogue.entries(ids))

    def sees(self, names):
        self.wait(lambda: self.names(self.browser.ids) == names)

    def has(self, query, names):
        self.wait(lambda: self.names(self.browser.gallery.catalogue.search(query).ids) == names)

    def selected(self):
        return self.names(self.browser.selected())


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate("abcde"):
        prompt = f"<b>{'red' if number % 2 else 'grey'}</b> fox"
        made = f"2025-03-{20 - number} 12:00"
        foreign(tmp_path / "old" / f"{name}.png", prompt, number, made=made, size=(900, 1200))
    (tmp_path / "old" / "bad.png").write_text("not a picture")
    return tmp_path / "old"


@pytest.fixture
def newcomer(open_window, desk):
    return Culler(open_window(desk))


@pytest.fixture
def me(newcomer, folder):
    newcomer.drop(folder)
    newcomer.sees("abcde")
    return newcomer


def test_an_empty_gallery_offers_an_import_which_names_bad_files(newcomer, folder):
    assert newcomer.room.empty.isVisible()
    newcomer.drop(folder)
    newcomer.sees("abcde")
    newcomer.user.click(newcomer.room.status.problems)
    assert "5 added, 1 unreadable" in newcomer.room.status.message.text()
    assert any("bad.png" in text for text in newcomer.room.status.warnings)
    newcomer.dialog().accept()


def test_an_iphones_photo_is_shown_upright_and_in_its_colours(newcomer, tmp_path, shot):
    (tmp_path / "phone").mkdir()
    for name, kind in (("a.HEIC", "heif"), ("b.jpg", "jpeg")):
        path = tmp_path / "phone" / name
        path.write_bytes(photo(kind, icc_profile=nclx_profile(P3)))
        image = read_image(path)
        assert image.size().toTuple() == (64, 96)
        assert image.pixelColor(56, 8).getRgb()[:3] == pytest.approx(IN_SRGB, abs=4)
    newcomer.drop(tmp_path / "phone")
    newcomer.wait(lambda: sorted(newcomer.names(newcomer.browser.ids)) == ["a", "b"])
    shot(newcomer.user.window)
    newcomer.press("Right", "Shift+Right", "C")
    shot(newcomer.user.window)


def test_culling_by_keyboard_with_auto_advance_and_undo(me):
    me.press("Right", "A", "5", "P", "X", "X")
    assert me.selected() == "e"
    for query, names in (("rating:5", "a"), ("is:pick", "b"), ("is:reject", "cd")):
        me.has(query, names)
    me.press("Ctrl+Z")
    me.has("is:reject", "c")
    me.wait(lambda: me.selected() == "d")
    me.press("Ctrl+Shift+Z")
    me.has("is:reject", "cd")
    me.wait(lambda: me.shelf("Rejects").pictures == 2)
    me.room.sidebar.menu(me.shelf("Rejects")).actions()[0].trigger()
    me.sees("abe")


def test_typing_a_search_marks_nothing_and_a_link_searches(me):
    me.press("Right", "Ctrl+F")
    me.type("red fox seed:3")
    me.sees("d")
    me.has("rating:0 is:unflagged", "abcde")
    me.wait(lambda: me.room.status.count.text() == "1 of 5 pictures")
    me.type(" rating:x")
    me.wait(me.room.search_bar.warning.isVisible)
    assert me.room.empty.title.text() == "No pictures match"
    me.user.workspace.signals.search_gallery.emit("grey")
    me.sees("ace")
    assert me.room.search_bar.text.text() == "grey"


def test_a_selection_is_tagged_and_put_on_a_board(me):
    me.click(0)
    me.click(2, KEYS.ShiftModifier)
    me.click(1, KEYS.ControlModifier)
    me.press("T")
    me.type("print, for Ann")
    me.press("Return")
    me.has('tag:print tag:"for ann"', "ac")
    me.press("B")
    (dialog := me.dialog()).findChild(QLineEdit).setText("Covers")
    dialog.accept()
    me.click(4)
    me.room.sidebar.drop_action(me.shelf("Covers"))()
    me.visit("Covers")
    me.sees("ace")


def test_the_loupe_zooms_and_keeps_its_place_on_the_next_picture(me):
    me.press("Right", "E")
    viewer = me.room.lightbox.viewer
    me.wait(lambda: "<b>grey</b> fox" in me.room.inspector.settings_view.toPlainText())
    assert viewer.scale() < 1
    QTest.mouseClick(viewer, LEFT, pos=viewer.rect().center() + QPoint(0, 100))
    entry = me.browser.entries.get(me.browser.current)
    assert viewer.scale() == pytest.approx(1)
    me.wait(
        lambda: (
            (i := me.browser.large_images.closest(ImageKey.of(entry, 1200))) and i.height() == 1200
        )
    )
    place = viewer.image_rect(entry)
    me.press("Right")
    assert (me.selected(), viewer.image_rect(entry)) == ("b", place)
    me.press("Esc", "Esc")
    assert me.room.grid.hasFocus()


def test_a_comparison_shows_differences_and_marks_only_the_active_picture(me):
    me.click(0)
    me.click(2, KEYS.ControlModifier)
    me.press("C")
    differences = me.room.lightbox.differences
    me.wait(lambda: "Seed\n0\n2\nSame" in differences.toPlainText())
    me.press("X", "Left", "Left")
    assert me.names(me.stage.panes) == "ab"
    me.wait(lambda: "<b>red</b> fox" in differences.toPlainText())
    me.press("Up", "P", "Delete")
    me.has("is:reject", "c")
    me.has("is:trash is:pick", "a")
    assert (me.stage.mode, me.names(me.stage.panes)) == (ViewMode.COMPARE, "bc")


def test_deleting_reaches_the_history_and_can_be_undone(desk, me):
    (own,), history = drawn(desk.studio.library), me.user.workspace.history
    me.wait(lambda: own.id in me.browser.ids and history.newest)
    me.click(0)
    me.press("Delete")
    assert me.selected() == "a"
    me.wait(lambda: not own.path.exists() and history.newest is None)
    me.user.click(me.room.status.undo)
    me.wait(lambda: own.path.exists() and me.browser.current == own.id and history.newest)


def test_deleting_for_good_asks_first_and_spares_imported_files(me, folder):
    me.press("Right", "Delete")
    me.visit("Trash")
    me.sees("a")
    me.press("Right", "Delete")
    box = me.dialog()
    assert box.defaultButton() == box.button(QMessageBox.StandardButton.Cancel)
    next(each for each in box.buttons() if each != box.defaultButton()).click()
    me.sees("")
    assert (folder / "a.png").exists()


def test_pictures_are_copied_exported_and_reused(me, folder, tmp_path, qtbot, shot):
    me.press("Right", "Ctrl+C")
    clipboard = QGuiApplication.clipboard()
    me.wait(lambda: clipboard.image().width() == 900)
    assert Path(clipboard.mimeData().urls()[0].toLocalFile()) == folder / "a.png"
    clipboard.clear()
    me.press("Shift+Right", "Ctrl+E")
    dialog = me.dialog()
    dialog.folder.setText(f'"{tmp_path / "out"}"')
    dialog.format.setCurrentIndex(1)
    dialog.metadata.setChecked(False)
    dialog.pattern.setText("{nme}")
    assert (dialog.ok_button.isEnabled(), "{nme}" in dialog.problem.text()) == (False, True)
    dialog.pattern.setText("{name}_{seed}")
    dialog.longest.setText("400")
    assert dialog.example.text() == "For example: a_0.jpg, 300×400"
    shot(dialog)
    dialog.accept()
    me.wait(lambda: "Exported 2" in me.room.status.message.text())
    copies = [read_picture(tmp_path / "out" / name) for name in ("a_0.jpg", "b_1.jpg")]
    assert [(each.tool, each.height) for each in copies] == [(None, 400)] * 2
    me.browser.select(1)
    with qtbot.waitSignal(me.user.workspace.signals.reuse_settings) as wish:
        me.user.click(me.room.inspector.reuses["seed"])
    assert wish.args == [folder / "b.png", "seed"]


def test_a_child_leads_to_its_imported_parent(desk, me, folder):
    origin = desk.studio.library.inputs.picture(folder / "c.png").origin
    assert origin == hash_file(folder / "c.png")
    (child,) = drawn(desk.studio.library, parent=origin)
    me.wait(lambda: child.id in me.browser.ids)
    me.click(0)
    me.user.click(me.room.inspector.family.buttons[0])
    me.wait(lambda: me.selected() == "c")
    me.user.click(me.room.inspector.family.whole)
    me.sees(f"{child.path.stem}c")


def test_a_moved_picture_is_found_again_with_its_stars(me, folder, tmp_path):
    me.press("Right", "4")
    me.has("rating:4", "a")
    (tmp_path / "new").mkdir()
    shutil.move(folder / "a.png", tmp_path / "new" / "z.png")
    me.press("F5")
    assert me.shelf("Missing files").pictures == 1
    me.drop(tmp_path / "new")
    me.has("rating:4 -is:missing", "z")


def test_arrivals_move_neither_the_selection_nor_the_view(desk, newcomer):
    me, grid = newcomer, newcomer.room.grid
    drawn(desk.studio.library, 80)
    me.wait(lambda: len(me.browser.ids) == 80)
    me.press("Right", "PgDown", "PgDown")
    current, top = me.browser.current, me.browser.ids[grid.visible_range()[0]]
    drawn(desk.studio.library, 23)
    me.wait(lambda: len(me.browser.ids) == 103)
    assert me.browser.selected() == [current]
    assert me.browser.ids.index(top) in grid.visible_range()[: grid.cells.columns]


def test_the_view_is_remembered(open_window, desk, me):
    me.press("A", "+")
    habits = me.room.state.preferences
    me.user.leave()
    room = Culler(open_window(desk)).room
    assert (room.status.advance.isChecked(), room.status.tile.value()) == (True, habits.tile_px)


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_keys_leaves_the_views_in_step_and_can_be_undone(me, qtbot, seed):
    chance, browser, search = random.Random(seed), me.browser, me.room.search_bar
    keys = "Left Right Up Down Home End Shift+Right C C E G Z A X P 3 Delete Ctrl+Z Ctrl+A Esc"
    for _ in range(180):
        me.press(chance.choice(keys.split()))
        if chance.random() < 0.1:
            browser.select(chance.randrange(5), add=True)
        if chance.random() < 0.05:
            search.flags.setCurrentIndex(chance.choice([0, 0, 2, 3]))
        qtbot.wait(chance.choice([0] * 30 + [5] * 10 + [250]))
        assert {*browser.selection, *me.stage.panes} <= {*browser.ids}
        if me.stage.mode == ViewMode.COMPARE:
            assert browser.current in me.stage.panes
            assert len({*me.stage.panes}) == len(me.stage.panes) > 1
    me.press(*["Ctrl+Z"] * 180)
    me.has("rating:0 is:unflagged", "abcde")
