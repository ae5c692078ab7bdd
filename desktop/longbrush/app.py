"""The window's entry point."""

import contextlib
import ctypes
import gc
import logging
import os
import signal
import subprocess
import sys
from types import TracebackType

from longbrush.core.folders import MoveStage, unfinished_move
from longbrush.core.home import Home
from longbrush.core.launcher import window_command
from longbrush.core.studio import Studio, log_to_file
from longbrush_agent.contract.build import detached_options
from longbrush_agent.contract.errors import LongbrushError, as_error

_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
log = logging.getLogger(__name__)


def run_window() -> int:
    if sys.platform == "linux" and not any(map(os.environ.get, _DISPLAY_VARIABLES)):
        remedy = "The commands need none: see `longbrush --help`."
        return _fail_to_start("there is no display.", remedy)
    try:
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        remedy = "Delete .venv, and start it again with ./run or run.bat."
        return _fail_to_start(f"{error}.", remedy)
    from longbrush.state.preferences import load_preferences
    from longbrush.state.workspace import Workspace
    from longbrush.ui import scheme

    home = Home.find()
    app, preferences = QApplication(["Longbrush"]), load_preferences(home.window)
    app.setDesktopFileName("longbrush")
    scheme.choose(preferences.scheme)
    from longbrush.ui.appearance import Appearance
    from longbrush.ui.theme import apply_palette, apply_style_sheet
    from longbrush.ui.window import MainWindow

    gc.freeze()
    gc.enable()
    apply_palette(app)
    notices = []
    if _is_ready_to_switch(home):
        from longbrush.ui.folders import LibrarySwitchDialog

        apply_style_sheet(app)
        (dialog := LibrarySwitchDialog(home)).exec()
        home, notices = Home.find(), dialog.notices
        preferences = load_preferences(home.window)
    log_to_file(home)
    workspace = Workspace(home, preferences)
    window = MainWindow(workspace)
    apply_style_sheet(app)
    workspace.opened.connect(Appearance(app, preferences).update)  # a late drive brings its own

    def show_bug(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        log.error("a slot failed", exc_info=(kind, error, trace))
        workspace.failed.emit(as_error(error))

    def leave(*signal_and_frame: object) -> None:
        window.close_anyway()
        app.exit()

    reopens = False

    def reopen() -> None:
        nonlocal reopens
        reopens = True
        leave()

    workspace.signals.reopen.connect(reopen)
    if notices:
        workspace.opened.connect(lambda: workspace.warned.emit(" ".join(notices)))
    sys.excepthook = show_bug
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, leave)
    window.show()
    workspace.open(Studio)
    status = app.exec()
    workspace.close()
    if reopens:
        subprocess.Popen(window_command(), **detached_options())
    return status


def _is_ready_to_switch(home: Home) -> bool:
    """Tell whether the library has been copied, and is waiting for the window to reopen."""
    with contextlib.suppress(LongbrushError, OSError):  # opening the library reports it
        return bool((move := unfinished_move(home.root)) and move.stage == MoveStage.COPIED)
    return False


def _fail_to_start(cause: str, remedy: str) -> int:
    text = f"Longbrush cannot open its window: {cause} {remedy}"
    if sys.platform == "win32" and sys.stderr is None:  # started with no console
        ctypes.windll.user32.MessageBoxW(None, text, "Longbrush", 0x10)
    print(text, file=sys.stderr)
    return 1
