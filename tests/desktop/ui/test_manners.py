"""What every part of the window owes its user: names, keys, contrast and a memory."""

import itertools

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QComboBox,
    QPlainTextEdit,
    QSplitter,
    QTreeWidget,
)

from longbrush.ui import help, notifier, theme
from longbrush.ui.appearance import switch_scheme
from tests.support.training import concept_folder


def reached_by_tab(window):
    found, widget = [], window.nextInFocusChain()
    while widget is not window:
        is_stop = widget.focusPolicy() & Qt.FocusPolicy.TabFocus and not widget.focusProxy()
        found += [widget] * bool(is_stop and widget.isVisible() and widget.isEnabled())
        widget = widget.nextInFocusChain()
    return found


def name_of(widget):
    if isinstance(widget.parent(), QAbstractSpinBox | QComboBox):
        return name_of(widget.parent())
    return widget.accessibleName() or (widget.text() if isinstance(widget, QAbstractButton) else "")


def test_every_control_has_a_name_and_tab_goes_down_a_form(user, tmp_path):
    user.generate("red circle on white")
    user.sees("red circle on white")
    window, unnamed = user.window, []
    window.controls.settings.section.heading.setChecked(True)
    train = window.rooms.enter("Train")
    train.datasets.add_folder(concept_folder(tmp_path / "shapes", 2))
    user.wait(lambda: train.form.isVisible() and train.form.go.isEnabled())
    train.form.section.heading.setChecked(True)
    for room, form in (
        ("Create", window.controls),
        ("Train", train.form),
        ("Gallery", None),
        ("Library", None),
    ):
        window.rooms.enter(room)
        user._qtbot.wait(200)
        stops = reached_by_tab(window)
        unnamed += [
            (room, type(it).__name__, type(it.parent().parent()).__name__)
            for it in stops
            if not name_of(it)
        ]
        pinned = (
            user.window.controls.generate_button,
            getattr(form, "go", None),
        )  # under what scrolls
        inside = [it for it in stops if form and form.isAncestorOf(it) and it not in pinned]
        tops = [(it.mapTo(form, it.rect().center()).y(), name_of(it)) for it in inside]
        assert [
            b[1] for a, b in itertools.pairwise(tops) if b[0] < a[0] - 8 and b[1] != "Bulk render"
        ] == []
    assert unnamed == []


def test_the_room_its_splits_and_the_settings_are_remembered(user, open_window, warm_desk):
    user.window.rooms.enter("Train").findChild(QSplitter).setSizes([260, 1000])
    sizes = user.window.rooms.enter("Train").findChild(QSplitter).sizes()
    user.window.show_settings()
    settings = user.window.settings
    settings.scheme.setCurrentIndex(settings.scheme.findData("light"))
    switch_scheme("dark")  # for later tests; the preference stays
    user.click(settings.back_up)
    user.wait(lambda: settings.note.text().startswith("Wrote library-"))
    settings.accept()
    user.leave()
    again = open_window(warm_desk)
    assert (again.window.rooms.current, again.workspace.preferences.scheme) == ("Train", "light")
    again.wait(
        lambda: again.window.rooms.enter("Train").findChild(QSplitter).sizes()[0] == sizes[0]
    )


def test_help_lists_the_keys_of_the_room_and_gives_a_check_up(user):
    def shown(entry, words):
        next(
            it for it in user.window.menuBar().actions()[-1].menu().actions() if it.text() == entry
        ).trigger()
        user.wait(
            lambda: any(
                words in it.toPlainText() for it in user.window.findChildren(QPlainTextEdit)
            )
        )

    user.window.rooms.enter("Gallery")
    help.show_shortcuts(user.window)
    (table,) = [it for it in user.window.findChildren(QTreeWidget) if it.accessibleName() == "Keys"]
    rows = map(table.topLevelItem, range(table.topLevelItemCount()))
    keys = {it.text(0): it.text(1) for it in rows}
    assert keys["Ctrl+T"].startswith("Train on these")
    assert keys["Ctrl+I"] == "Import pictures"
    table.window().accept()
    shown("&Check-up", "✓ Library")


def test_the_end_of_long_work_is_announced(user, monkeypatch):
    monkeypatch.setattr(notifier, "LONG_S", -1)
    user.generate("yellow square on black")
    user.wait(lambda: "Done: yellow square on black." in user.window.rooms.notices.texts())


def luminance(colour):
    linear = [
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4
        for c in QColor(colour).getRgbF()
    ]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("colours", [theme.DARK, theme.LIGHT])
def test_text_has_enough_contrast_on_every_ground(colours):
    for ground in colours[:3]:
        for ink in colours[3:]:
            low, high = sorted(map(luminance, (ground, ink)))
            assert (high + 0.05) / (low + 0.05) >= 4.5, (ground, ink)
