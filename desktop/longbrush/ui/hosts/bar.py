"""The always-visible bar with the current host, its status and its menu."""

from typing import TYPE_CHECKING

from PySide6.QtWidgets import QComboBox, QDialog, QFrame, QMenu

from longbrush.core.hosts.engine import NoEngineError
from longbrush.core.hosts.store import LOCAL
from longbrush.core.renting.wording import UNGUARDED
from longbrush.core.sync.session import ConnectionPhase, HostStatus
from longbrush.state.rentals import LaunchProgress
from longbrush.state.workspace import Workspace
from longbrush.ui.dialogs import confirm
from longbrush.ui.hosts.auth import AuthDialog
from longbrush.ui.hosts.dialog import HostDialog
from longbrush.ui.hosts.wording import REMEDY_LABELS, describe_status, host_title
from longbrush.ui.inputs import fill_combo, ignoring_wheel
from longbrush.ui.layouts import row
from longbrush.ui.theme import icon
from longbrush.ui.widgets import ElidedLabel, button, icon_label, label, menu_button, named
from longbrush_agent.contract.errors import printable

if TYPE_CHECKING:
    from longbrush.ui.clouds.wizard import AddHostWizard


class HostBar(QFrame):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._hosts = workspace, workspace.hosts
        self._warned: set[str] = set()
        self.dialog: QDialog | None = None
        self.choice = ignoring_wheel(named(QComboBox(), "Draw on"))
        self.choice.setFixedWidth(200)
        self._mark, self.status = icon_label("waiting"), ElidedLabel()
        self.remedy = button("", self._apply_remedy)
        self.add = button("Add GPU…", self._add)
        self.costs = button("Costs…", self._show_costs)
        self.unguarded = label("No auto-stop", "muted")
        self.unguarded.setToolTip(f"<p>{UNGUARDED}</p>")
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self.fill_menu)
        more = menu_button("more", "More about this machine", self.menu)
        choice = label("Draw on", "heading"), self.choice, more
        status = self._mark, self.status, self.remedy, self.unguarded
        self.setLayout(row(*choice, *status, self.costs, self.add, margin=(4, 2, 0, 2)))
        self.choice.activated.connect(lambda: self._hosts.select(self.choice.currentData()))
        self._hosts.changed.connect(self._show)
        workspace.rentals.changed.connect(self._show)
        self._show()

    def fill_menu(self) -> None:
        name, host = self._hosts.current, self._hosts.host(self._hosts.current)
        remote = host is not None and not host.is_local
        self.menu.clear()
        rental = self._workspace.rentals.get(host.rental) if host else None
        if remote and not rental:
            self.menu.addAction("Edit…", lambda: self._open(HostDialog(self._hosts, host, self)))
        self.menu.addAction("Set up and test…", lambda: self._set_up(name))
        self.menu.addAction("Measure speed…", self.measure)
        self.menu.addAction("Check the GPU…", self.check_gpu)
        self.menu.addAction("Disk space…", self.show_disk)
        self.menu.addAction("Stop the agent", lambda: self._hosts.stop_agent(name))
        if remote:
            self.menu.addSeparator()
            self.menu.addAction("Forget its host key", lambda: self._hosts.forget_keys(name))
        if remote and not (rental and rental.is_live):
            self.menu.addAction("Remove…", self._confirm_removal)

    def show_launch(self, launching: LaunchProgress) -> None:
        if wizard := self._wizard():
            wizard.follow(launching)
            self._open(wizard)

    def _wizard(self) -> "AddHostWizard | None":
        from longbrush.ui.clouds.wizard import AddHostWizard  # it imports httpx and paramiko

        studio = self._workspace.studio
        return AddHostWizard(self._workspace, studio, self) if studio else None

    def _add(self) -> None:
        if wizard := self._wizard():
            wizard.ssh_line_wanted.connect(lambda: self._open(HostDialog(self._hosts, None, self)))
            wizard.local_wanted.connect(lambda: self._set_up(LOCAL))
            self._open(wizard)

    def _show_costs(self) -> None:
        from longbrush.ui.clouds.costs import CostsDialog

        self._open(CostsDialog(self._workspace.rentals, self))

    def measure(self) -> None:
        from longbrush.state.bench import BenchState
        from longbrush.ui.hosts.bench import BenchDialog

        workspace, host = self._workspace, self._hosts.host(self._hosts.current)
        if workspace.studio and host:
            bench = BenchState(workspace.studio, workspace.background)
            model = workspace.models.current
            self._open(BenchDialog(bench, host, model.source if model else None, self))

    def check_gpu(self) -> None:
        from longbrush.state.gpu_check import GpuCheckState
        from longbrush.ui.hosts.gpu_check import GpuCheckDialog

        if studio := self._workspace.studio:
            check = GpuCheckState(studio, self._workspace.background)
            self._open(GpuCheckDialog(check, self._hosts.current, self))

    def show_disk(self) -> None:
        from longbrush.state.host_disk import HostDiskState
        from longbrush.ui.hosts.disk import DiskDialog

        if studio := self._workspace.studio:
            state = HostDiskState(studio, self._workspace.background, self._hosts.current)
            self._open(DiskDialog(state, self))

    def _status_to_show(self) -> HostStatus:
        """Return the current host's status, or that of another which only this bar can help.

        The queue tells of other hosts that are off or out of reach."""
        current, *others = map(self._hosts.status, self._hosts.in_use())
        helpless = (it for it in others if it.phase == ConnectionPhase.NEEDS_HELP)
        return current if current.phase == ConnectionPhase.NEEDS_HELP else next(helpless, current)

    def _show(self) -> None:
        names = [host.name for host in self._hosts.hosts]
        if names != [self.choice.itemData(at) for at in range(self.choice.count())]:
            fill_combo(self.choice, {name: host_title(name) for name in names})
        self.choice.setCurrentIndex(self.choice.findData(self._hosts.current))
        status = self._status_to_show()
        mark, text = describe_status(status)
        self._mark.setPixmap(icon(mark).pixmap(16))
        title = host_title(status.host)
        is_clear = status.host == self._hosts.current or text.startswith(title)
        self.status.setText(text if is_clear else f"{title}: {text}")
        plain = "Start it" if status.phase == ConnectionPhase.STOPPED else "Try now"
        self.remedy.setText(REMEDY_LABELS.get(type(status.error), plain))
        stalled = ConnectionPhase.STOPPED, ConnectionPhase.NEEDS_HELP, ConnectionPhase.RETRYING
        self.remedy.setVisible(status.phase in stalled)
        host = self._hosts.host(self._hosts.current)
        self.unguarded.setVisible(bool(host and not host.is_local and not host.rental))
        self.costs.setVisible(any(each.ref for each in self._workspace.rentals.pages.rentals))
        for warning in {device.warning for device in status.devices} - {"", *self._warned}:
            self._warned.add(warning)
            self._workspace.warned.emit(printable(warning))

    def _apply_remedy(self) -> None:
        status = self._status_to_show()
        if isinstance(status.error, NoEngineError):
            self._set_up(LOCAL)
        elif status.error and type(status.error) in REMEDY_LABELS:
            self._open(AuthDialog(self._hosts, status.host, status.error, self))
        else:
            self._hosts.wake_session(status.host)

    def _set_up(self, name: str) -> None:
        dialog = HostDialog(self._hosts, self._hosts.host(name), self)
        dialog.setWindowTitle("Set up and test")
        dialog.set_up()
        self._open(dialog)

    def _confirm_removal(self) -> None:
        name, jobs = self._hosts.current, self._workspace.jobs.views()
        text, host, studio = f"Remove {name}?", self._hosts.host(name), self._workspace.studio
        if not (host and host.rental):
            text += " The machine is not touched: if you rent it, it goes on billing."
        if any(view.job.host == name and view.job.state.is_open for view in jobs):
            text += "\n\nIts unfinished jobs are given up, with any pictures that are still there."
        elif (
            host and host.installation and studio and studio.library.recovery.needs_collection(name)
        ):
            text += "\n\nThe library was rebuilt, and this machine may hold pictures that it lacks."
        self.dialog = confirm(self, "Remove", text, lambda: self._hosts.remove(name))

    def _open(self, dialog: QDialog) -> None:
        self.dialog = dialog  # a closed one lives on, since a set-up may still be reporting to it
        dialog.open()
