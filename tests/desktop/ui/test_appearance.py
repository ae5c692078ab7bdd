"""The look of shared controls, changing the scheme in a running window, and floating notices."""

import ast
from pathlib import Path

import pytest
from PySide6.QtCore import QPoint, QRect, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QCheckBox, QLabel, QListWidget, QMenu, QTextEdit, QWidget

from longbrush import ui
from longbrush.state.preferences import Preferences
from longbrush.state.signals import NoticeAction
from longbrush.ui import scheme, theme
from longbrush.ui.appearance import Appearance, FocusRing, switch_scheme
from longbrush.ui.dialogs import confirm
from longbrush.ui.gallery import rich_text
from longbrush.ui.inputs import narrow_combo
from longbrush.ui.layouts import column, frame
from longbrush.ui.widgets import button, icon_button, icon_label, label
from longbrush_agent.contract.errors import LongbrushError

COLOUR_NAMES = {"WELL", "PANEL", "RAISED", "TEXT", "MUTED", "ACCENT", "FAILURE", "DISABLED"}


def colours_of(widget):
    image = widget.grab().toImage()
    points = ((x, y) for x in range(image.width()) for y in range(image.height()))
    return {QColor(image.pixel(*point)).name() for point in points}


@pytest.fixture
def dark_again():
    yield
    switch_scheme("dark")


def test_no_module_keeps_a_colour_from_the_time_of_its_import():
    def outside_functions(node):
        yield node
        is_function = isinstance(node, ast.FunctionDef | ast.Lambda)
        for child in [node.args] if is_function else ast.iter_child_nodes(node):
            yield from outside_functions(child)

    kept = {
        path.name
        for path in Path(ui.__file__).parent.rglob("*.py")
        for node in outside_functions(ast.parse(path.read_text("utf-8")))
        if (isinstance(node, ast.alias) and node.name in COLOUR_NAMES)
        or (
            (isinstance(node, ast.Attribute) and ast.unparse(node.value) == "theme")
            and node.attr in COLOUR_NAMES
        )
    }
    assert kept == {"rich_text.py"}  # whose formats are recoloured as they are written


def test_controls_show_their_state_and_follow_the_scheme(open_window, qtbot, dark_again, shot):
    items, menu, text = QListWidget(), QMenu(), rich_text.RichTextView("Text")
    items.addItem("Unticked")
    items.item(0).setCheckState(Qt.CheckState.Unchecked)
    entry = menu.addAction("Entry")
    entry.setCheckable(True)
    with text.writing() as cursor:
        rich_text.write(cursor, "Marked", rich_text.MARKED)
    box, tool, mark = QCheckBox("Box"), icon_button("brush", "Brush"), icon_label("failed")
    tool.setCheckable(True)
    combo, off = narrow_combo({1: "One", 2: "A much longer item " * 3}), button("█", print)
    off.setEnabled(False)
    panel = frame(column(items, text, box, tool, mark, combo, off, label("Plain"), margin=3))
    qtbot.addWidget(panel)
    panel.resize(200, 400)
    panel.show()
    items.clearFocus()
    for name, colours in ("dark", theme.DARK), ("light", theme.LIGHT):
        switch_scheme(name)
        *_, muted, accent, failure = colours
        for is_on in (False, True):
            for each in (box, tool, entry):
                each.setChecked(is_on)
            items.item(0).setCheckState(Qt.CheckState(2 * is_on))
            for each in (box, tool, items, menu):
                assert (accent if is_on else muted) in colours_of(each), each
                assert is_on or accent not in colours_of(each), each
        assert accent in colours_of(text)
        assert mark.pixmap().toImage() == theme.icon("failed").pixmap(16).toImage()
        assert failure in colours_of(mark)
        assert theme.DISABLED in colours_of(off)
        combo.showPopup()
        assert combo.view().sizeHintForRow(0) >= theme.CONTROL_PX
        assert combo.view().width() > combo.view().sizeHintForColumn(0) > combo.width()
        shot(panel, menu, combo.view().window())
        combo.hidePopup()


def test_the_window_changes_its_scheme_at_once_and_follows_the_system(
    user, qapp, qtbot, dark_again, monkeypatch, shot
):
    def inks():
        runs = prompt.document().begin().layout().formats()
        return [run.format.foreground().color().name() for run in runs]

    window, prompt = user.window, user.window.controls.prompt
    prompt.setPlainText("red BREAK blue")
    user.wait(lambda: theme.DARK[5] in inks())
    window.show_settings()
    window.settings.scheme.setCurrentIndex(window.settings.scheme.findData("light"))
    shot(window, window.settings)
    window.settings.accept()
    assert not colours_of(window) & {theme.DARK[0], theme.DARK[5]}  # greys also come of smoothing
    assert theme.LIGHT[5] in inks()

    appearance, hints = Appearance(qapp, Preferences(scheme="system")), qapp.styleHints()
    for system in (Qt.ColorScheme.Dark, Qt.ColorScheme.Light):
        monkeypatch.setattr(hints, "colorScheme", lambda now=system: now)
        hints.colorSchemeChanged.emit(system)
        user.wait(lambda now=system: scheme.is_light == (now == Qt.ColorScheme.Light))

    window.activateWindow()
    user.wait(window.isActiveWindow)
    window.rooms.tabs["Create"].setFocus()
    qtbot.keyClick(window.rooms.tabs["Create"], Qt.Key.Key_Tab)
    assert qapp.focusWidget().findChild(FocusRing).size() == qapp.focusWidget().size()
    appearance.deleteLater()


@pytest.mark.parametrize("sentences", [1, 2, 12])
def test_a_confirmation_shows_all_of_its_text(open_window, qtbot, sentences, shot):
    qtbot.addWidget(parent := QWidget())
    box = confirm(parent, "Destroy", "It may hold the only copy of 5 pictures. " * sentences, print)
    text = box.findChild(QLabel, "qt_msgbox_label")
    shot(box)
    if text.wordWrap():
        assert text.height() >= text.heightForWidth(text.width())
    else:
        assert text.width() >= text.sizeHint().width()


def test_notices_float_take_no_focus_and_answer_the_keyboard(user, qapp, qtbot, shot):
    def places():
        shown = (it for it in window.preview.findChildren(QWidget) if it.isVisible())
        return [it.mapTo(window, QPoint()) for it in shown if not notices.isAncestorOf(it)]

    window, notices, pressed = user.window, user.window.preview.notices, []
    window.resize(1280, 720)
    user.generate("red circle")  # the first screen makes room for notices instead
    user.sees("red circle")
    window.activateWindow()
    window.controls.prompt.setFocus()
    user.wait(window.controls.prompt.hasFocus)
    qtbot.wait(100)
    before = places()
    user.workspace.warned.emit("A long one. " * 200 + "x" * 300)
    user.workspace.failed.emit(LongbrushError("bad", "It failed, for a reason. " * 5, "Mend it."))
    user.workspace.signals.offer.emit("Do it?", [NoticeAction("Do it", lambda: pressed.append(1))])
    qtbot.wait(50)
    shot(window)
    assert places() == before
    assert window.controls.prompt.hasFocus()
    free = QRect(QPoint(), notices.parentWidget().size()).adjusted(0, 90, 0, -110)
    assert free.contains(notices.geometry())
    texts = notices.findChildren(QTextEdit)
    assert [it.verticalScrollBar().maximum() > 0 for it in texts] == [True, False, False]

    for key in (Qt.Key.Key_F6, Qt.Key.Key_Space, Qt.Key.Key_Escape, Qt.Key.Key_Escape):
        qtbot.keyClick(qapp.focusWidget(), key)
    assert (pressed, notices.texts(), window.controls.prompt.hasFocus()) == ([1], [], True)

    gallery = window.rooms.enter("Gallery")
    qtbot.wait(50)
    whole = gallery.geometry()
    user.workspace.warned.emit("Something happened.")
    qtbot.wait(50)
    shot(window)
    assert window.rooms.notices.isVisible()
    assert gallery.geometry() == whole
