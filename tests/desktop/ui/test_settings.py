"""Taking the library to another folder, through the window."""

import os
from pathlib import Path

import platformdirs

from longbrush.core.folders import FolderKind
from longbrush.core.home import Home, choose_home
from longbrush.core.setup.library_copy import copy_library
from longbrush.core.studio import Studio
from longbrush.state.preferences import Preferences, save_preferences
from longbrush.state.workspace import Workspace
from tests.support.desk import Desk
from tests.support.gallery import drawn
from tests.support.models import edit_json, practice_copy


def test_a_copy_opens_with_the_model_that_was_chosen(open_window, desk, tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_data_path", lambda *_, **__: tmp_path / "usual")
    model = desk.studio.library.models.resolve(str(practice_copy(desk.home.root / "models" / "a")))
    user = open_window(desk)
    user.window.controls.choose_model(model.source)
    user.wait(lambda: desk.home.window.exists() and b"models" in desk.home.window.read_bytes())
    user.window.show_settings()
    panel, copy = user.window.settings.library_folder, Desk(tmp_path / "drive")

    panel.choose(tmp_path)
    user.wait(lambda: "holds no Longbrush library" in panel.status.text())
    panel.copy_to(copy.home.root)
    user.wait(panel.use_copy.isVisible)
    user.wait(lambda: panel.status.height() >= panel.status.heightForWidth(panel.status.width()))
    if folder := os.environ.get("SCREENSHOTS"):
        user.window.settings.grab().save(str(Path(folder, "library-copied.png")))
    user.click(panel.use_copy)
    user.wait(lambda: "start it again" in panel.status.text())
    assert Home.find() == Home(copy.home.root, copy.home.pictures, is_chosen=True)
    assert open_window(copy).window.controls.form().model == str(copy.home.root / "models" / "a")


def test_a_drive_that_is_plugged_in_late_brings_its_pictures_and_settings(
    qtbot, desk, tmp_path, monkeypatch
):
    monkeypatch.setattr(platformdirs, "user_data_path", lambda *_, **__: tmp_path / "usual")
    drive = copy_library(desk.studio, tmp_path / "drive")
    save_preferences(Home.at(drive).window, Preferences(notify=False))
    choose_home(drive)
    drive.rename(tmp_path / "unplugged")
    workspace = Workspace(Home.find(), Preferences())
    with qtbot.waitSignal(workspace.failed, timeout=30_000):
        workspace.open(Studio)
    with qtbot.waitSignal(workspace.opened, timeout=30_000):
        (tmp_path / "unplugged").rename(drive)
    workspace.close()
    assert (workspace.home.pictures, workspace.preferences.notify) == (drive / "pictures", False)


def test_folders_are_moved_in_settings(open_window, desk, tmp_path, qtbot, shot):
    def move(kind, folder):
        panel.question = None
        panel.move_to(kind, folder)
        user.wait(lambda: panel.question)
        shot(user.window.settings, panel.question)
        user.click(next(it for it in panel.question.buttons() if it.text() == "Move"))

    model = practice_copy(desk.home.root / "models" / "a")
    edit_json(model / "model_index.json", note="another model")
    desk.studio.library.models.resolve(str(model))
    (picture,) = drawn(desk.studio.library)
    user = open_window(desk)
    controls = user.window.controls
    controls.choose_model(str(model))
    controls.settings.steps.box.setValue(7)
    user.window.show_settings()
    panel = user.window.settings.folders
    panel.move_to(FolderKind.PICTURES, desk.home.root / "inner")
    user.wait(lambda: "is inside your library folder" in panel.status.text())
    for kind in (FolderKind.PICTURES, FolderKind.MODELS):
        move(kind, tmp_path / kind)
        user.wait(lambda kind=kind: panel.paths[kind].text() == str(tmp_path / kind))
    user.wait(lambda: controls.form().model == str(tmp_path / "models" / "a"))
    assert controls.form().steps == 7
    user.wait(lambda: user.workspace.history.newest.path.is_relative_to(tmp_path / "pictures"))
    assert not picture.path.exists()
    with qtbot.waitSignal(user.workspace.signals.reopen, timeout=60_000):
        move(FolderKind.LIBRARY, tmp_path / "library")
    user.wait(panel.cancel.isVisible)
    shot(user.window.settings)
    user.click(panel.cancel)
    user.wait(lambda: "The move is cancelled" in panel.status.text())
    assert not [*(tmp_path / "library").iterdir()]
