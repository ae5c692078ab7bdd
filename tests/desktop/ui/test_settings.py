"""Taking the library to another folder, through the window."""

import os
from pathlib import Path

import platformdirs

from longbrush.core.home import Home, choose_home
from longbrush.core.setup.library_copy import copy_library
from longbrush.core.studio import Studio
from longbrush.state.preferences import Preferences, save_preferences
from longbrush.state.workspace import Workspace
from tests.support.desk import Desk
from tests.support.models import practice_copy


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
