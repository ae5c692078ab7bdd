"""The Help menu's dialogs."""

from importlib.metadata import version

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMessageBox, QWidget

from longbrush.core.doctor import run_checks
from longbrush.core.wording import Finding
from longbrush.state.background import TaskQueue
from longbrush.state.workspace import Workspace
from longbrush.ui.create.prompt import PromptEdit
from longbrush.ui.dialogs import show_lines

_PROMPT_SHORTCUTS = (
    "Ctrl+Up, Ctrl+Down\t\tWeight the selection",
    "Ctrl+Space\t\tComplete",
    "Ctrl+Shift+V\t\tPaste as plain words",
)


def show_shortcuts(window: QWidget) -> None:
    """List the shortcuts of the menus and of the visible room."""
    native, lines = QKeySequence.SequenceFormat.NativeText, dict[str, None]()
    for owner in filter(QWidget.isVisible, [window, *window.findChildren(QWidget)]):
        menus = (action.menu() for action in owner.actions())
        inner: list[QAction] = [
            it for menu in menus if isinstance(menu, QWidget) for it in menu.actions()
        ]
        for action in (*owner.actions(), *inner):
            if keys := ", ".join(each.toString(native) for each in action.shortcuts()[:2]):
                lines[f"{keys}\t\t{action.text().replace('&', '')}"] = None
        if isinstance(owner, PromptEdit):
            lines |= dict.fromkeys(_PROMPT_SHORTCUTS)
    show_lines(window, "Keys, here and everywhere", lines)


def show_check_up(workspace: Workspace, window: QWidget) -> None:
    def show(findings: list[Finding]) -> None:
        lines = (
            f"{'✓' if it.passed else '✗'} {it.question}: {it.detail or 'yes'}" for it in findings
        )
        show_lines(window, "Check-up", [*lines, "", "This report holds no secret."])

    if studio := workspace.studio:
        workspace.background.run(TaskQueue.OWN_THREAD, lambda: list(run_checks(studio)), show)


def show_about(window: QWidget) -> None:
    lines = [
        "A desktop studio for diffusion pictures.",
        "MIT licence. It uses Qt through PySide6, under the LGPL. Models have their own licences.",
    ]
    title = f"Longbrush {version('longbrush')}"
    QMessageBox(QMessageBox.Icon.NoIcon, title, "\n\n".join([title, *lines]), parent=window).open()
