"""The canvas: any picture in, masks and paint, outpainting, candidates and outside editors."""

import os
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from PySide6.QtCore import QEvent, QMimeData, QPoint, QPointF, Qt
from PySide6.QtGui import QColor, QImage, QInputDevice, QPointingDevice, QTabletEvent, QWheelEvent
from PySide6.QtWidgets import QApplication, QFileDialog, QPushButton

from longbrush.core.recipes.finishing import FinishMode
from longbrush.ui.canvas.gestures import CanvasTool
from longbrush.ui.help import shortcut_rows
from tests.support.canvas import (
    LEFT,
    drag,
    drag_frame,
    drag_on_screen,
    drawn,
    on_screen,
    send_mouse,
    settled,
)
from tests.support.pictures import INKS, PAPERS, describe, difference, pixels_of

PLAIN, Key = Qt.KeyboardModifier.NoModifier, Qt.Key


@pytest.fixture
def photo(tmp_path):
    """A blue square on white, with no metadata, and noise that makes it this test's own."""
    picture = Image.new("RGB", (64, 64), PAPERS["white"])
    ImageDraw.Draw(picture).rectangle((18, 18, 45, 45), INKS["blue"])
    picture.paste(Image.frombytes("RGB", (4, 1), os.urandom(12)).point(lambda v: 232 + v % 16))
    picture.save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.fixture
def panel(user, photo):
    user.workspace.signals.open_picture.emit(photo)
    return settled(user)


def alpha_of(layer):
    if layer.image.isNull():
        return np.zeros((layer.rect.height(), layer.rect.width()), "uint8")
    shape = layer.image.height(), layer.image.width(), 4
    return np.array(layer.image.constBits()).reshape(shape)[..., 3]


def notices(user):
    return " ".join(user.window.preview.notices.texts())


def parent_of(user, picture_id):
    sql = "SELECT path FROM images WHERE sha256 = (SELECT parent_sha256 FROM images WHERE id = ?)"
    return user.workspace.studio.library.database.query(sql, [picture_id])[0][0]


def test_inpainting_keeps_the_mask_for_retries_and_every_other_pixel(
    user, panel, photo, warm_desk, shot
):
    controls, candidates, bar = user.window.controls, panel.candidates, panel.candidate_bar
    assert controls.generate_button.text() == "Image to image"
    panel.toolbar.tools[CanvasTool.RECTANGLE].click()
    drag(panel.view, (12, 12), (52, 52))
    assert controls.generate_button.text() == "Inpaint"
    controls.prompt.setPlainText("red square on white")
    controls.settings.seed.setText("1")
    panel.options.strength.box.setValue(1)
    shot(user.window)
    first, second = drawn(user, 2)
    controls.settings.seed.setText("3")
    (third,) = drawn(user)
    assert third.recipe.source == first.recipe.source
    outside = alpha_of(panel.state.mask) == 0
    assert outside.sum() == 64 * 64 - 40 * 40
    for each in (first, second, third):
        assert (pixels_of(each.path) == pixels_of(photo))[outside].all()
        assert describe(each.path).startswith("red")
    shot(user.window)

    user.click(bar.discard)
    assert (bar.position.text(), candidates.current.picture) == ("2 of 2", second)
    user.click(bar.next)
    assert bar.position.text() == "Original"
    user.click(bar.next)
    user.click(bar.accept)
    user.wait(lambda: panel.state.source and panel.state.source[0] == first.path)
    assert (panel.state.document.mask, candidates.all) == ((), [])
    assert parent_of(user, first.id) == "./Opened/photo.png"
    assert (third.path.exists(), second.path.exists()) == (False, True)
    (again,) = warm_desk.ok("redraw", first.path)["images"]
    assert difference(again["path"], first.path) < 0.5

    panel.toolbar.undo.click()
    user.wait(lambda: len(candidates.all) == 2)
    assert (alpha_of(panel.state.mask) == 0).sum() == outside.sum()
    user.click(bar.discard_all)
    user.wait(lambda: "Moved 2 pictures" in notices(user))
    assert (first.path.exists(), second.path.exists(), candidates.all) == (False, False, [])
    user.click(user.window.preview.notices.findChild(QPushButton))
    user.wait(lambda: len(candidates.all) == 2)


def test_candidates_follow_the_history_and_survive_hasty_hands(user, panel, qtbot):
    controls, candidates, strip = user.window.controls, panel.candidates, user.window.history

    def click_in_history(picture):
        place = strip.visualRect(user.workspace.history.index_of(picture))
        qtbot.mouseClick(strip.viewport(), LEFT, pos=place.center())

    controls.prompt.setPlainText("red square on white")
    controls.settings.seed.setText("5")
    first, second = drawn(user, 2)
    assert "same seed" not in notices(user)
    user.wait(lambda: not user.workspace.preview.following)
    user.wait(lambda: user.window.preview.results.state.browser.current == first.id)
    (repeat,) = drawn(user)
    assert "same seed" in notices(user)
    user.wait(lambda: repeat.id in user.window.preview.results.state.browser.ids)
    click_in_history(second)
    assert (candidates.current.picture, panel.isVisible()) == (second, True)
    drag(panel.view, (-20, 30))  # beside the picture, as one clicks to give it the keys
    assert (candidates.position, panel.state.document.mask) == (2, ())
    panel.state.set_options(mode=FinishMode.UPSCALE)
    assert candidates.current is None  # since Generate would enlarge the original

    repeat.path.unlink()
    candidates.step(-1)
    user.wait(lambda: "missing or damaged" in panel.candidate_bar.status.text())
    assert not panel.candidate_bar.accept.isEnabled()
    candidates.step(-1)
    for act in (candidates.accept, candidates.accept, candidates.discard, candidates.discard_all):
        act()
    user.wait(lambda: panel.state.source and panel.state.source[0] == second.path)
    assert (first.path.exists(), second.path.exists()) == (True, True)
    click_in_history(first)
    assert user.window.preview.isVisible()


def test_a_stroke_is_never_mixed_with_an_undo_or_another_picture(user, panel, qtbot, tmp_path):
    view, state, kinds = panel.view, panel.state, QEvent.Type
    user.window.activateWindow()
    view.setFocus()
    user.wait(view.hasFocus)
    drag(view, (10, 10))
    before, pixels = state.document, alpha_of(state.mask)
    send_mouse(view, kinds.MouseButtonPress, on_screen(view, 40, 40))
    qtbot.keyClick(view, Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    qtbot.keyClick(view, Key.Key_Escape)
    send_mouse(view, kinds.MouseButtonRelease, on_screen(view, 40, 40))
    assert state.document == before
    assert (alpha_of(state.mask) == pixels).all()

    send_mouse(view, kinds.MouseButtonPress, on_screen(view, 40, 40))
    for side in (40, 48):
        Image.new("RGB", (side, side), "navy").save(other := tmp_path / f"{side}.png")
        state.open(other, FinishMode.REDRAW)
    user.wait(lambda: not state.is_busy)
    send_mouse(view, kinds.MouseMove, on_screen(view, 20, 20))
    send_mouse(view, kinds.MouseButtonRelease, on_screen(view, 20, 20))
    assert (state.document.size, state.document.mask) == ((48, 48), ())

    user.workspace.studio.library.inputs.path_of(before.picture).write_bytes(b"damaged")
    state.undo()
    state.undo()
    assert (state.document, state.options.mode) == (before, FinishMode.INPAINT)
    assert settled(user).state.picture.levels[0].pixelColor(30, 30) == QColor(*INKS["blue"])
    state.set_options(mode=FinishMode.HIRES)
    assert "does not use your mask" in panel.candidate_bar.status.text()


def test_the_tools_undo_and_redo(user, panel, qtbot):
    view, tools, state = panel.view, panel.toolbar, panel.state
    steps = [alpha_of(state.mask)]

    def masked():
        steps.append(alpha_of(state.mask))
        return steps[-1] > 0

    places = [at for at, rows in shortcut_rows(user.window).items() if ("L", "Mask lasso") in rows]
    assert places == ["On the canvas"]
    tools.brush.setValue(8)
    drag(view, (8, 8), (20, 8), (30, 8))
    assert masked()[5:11, 8:30].all()
    assert not steps[-1][13:].any()
    tools.tools[CanvasTool.LASSO].click()
    drag(view, (10, 30), (50, 30), (10, 60))
    assert masked()[[35, 55], [15, 45]].tolist() == [True, False]
    tools.tools[CanvasTool.RECTANGLE].click()
    drag(view, (20, 40), (0, 0), button=Qt.MouseButton.RightButton)
    assert masked()[[35, 35, 8], [15, 25, 25]].tolist() == [False, True, True]
    tools.invert.click()
    assert (masked() == (steps[-2] == 0)).all()
    tools.clear_mask.trigger()
    assert not masked().any()
    for step in steps[-2::-1]:
        tools.undo.click()
        assert (alpha_of(state.mask) == step).all()
    for step in steps[1:]:
        tools.redo.click()
        assert (alpha_of(state.mask) == step).all()

    tools.undo.click()
    tools.tools[CanvasTool.PICKER].click()
    drag(view, (40, 42))  # under the mask's tint
    assert (view.colour.getRgb()[:3], view.tool) == (INKS["blue"], CanvasTool.COLOUR_BRUSH)
    drag(view, (4, 60))
    assert state.paint.image.pixelColor(4, 60) == QColor(*INKS["blue"])

    spot = on_screen(view, 40, 20)
    wheel = QPoint(), QPoint(0, 360), Qt.MouseButton.NoButton, PLAIN, Qt.ScrollPhase.NoScrollPhase
    before = view.zoom
    QApplication.sendEvent(view, QWheelEvent(spot, spot, *wheel, False))
    assert view.zoom == pytest.approx(before * 1.25**3)
    assert (on_screen(view, 40, 20) - spot).manhattanLength() < 0.01
    drag_on_screen(view, spot, spot + QPointF(30, 9), button=Qt.MouseButton.MiddleButton)
    assert (on_screen(view, 40, 20) - spot - QPointF(30, 9)).manhattanLength() < 0.01
    user.window.activateWindow()
    view.setFocus()
    user.wait(view.hasFocus)
    qtbot.keyClick(view, Key.Key_0)
    qtbot.keyClick(view, Key.Key_L)
    qtbot.keyClick(view, Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    assert (view.zoom, view.tool, state.document.paint) == (before, CanvasTool.LASSO, ())


def test_a_pens_pressure_sets_the_width_and_paint_alone_marks_the_area(user, panel, photo):
    view, kinds = panel.view, QEvent.Type
    panel.toolbar.set_colour(QColor(*INKS["red"]))
    panel.toolbar.tools[CanvasTool.COLOUR_BRUSH].click()
    panel.toolbar.brush.setValue(20)
    stylus, can = QInputDevice.DeviceType.Stylus, QInputDevice.Capability.Pressure
    pen = QPointingDevice("pen", 1, stylus, QPointingDevice.PointerType.Pen, can, 1, 1)
    moves = [(kinds.TabletMove, x, 0.2 if x < 30 else 1) for x in range(8, 52, 2)]
    for kind, x, pressure in [(kinds.TabletPress, 6, 0.2), *moves, (kinds.TabletRelease, 50, 0)]:
        at = on_screen(view, x, 32)
        event = QTabletEvent(kind, pen, at, at, pressure, 0, 0, 0, 0, 0, PLAIN, LEFT, LEFT)
        QApplication.sendEvent(view, event)
    painted = alpha_of(panel.state.paint)
    assert [(painted[:, x] > 127).sum() for x in (10, 44)] == [4, 20]

    panel.options.strength.box.setValue(0)
    user.window.controls.prompt.setPlainText("red square on white")
    (whole,) = drawn(user)
    assert tuple(pixels_of(whole.path)[32, 44]) == INKS["red"]
    panel.state.set_options(mode=FinishMode.INPAINT)
    (part,) = drawn(user)
    assert (pixels_of(part.path) == pixels_of(photo))[painted == 0].all()


def test_dragging_the_frame_outpaints(user, panel, photo, shot):
    drag_frame(panel, (1, -1), 30, -17)
    assert panel.state.document.margins == (0, 16, 32, 0)
    assert user.window.controls.generate_button.text() == "Outpaint"
    user.window.controls.prompt.setPlainText("blue square on white")
    shot(user.window)
    (wider,) = drawn(user)
    pixels = pixels_of(wider.path)
    assert (pixels.shape, wider.recipe.source.mode) == ((80, 96, 3), "outpaint")
    assert (pixels[18:, :62] == pixels_of(photo)[2:, :62]).all()
    shot(user.window)
    user.click(panel.candidate_bar.accept)
    user.wait(lambda: panel.state.document.size == (96, 80))
    user.click(settled(user).options.extend)
    dialog = QApplication.activeModalWidget()
    dialog.boxes["left"].setValue(16384)
    assert not dialog.ok_button.isEnabled()
    dialog.boxes["left"].setValue(10)
    user.click(dialog.ok_button)
    assert panel.state.document.margins == (10, 0, 0, 0)


def test_everything_survives_a_restart(user, panel, open_window, warm_desk):
    drag(panel.view, (20, 20), (40, 40))
    panel.toolbar.tools[CanvasTool.COLOUR_BRUSH].click()
    drag(panel.view, (30, 10), (30, 50))
    drag_frame(panel, (-1, 0), -8, 0)
    panel.options.feather.setValue(5)
    user.window.controls.prompt.setPlainText("green circle on white")
    pictures = drawn(user)
    user.leave()

    again = settled(later := open_window(warm_desk))
    assert (again.state.document, again.state.options) == (
        panel.state.document,
        panel.state.options,
    )
    for layer in ("mask", "paint"):
        assert getattr(again.state, layer).image == getattr(panel.state, layer).image
    assert later.window.controls.prompt.text == "green circle on white"
    later.wait(lambda: [each.picture for each in again.candidates.all] == pictures)
    later.leave()

    (saved := warm_desk.home.root / "canvas" / "canvas.json").write_text('{"format": 2}')
    last = open_window(warm_desk)
    last.wait(lambda: "from a newer Longbrush" in notices(last))
    assert saved.with_suffix(".unread.json").read_text() == '{"format": 2}'


def test_a_results_buttons_lead_to_each_mode(user):
    controls, centre = user.window.controls, user.window.centre
    controls.settings.seed.setText("1")
    user.click(centre.canvas_tab)  # which is empty, and must not hide the picture
    user.generate("blue square on white")
    first = user.sees("blue square on white")
    user.click(user.window.preview.finish_buttons[FinishMode.VARY])
    sides = {
        FinishMode.VARY: 64,
        FinishMode.REDRAW: 64,
        FinishMode.HIRES: 128,
        FinishMode.UPSCALE: 128,
    }
    for mode, side in sides.items():
        settled(user).state.set_options(mode=mode)
        (child,) = drawn(user)
        assert (pixels_of(child.path).shape, describe(child.path)[:4]) == ((side, side, 3), "blue")
        assert user.workspace.studio.library.images.get(child.parent).recipe == first.recipe
        assert all(each.seed != 1 for each in child.recipe.variations)
    centre.canvas.state.set_options(mode=FinishMode.VARY)
    controls.settings.seed.setText("9")
    controls.prompt.setPlainText("red circle")
    assert [each.seed for each in drawn(user)[0].recipe.variations] == [9]
    assert "Vary keeps the picture's own prompt" in notices(user)
    centre.canvas.state.set_options(mode=FinishMode.INPAINT)
    user.click(controls.generate_button)
    user.wait(lambda: "Nothing is marked" in notices(user))
    user.click(centre.results_tab)
    assert controls.generate_button.text() == "Generate"


def test_editing_needs_klein_and_then_works(user, panel, tiny):
    controls, klein = user.window.controls, str(tiny("flux2_klein"))
    panel.state.set_options(mode=FinishMode.EDIT)
    controls.prompt.setPlainText("make it night")
    user.click(controls.generate_button)
    user.wait(lambda: "FLUX.2 klein" in notices(user))
    user.workspace.scanner.add(klein, lambda *_: None, print)
    user.wait(lambda: user.workspace.models.find(klein))
    controls.choose_model(klein)
    (child,) = drawn(user)
    assert child.recipe.references == (panel.state.document.picture,)


def test_a_mask_file_is_read_as_the_command_reads_it(user, panel, photo, tmp_path, monkeypatch):
    def choose(mask):
        mask.save(path := tmp_path / "mask.png")
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_, **__: (str(path), ""))
        panel.open_mask.trigger()
        return settled(user)

    choose(Image.new("L", (64, 32), 255))
    assert "The mask is 64x32" in user.window.preview.notices.texts()[-1]
    (holes := Image.open(photo).convert("RGBA")).paste(0, (16, 12, 48, 48))
    choose(holes)
    assert Image.fromarray(alpha_of(panel.state.mask)).getbbox() == (16, 12, 48, 48)


def test_a_picture_with_a_recipe_asks_and_one_without_a_file_is_pasted(user, warm_desk, shot):
    made = warm_desk.ok("generate", "green circle on black", "--seed", 77, "--steps", 7)
    controls, clipboard = user.window.controls, QApplication.clipboard()
    data = QMimeData()
    data.setImageData(QImage(path := made["images"][0]["path"]))
    with open(path, "rb") as file:  # noqa: PTH123
        data.setData("image/png", file.read())
    clipboard.setMimeData(data)
    controls.prompt.paste()
    user.wait(QApplication.activeModalWidget)
    shot(dialog := QApplication.activeModalWidget())
    user.click(dialog.both)
    user.wait(lambda: controls.prompt.text == "green circle on black")
    panel = settled(user)
    assert (str(panel.state.source[0]), controls.form().steps, controls.form().seed) == (
        path,
        7,
        "",
    )

    (screenshot := QImage(90, 70, QImage.Format.Format_RGB32)).fill(QColor("teal"))
    clipboard.setImage(screenshot)
    controls.prompt.paste()
    user.wait(lambda: panel.state.document.size == (90, 70) and panel.state.source)
    assert panel.state.source[0].parent == warm_desk.home.pictures / "Opened"
    clipboard.clear()


@pytest.mark.skipif(os.name == "nt", reason="the stand-in editor is a script")
def test_another_app_gets_a_copy_and_what_it_saves_comes_back(
    user, panel, photo, tmp_path, monkeypatch, open_window, warm_desk
):
    (app := tmp_path / "my editor").write_text(
        f"#!{sys.executable}\n"
        "import os, sys\nfrom PIL import Image\n"
        "picture = Image.open(sys.argv[1])\npicture.putpixel((5, 5), (255, 0, 255))\n"
        "picture.save(sys.argv[1] + '.tmp', 'PNG')\nos.replace(sys.argv[1] + '.tmp', sys.argv[1])\n"
    )
    app.chmod(0o755)
    drag(panel.view, (30, 30))
    before, original = panel.state.document, photo.read_bytes()
    panel.edit_externally.trigger()
    user.wait(QApplication.activeModalWidget)
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_, **__: (str(app), ""))
    user.click((dialog := QApplication.activeModalWidget()).browse)
    user.click(dialog.ok_button)
    user.wait(lambda: panel.state.document != before and panel.state.source)
    assert tuple(pixels_of(panel.state.source[0])[5, 5]) == (255, 0, 255)
    assert (panel.state.document.mask, photo.read_bytes()) == (before.mask, original)
    sql = "SELECT parent_sha256 FROM images WHERE sha256 = ?"
    rows = user.workspace.studio.library.database.query(sql, [panel.state.document.origin])
    assert rows[0][0] == before.origin

    folder = max((user.workspace.home.root / "canvas" / "edits").iterdir())
    (folder / "layers.kra").write_bytes(b"PK")
    user.wait(lambda: "export it as a PNG" in notices(user))
    edited = panel.state.document
    user.leave()
    Image.open(photo).rotate(90).save(folder / "photo.png")
    panel = settled(user := open_window(warm_desk))
    user.wait(lambda: panel.state.document.picture != edited.picture)
    assert panel.state.document.mask == before.mask
    Image.new("RGB", (80, 40), "navy").save(folder / "exported.jpg")
    user.wait(lambda: panel.state.document.size == (80, 40))
    assert panel.state.document.mask == ()
