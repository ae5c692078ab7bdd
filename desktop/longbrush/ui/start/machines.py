"""The first step's choices: a rented GPU, this computer, or a machine that SSH reaches."""

import platform
import sys

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QWidget

from longbrush.core.hosts.engine import NoEngineError
from longbrush.core.hosts.nvidia import find_card
from longbrush.core.hosts.store import LOCAL
from longbrush.state.background import TaskQueue
from longbrush.state.workspace import Workspace
from longbrush.ui.hosts.dialog import HostDialog
from longbrush.ui.hosts.wording import describe_devices
from longbrush.ui.layouts import row
from longbrush.ui.option_button import OptionButton
from longbrush_agent.contract.errors import printable
from longbrush_agent.contract.providers import provider_titles

_SLOW = "so a real picture takes minutes."


class MachineChoices(QWidget):
    local_chosen = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._hardware = ""  # what is known of this computer without the engine
        self.dialog: QDialog | None = None
        self.rent = OptionButton("Rent a GPU", self._rent, "muted").describe(
            f"From {provider_titles()}, by the second. You see the price first, and set a cap."
        )
        self.local = OptionButton("Use this computer", self._use_this_computer, "muted")
        self.ssh = OptionButton("Connect over SSH", self._connect, "muted").describe(
            "A machine that you already have: a PC in the next room, a pod, Lambda or AWS."
        )
        self.setLayout(line := row(self.rent, self.local, self.ssh, margin=(0, 0, 0, 1)))
        for at in range(line.count()):
            line.setStretch(at, 1)

    def refresh(self) -> None:
        """Say what this computer has: from its engine, or else from NVIDIA's driver."""
        status = self._workspace.hosts.status(LOCAL)
        if status.devices and status.devices[0].kind != "cpu":
            text = f"It has: {describe_devices(status.devices)}."
        elif status.devices:
            text = f"It has no GPU that Longbrush can use, {_SLOW}"
        else:
            if not self._hardware:
                self._hardware = "Looking for its GPU…"
                self._workspace.background.run(TaskQueue.OWN_THREAD, _find_hardware, self._found)
            text = self._hardware
        if isinstance(status.error, NoEngineError):
            text += " It needs a download of up to 4 GB."
        self.local.describe(f"Free. {text}")

    def _found(self, hardware: str) -> None:
        self._hardware = hardware
        self.refresh()

    def _rent(self) -> None:
        from longbrush.ui.clouds.wizard import AddHostWizard  # it imports httpx and paramiko

        if studio := self._workspace.studio:
            self.dialog = wizard = AddHostWizard(self._workspace, studio, self.window())
            wizard.open_to_rent()

    def _use_this_computer(self) -> None:
        hosts = self._workspace.hosts
        hosts.select(LOCAL)
        self.local_chosen.emit()
        if isinstance(hosts.status(LOCAL).error, NoEngineError):
            self.dialog = dialog = HostDialog(hosts, hosts.host(LOCAL), self.window())
            dialog.setWindowTitle("Set up this computer")
            dialog.set_up()
            dialog.open()

    def _connect(self) -> None:
        self.dialog = HostDialog(self._workspace.hosts, None, self.window())
        self.dialog.open()


def _find_hardware() -> str:
    if gpu := find_card():
        name = printable(gpu.name)
        return f"It has: {name}." if gpu.best_build() else f"Its {name} or its driver is too old."
    if (sys.platform, platform.machine()) == ("darwin", "arm64"):
        return "It has Apple's own GPU."
    return f"It has no NVIDIA GPU, {_SLOW}"
