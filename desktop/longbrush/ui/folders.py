"""Showing and moving the folders of the pictures, the models and the library."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QDialog, QLayout, QMessageBox, QWidget

from longbrush.core.folders import FolderKind, FolderMove, MoveStage, unfinished_move
from longbrush.core.home import Home
from longbrush.core.setup.moving.mover import MoveResult, cancel_move, run_move, start_move
from longbrush.core.setup.moving.planning import MovePlan, plan_move
from longbrush.core.setup.moving.wording import describe_cancelled, describe_progress
from longbrush.core.studio import Studio
from longbrush.state.background import Background, TaskQueue
from longbrush.state.signals import NoticeAction
from longbrush.state.task import TICK_MS, BackgroundTask
from longbrush.state.workspace import Workspace
from longbrush.ui.dialogs import ask_folder, confirm
from longbrush.ui.layouts import STRETCH, column, labelled, lay_out_dialog, row
from longbrush.ui.widgets import (
    ElidedLabel,
    ProgressBar,
    button,
    icon_button,
    label,
    named,
    open_folder,
    show_text,
    styled,
)
from longbrush_agent.contract.errors import ErrorCode, LongbrushError
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.progress import ProgressReporter

HINT = "Models are those that you download or train. The library holds stars, boards and jobs."


def _reporter(task: BackgroundTask) -> ProgressReporter:
    def show(stage: str, done: int, total: int) -> None:
        task.report(describe_progress(stage, done, total), done, total)

    return ProgressReporter(stop=task.stop, show=show)


class FoldersPanel(QWidget):
    """The three folders, each with a button that moves it. A move goes on when this is hidden."""

    resized = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._task = workspace, BackgroundTask()
        self._unfinished: FolderMove | None = None
        self.question: QMessageBox | None = None
        self.paths = {kind: ElidedLabel("muted") for kind in FolderKind}
        self.move_buttons = {
            kind: named(button("Move…", partial(self._ask_where, kind)), f"Move the {kind} folder")
            for kind in FolderKind
        }
        self.status, self.meter = label(HINT, "muted", wrap=True), ProgressBar()
        self.pause = button("Pause", lambda: self._task.stop.set())
        self.resume = button("Continue the move", self._run)
        self.cancel = button("Cancel the move", self._cancel)
        buttons = row(self.pause, self.resume, self.cancel, STRETCH)
        self.setLayout(column(*map(self._row, FolderKind), self.status, self.meter, buttons))
        workspace.opened.connect(self.refresh)
        self._show_buttons()

    def refresh(self) -> None:
        """Read where the folders are, which may wait on a sleeping drive."""
        home = self._workspace.home

        def read() -> tuple[dict[FolderKind, tuple[Path, bool]], FolderMove | None]:
            folders = {it.kind: (it.path, it.is_missing) for it in map(home.folder, FolderKind)}
            return folders, unfinished_move(home.root)

        def show(found: tuple[dict[FolderKind, tuple[Path, bool]], FolderMove | None]) -> None:
            folders, self._unfinished = found
            for kind, (path, is_missing) in folders.items():
                styled(self.paths[kind], "failure" if is_missing else "muted")
                self.paths[kind].setText(f"Not found: {path}" if is_missing else str(path))
            if (move := self._unfinished) and self.status.text() == HINT:
                self._say(f"The move of your {move.kind} to {move.target} is unfinished.")
            self._show_buttons()

        self._workspace.background.run(TaskQueue.OWN_THREAD, read, show, self._show_error)

    def move_to(self, kind: FolderKind, folder: Path, without_files: bool = False) -> None:
        """Check a move, and ask before starting it."""

        def refused(error: LongbrushError) -> None:
            self._say(HINT)
            if error.code == ErrorCode.MISSING_FOLDER and not without_files:
                text = (
                    f"{error.problem.message} If it is on an unplugged drive, cancel and connect "
                    f"that. Or start afresh in the new folder, without the {kind} that it held."
                )
                afresh = partial(self.move_to, kind, folder, True)
                self.question = confirm(self, "Start afresh", text, afresh)
            else:
                self._show_error(error)

        if studio := self._workspace.studio:
            self._say("Checking the folder…")
            work = partial(plan_move, studio, kind, folder, without_files)
            self._workspace.background.run(TaskQueue.OWN_THREAD, work, self._confirm, refused)

    def _row(self, kind: FolderKind) -> QLayout:
        def reveal() -> None:
            open_folder(self._workspace.home.folder(kind).path)

        show = icon_button("folder", f"Open the {kind} folder", reveal)
        shown = named(self.paths[kind], f"The {kind} folder")
        return labelled(kind.capitalize(), shown, show, self.move_buttons[kind])

    def _ask_where(self, kind: FolderKind) -> None:
        ask_folder(self, f"Move your {kind} to", partial(self.move_to, kind))

    def _confirm(self, plan: MovePlan) -> None:
        self._say(HINT)
        if not plan.takes_files:
            self._run(plan)
            return
        reopens = " Longbrush reopens to finish." if plan.kind == FolderKind.LIBRARY else ""
        text = (
            f"Move your {plan.kind} ({format_size(plan.size_bytes)}) to {plan.target}?\n\n"
            "Every file is copied and checked before the old one is deleted, and your other files "
            f"stay where they are. You can go on working meanwhile.{reopens}"
        )
        self.question = confirm(self, "Move", text, partial(self._run, plan), kind="")

    def _run(self, plan: MovePlan | None = None) -> None:
        def work(studio: Studio) -> MoveResult:
            if plan:
                start_move(studio, plan)
            return run_move(studio, _reporter(task), copy_only=True)

        def tick() -> None:
            self.status.setText(task.stage or self.status.text())
            self.meter.set_fraction(task.share)

        if (studio := self._workspace.studio) and not self._task.running:
            self._task = task = BackgroundTask()
            background = self._workspace.background
            task.start(background, partial(work, studio), self._ended, self._failed, tick)
            self.meter.set_fraction(0)
            self._say("Starting the move…")

    def _ended(self, result: MoveResult) -> None:
        move, workspace = result.move, self._workspace
        if result.is_done:
            text = " ".join([f"Your {move.kind} folder is now {move.target}.", *result.warnings])
            self._say(text)
            if not self.isVisible():
                workspace.warned.emit(text)
        elif move.stage == MoveStage.COPIED:
            self._say(text := "The library is copied. Longbrush switches to it as it reopens.")
            if self.isVisible():
                self._reopen()
            else:
                workspace.signals.offer.emit(text, [NoticeAction("Reopen now", self._reopen)])
        else:
            self._say(f"The move is paused. Your {move.kind} folder is still {move.source}.")
        self.refresh()

    def _reopen(self) -> None:
        if self._workspace.jobs.preparing:  # they are not stored yet
            QTimer.singleShot(TICK_MS, self, self._reopen)
        else:
            self._workspace.signals.reopen.emit()

    def _cancel(self) -> None:
        def cancelled(move: FolderMove) -> None:
            self._say(describe_cancelled(move))
            self.refresh()

        if studio := self._workspace.studio:
            self._say("Deleting the copies…")
            work = partial(cancel_move, studio)
            self._workspace.background.run(TaskQueue.OWN_THREAD, work, cancelled, self._failed)

    def _failed(self, error: LongbrushError) -> None:
        self._show_error(error)
        if not self.isVisible():
            self._workspace.failed.emit(error)
        self.refresh()

    def _show_error(self, error: LongbrushError) -> None:
        self._say(str(error), "failure")

    def _say(self, text: str, kind: str = "muted") -> None:
        show_text(self.status, text, kind)
        self._show_buttons()

    def _show_buttons(self) -> None:
        is_running, is_open = self._task.running, self._workspace.studio is not None
        for each in self.move_buttons.values():
            each.setEnabled(is_open and not is_running and not self._unfinished)
        for busy in (self.meter, self.pause):
            busy.setVisible(is_running)
        for each in (self.resume, self.cancel):
            each.setVisible(is_open and not is_running and self._unfinished is not None)
        self.resized.emit()


class LibrarySwitchDialog(QDialog):
    """Finishes the library's move before the window opens. `notices` say how that went."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self.notices: list[str] = []
        self._task, self._background = BackgroundTask(), Background()
        status, meter = label("Opening the library…", "muted"), ProgressBar()
        heading, later = label("Moving your library", "title"), button("Not now", self.reject)
        items = heading, column(status, meter), row(STRETCH, later)
        lay_out_dialog(self, "Longbrush", *items, width_px=400)

        def tick() -> None:
            status.setText(self._task.stage or status.text())
            meter.set_fraction(self._task.share)

        def failed(error: LongbrushError) -> None:
            self._end([str(error)])

        self._task.start(self._background, partial(self._switch, home), self._end, failed, tick)

    def reject(self) -> None:
        """Stop at the next safe point, and open the library wherever it then is."""
        self._task.stop.set()

    def _switch(self, home: Home) -> list[str]:
        studio = Studio(home)
        try:
            result = run_move(studio, _reporter(self._task))
            result.studio.library.close()
        finally:
            studio.library.close()
        done = [f"Your library folder is now {result.move.target}."] if result.is_done else []
        return [*done, *result.warnings]

    def _end(self, notices: list[str]) -> None:
        self.notices = notices
        self.accept()
