"""Window and desktop notifications for long jobs that have ended."""

from datetime import datetime

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QApplication, QSystemTrayIcon, QWidget

from longbrush.core.jobs.wording import job_title
from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.state.workspace import Workspace

LONG_S = 120


class Notifier(QObject):
    def __init__(self, workspace: Workspace, window: QWidget) -> None:
        super().__init__(window)
        self._workspace, self._window = workspace, window
        self._tray: QSystemTrayIcon | None = None
        workspace.jobs.closed.connect(self._notify)

    def _notify(self, job: StoredJob) -> None:
        age_s = (datetime.now().astimezone() - job.created_at).total_seconds()
        is_long = job.job.is_long or age_s > LONG_S
        if not is_long or job.state == JobState.CANCELLED:
            return
        text = f"{'Done' if job.state == JobState.DONE else 'Failed'}: {job_title(job)[:80]}."
        if job.state == JobState.DONE:  # a failure has its own notice
            self._workspace.warned.emit(text)
        if self._workspace.preferences.notify and not self._window.isActiveWindow():
            QApplication.alert(self._window)
            if QSystemTrayIcon.isSystemTrayAvailable():
                is_billing = any(each.state.is_on for each in self._workspace.rentals.live)
                self._show_in_tray(f"{text} A rented machine is still on." if is_billing else text)

    def _show_in_tray(self, text: str) -> None:
        if self._tray is None:
            self._tray = QSystemTrayIcon(self._window.windowIcon(), self)
            self._tray.activated.connect(self._window.activateWindow)
            self._tray.messageClicked.connect(self._window.activateWindow)
        self._tray.show()
        # Some desktops read markup in a notification.
        self._tray.showMessage("Longbrush", text.replace("<", "‹").replace(">", "›"))
