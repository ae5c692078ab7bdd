"""The menu bar. Each entry leads to something that a room also offers."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu

from longbrush.state.signals import CREATE, GALLERY, TRAIN
from longbrush.state.workspace import Workspace
from longbrush.ui.models.dialog import OWN

if TYPE_CHECKING:
    from longbrush.ui.window import MainWindow


def _add(menu: QMenu, text: str, act: Callable[[], object], *keys: str) -> QAction:
    action = menu.addAction(text)
    action.setShortcuts([QKeySequence(each) for each in keys])
    action.triggered.connect(lambda: act())
    return action


def add_menus(window: "MainWindow", workspace: Workspace) -> None:
    def ask_in(room: str) -> None:
        if workspace.studio:
            window.rooms.enter(room)
            workspace.signals.import_folder.emit(room)

    def generate() -> None:
        window.rooms.enter(CREATE)
        window.controls.generate()

    def add_models() -> None:
        window.show_models()
        if window.models_dialog:
            window.models_dialog.tabs[OWN].click()

    def show(what: str) -> None:
        from longbrush.ui import help  # imported late to shorten start-up

        {
            "keys": partial(help.show_shortcuts, window),
            "check-up": partial(help.show_check_up, workspace, window),
            "about": partial(help.show_about, window),
        }[what]()

    bar = window.menuBar()
    file = bar.addMenu("&File")
    _add(file, "&Import pictures…", partial(ask_in, GALLERY), "Ctrl+I")
    _add(file, "Add &models…", add_models, "Ctrl+M")
    _add(file, "&Train on a folder…", partial(ask_in, TRAIN))
    file.addSeparator()
    _add(file, "&Settings…", window.show_settings, "Ctrl+,").setMenuRole(
        QAction.MenuRole.PreferencesRole
    )
    _add(file, "&Quit", window.close, "Ctrl+Q")
    draw = bar.addMenu("&Draw")
    _add(draw, "&Generate", generate, "Ctrl+Return", "Ctrl+Enter")
    draw.addActions(window.controls.bulk_menu.actions())
    view = bar.addMenu("&View")
    for number, (name, tab) in enumerate(window.rooms.tabs.items(), 1):
        _add(view, f"&{name}", tab.click, f"Ctrl+{number}")
    hosts = bar.addMenu("H&ost")
    _add(hosts, "&Add a host, or rent one…", window.host_bar.add.click)
    _add(hosts, "&Costs…", window.host_bar.costs.click)
    hosts.addMenu(window.host_bar.menu).setText("&This host")
    help_menu = bar.addMenu("&Help")
    _add(help_menu, "&Keys", partial(show, "keys"), "F1")
    _add(help_menu, "&Check-up", partial(show, "check-up"))
    _add(help_menu, "&About Longbrush", partial(show, "about"))
