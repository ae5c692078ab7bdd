"""Acting on pictures in Create: its large view, its batch grid and its history."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QContextMenuEvent, QDrag, QGuiApplication, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from longbrush.core.library.pictures.images import Picture
from longbrush.core.recipes.finishing import FinishMode
from longbrush_agent.contract.recipe import Variation
from tests.support.gallery import drawn, drawn_in_bulk, foreign, png_bytes

LEFT, KEYS = Qt.MouseButton.LeftButton, Qt.KeyboardModifier


class Reviewer:
    """Somebody who looks through results in Create."""

    def __init__(self, user):
        self.user, self.wait, self.panel = user, user.wait, user.window.preview
        self.preview, self.history = user.workspace.preview, user.workspace.history
        user.window.resize(1280, 720)
        self.activate()
        self.results = self.panel.results
        self.browser, self.grid = self.results.state.browser, self.results.batch

    def activate(self):
        self.user.window.activateWindow()
        self.wait(lambda: QApplication.activeWindow() is self.user.window)

    def press(self, *keys):
        for each in keys:
            chord = QKeySequence(each)[0]
            QTest.keyClick(QApplication.focusWidget(), chord.key(), chord.keyboardModifiers())

    def click_cell(self, number, keys=KEYS.NoModifier):
        self.panel.setFocus()
        QTest.mouseClick(self.grid.viewport(), LEFT, keys, self.grid.cell_rect(number).center())

    def click_history(self, picture, keys=KEYS.NoModifier):
        strip = self.user.window.history
        strip.setFocus()
        place = strip.visualRect(self.history.index_of(picture))
        QTest.mouseClick(strip.viewport(), LEFT, keys, place.center())

    def sees(self, picture, view):
        self.wait(lambda: self.preview.picture_id == picture.id == self.browser.current)
        self.wait(lambda: view.isVisible() and self.results.entry)

    def has(self, query, *pictures):
        search = self.browser.gallery.catalogue.search
        self.wait(lambda: {*search(query).ids} == {each.id for each in pictures})

    def right_click(self, widget):
        reason, at = QContextMenuEvent.Reason.Mouse, QPoint(30, 30)
        QApplication.sendEvent(widget, QContextMenuEvent(reason, at, widget.mapToGlobal(at)))
        menu = QApplication.activePopupWidget()
        actions = {each.text(): each for each in menu.actions() if each.isVisible()}
        menu.hide()
        QApplication.processEvents()
        self.activate()  # without a window manager, the menu stays the active window
        return actions


@pytest.fixture
def library(desk):
    return desk.studio.library


def test_a_batch_is_culled_where_it_appears(open_window, desk, library, qtbot, shot, monkeypatch):
    (older,) = drawn(library, variations=(Variation(1, 0.1),))
    a, b, c, d = drawn(library, 4)
    me = Reviewer(open_window(desk))
    lightbox, prompt = me.results.lightbox, me.user.window.controls.prompt
    me.sees(d, me.grid)
    assert (me.grid.cells, me.grid.columns) == ([a, b, c, d], 2)
    assert all(each.text() for each in me.panel.finish_buttons.values())

    me.panel.setFocus()
    me.press(*["Tab"] * 8)  # past the stars and flags
    assert me.panel.reuse.hasFocus()
    prompt.setFocus()
    QTest.keyClicks(prompt, "5 px")
    me.press("Backspace", "Home", "Delete")
    assert prompt.toPlainText() == " p"

    me.click_cell(0)
    me.sees(a, lightbox)
    me.press("4", "Z")
    assert lightbox.zoom.factor > 1
    shot(me.user.window)
    me.press("Esc", "Esc", "Down", "P")
    me.sees(c, me.grid)
    me.has("rating:1+", a)
    me.has("is:pick", c)
    me.press("Return")
    me.sees(c, lightbox)
    me.press("Ctrl+C", "Esc")
    clipboard = QGuiApplication.clipboard()
    me.wait(lambda: clipboard.image().width() == 64)
    assert Path(clipboard.mimeData().urls()[0].toLocalFile()) == c.path
    clipboard.clear()

    me.click_cell(1, KEYS.ControlModifier)
    dragged, place = [], me.grid.cell_rect(2)
    monkeypatch.setattr(QDrag, "exec", lambda drag, how: dragged.extend(drag.mimeData().urls()))
    QTest.mousePress(me.grid.viewport(), LEFT, pos=place.center())
    QTest.mouseMove(me.grid.viewport(), place.topLeft())
    me.wait(lambda: [Path(url.toLocalFile()) for url in dragged] == [b.path, c.path])
    QTest.mouseRelease(me.grid.viewport(), LEFT)
    shot(me.user.window)
    me.press("C")
    me.wait(lambda: "Seed" in lightbox.differences.toPlainText())
    assert (me.results.state.view.panes, lightbox.isVisible()) == ([b.id, c.id], True)
    shot(me.user.window)
    me.press("Esc", "End", "Delete")
    me.has("is:trash", d)
    me.sees(c, me.grid)
    me.wait(lambda: me.grid.cells == [a, b, c])
    shot(me.user.window)
    me.user.click(me.panel.message.undo)
    me.sees(d, me.grid)
    me.wait(lambda: me.grid.cells == [a, b, c, d] and d.path.exists())

    me.click_history(older)
    me.sees(older, lightbox)
    assert me.panel.details.text().startswith("Variation · Seed")
    me.press("X", "Up")
    me.has("is:reject", older)
    me.sees(c, lightbox)
    shot(me.user.window)
    signals, menu = me.user.workspace.signals, me.right_click(me.user.window.history.viewport())
    assert [*menu] == [*me.right_click(lightbox.viewer)]
    with qtbot.waitSignal(signals.reuse_settings) as asked:
        me.results.actions.reuses["seed"].trigger()
    assert asked.args == [c.path, "seed"]

    me.panel.setFocus()
    me.press("Ctrl+A", "Delete")
    me.sees(older, lightbox)
    me.press("Delete")
    me.wait(lambda: me.history.newest is None and me.preview.picture_id is None)
    me.press("Ctrl+Z")
    me.sees(older, lightbox)


def test_any_picture_leads_to_the_canvas_and_bulk_stays_aside(
    open_window, desk, library, tmp_path, qtbot, shot
):
    (photo := tmp_path / "old" / "photo.png").parent.mkdir()
    photo.write_bytes(png_bytes())
    foreign(tmp_path / "old" / "2024" / "may" / "fox.png", "fox")
    me = Reviewer(open_window(desk))
    me.browser.gallery.importer.add(photo.parent)
    (child,) = drawn(library, parent=library.inputs.picture(photo).origin)
    me.sees(child, me.results.lightbox)
    (bulk, *_) = drawn_in_bulk(library, 3)
    me.wait(lambda: any(view.job.job.is_bulk for view in me.user.workspace.jobs.views()))
    assert (me.history.ids(), me.preview.picture) == ([child.id], child)

    me.user.click(me.panel.parent_button)
    me.wait(lambda: me.panel.title.text() == "photo.png" and me.results.lightbox.isVisible())
    shot(me.user.window)
    signals, asked = me.user.workspace.signals, []
    for signal in (signals.edit_picture, signals.edit_externally):
        signal.connect(print)  # so that there is something to disconnect
        signal.disconnect()  # or the canvas, and another app, would open
        signal.connect(lambda *args: asked.append(args))
    me.user.click(me.panel.finish_buttons[FinishMode.UPSCALE])
    menu = me.right_click(me.results.lightbox.viewer)
    menu["Open on the canvas"].trigger()
    menu["Edit in another app"].trigger()
    assert asked == [(photo, FinishMode.UPSCALE), (photo, FinishMode.INPAINT), (photo,)]

    room = me.user.window.rooms.enter("Gallery")
    sidebar, browser = room.sidebar, room.state.browser
    me.wait(lambda: sidebar.shelves)
    rows = {each.name: sidebar.topLevelItem(n) for n, each in enumerate(sidebar.shelves)}
    assert (rows["Bulk renders"].text(1), "Training samples" in rows) == ("3", False)
    rows["old"].setExpanded(True)
    rows["old"].child(0).setExpanded(True)
    may = rows["old"].child(0).child(0)
    QTest.mouseClick(sidebar.viewport(), LEFT, pos=sidebar.visualItemRect(may).center())
    me.wait(lambda: len(browser.ids) == 1)
    assert (may.text(0), may.text(1), sidebar.currentItem()) == ("may", "1", may)
    shot(me.user.window)

    room.search("is:bulk")
    me.wait(lambda: len(browser.ids) == 3)
    me.press("Ctrl+F", "Return")
    assert (room.grid.hasFocus(), room.lightbox.isVisible()) == (True, False)
    browser.reveal(bulk.id)
    room.gallery_actions.finish.trigger()
    me.sees(bulk, me.results.lightbox)


def test_a_batch_fills_in_with_the_next_picture_previewed_in_its_cell(user, shot):
    me = Reviewer(user)
    user.window.controls.settings.steps.box.setValue(30)
    user.generate("red circle", count=300)

    def is_previewed_after_some():
        cells = me.grid.cells if me.grid.isVisible() else []
        waiting = [each for each in cells if not isinstance(each, Picture)]
        has_preview = any((me.preview.batch, index) in me.preview.previews for index in waiting)
        return has_preview and len(waiting) < len(cells) == 300 and me.browser.selection

    me.wait(is_previewed_after_some)
    shot(user.window)
    first = me.grid.cells[0]
    me.grid.verticalScrollBar().setValue(0)
    me.click_cell(0)
    count = len(me.history.of_job(first.job))
    me.wait(lambda: len(me.history.of_job(first.job)) > count)
    me.sees(first, me.results.lightbox)
    user.workspace.jobs.cancel(user.workspace.jobs.current_job().job)
    me.press("Esc")
    me.wait(lambda: me.grid.cells and all(isinstance(each, Picture) for each in me.grid.cells))
    assert me.preview.picture == first


def test_a_bulk_render_leaves_the_view_and_the_history_alone(user, warm_desk, qtbot):
    user.generate("blue square")
    shown, workspace, changes = user.sees("blue square"), user.workspace, []
    workspace.preview.changed.connect(lambda: changes.append(workspace.preview.picture))
    options = "--prompt", "red circle", "--seeds", 2, "--steps", 100, "--yes", "--detach"
    with qtbot.waitSignal(workspace.jobs.ended, timeout=user.patience_s * 1000) as ended:
        job = warm_desk.ok("bulk", "submit", *options)["job"]
    assert (ended.args, len(warm_desk.studio.library.images.of_job(job))) == ([job], 2)
    assert {*changes, workspace.preview.picture, workspace.history.newest} == {shown}


def test_any_run_of_keys_keeps_the_selection_on_the_picture_shown(
    open_window, desk, library, qtbot
):
    pictures = [each for count in (3, 1, 4) for each in drawn(library, count)]
    me, chance = Reviewer(open_window(desk)), random.Random(1)
    me.sees(pictures[-1], me.grid)
    keys = "Left Right Up Down Home End Shift+Left C E G Z X 3 Delete Ctrl+Z Ctrl+A Esc Return"
    for turn in range(1, 301):
        chance.choice([me.panel, me.user.window.history]).setFocus()
        me.press(chance.choice([*keys.split(), "Ctrl+Z"]))
        qtbot.wait(chance.choice([0] * 6 + [5] * 3 + [40]))
        assert {*me.browser.selection, *me.results.state.view.panes} <= {*me.browser.ids}
        if turn % 20 == 0:
            me.wait(lambda: me.browser.ids == me.history.ids())
            me.wait(lambda: me.preview.picture_id == me.browser.current)
    me.press(*["Ctrl+Z"] * 100)
    me.has("rating:0 is:unflagged", *pictures)


def test_the_window_starts_without_the_gallery():
    program = "import sys, longbrush.ui.window; print('longbrush.ui.gallery' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
