"""The card of a recommended starter model, with its download."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QDialog, QFrame

from longbrush.core.library.models.folders import ScanResult
from longbrush.core.library.models.starters import GIB, Starter, recommend
from longbrush.state.workspace import Workspace
from longbrush.ui.hosts.wording import host_in_sentence
from longbrush.ui.layouts import column, row
from longbrush.ui.widgets import ProgressBar, button, label, named, show_text, styled
from longbrush_agent.contract.errors import ErrorCode, LongbrushError
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.protocol import Device


def current_device(workspace: Workspace) -> Device | None:
    """Return the current host's first device. A rented GPU is known before its machine is on."""
    hosts = workspace.hosts
    if devices := hosts.status().devices:
        return devices[0]
    host = hosts.host(hosts.current)
    if host and (rental := workspace.rentals.get(host.rental)):
        return Device("cuda:0", rental.offer.gpu, int(rental.offer.vram_gb * GIB))
    return None


class StarterCard(QFrame):
    def __init__(self, workspace: Workspace, starter: Starter) -> None:
        super().__init__()
        styled(self, "card")
        self._workspace, self._starter = workspace, starter
        self._asking = False
        self._asked_on: set[str] = set()
        self._error = ""
        self.fit = label(kind="muted", wrap=True)
        self.note = label(wrap=True)
        self._meter = ProgressBar()
        self.rent = button("Rent a GPU that fits…", self._rent)
        named(self.rent, f"Rent a GPU that fits {starter.title}")
        self.action = button("", self._act)
        self.dialog: QDialog | None = None
        about = label(starter.title, "heading"), label(starter.summary, wrap=True)
        text = column(*about, self.fit, gap=1)
        head = row(text, self.rent, self.action, grow=0)
        self.setLayout(column(head, self._meter, self.note, margin=(3, 2, 3, 2)))
        for signal in (workspace.jobs.changed, workspace.models.changed):
            signal.connect(self._refresh)
        self._show()

    def showEvent(self, event: QShowEvent) -> None:
        self._show()

    def _refresh(self) -> None:
        if self.isVisible():
            self._show()

    def _show(self) -> None:
        starter, hosts = self._starter, self._workspace.hosts
        known = self._workspace.models.find(starter.hub_id)
        size = format_size(known.files.size) if known else f"About {starter.download_gb:g} GB"
        licence = [f"licence: {known.licence}"] if known and known.licence else []
        device = current_device(self._workspace)
        is_too_large = bool(device and not starter.fits(device))
        self.fit.setText(" · ".join([size, self._verdict(device), *licence]))
        mine = [
            view
            for view in self._workspace.jobs.views()
            if (view.job.host, view.job.total) == (hosts.current, 0)
            and view.job.job.plan.recipe.model.hub_id == starter.hub_id
        ]
        self._fetch = next((view for view in mine if view.job.state.is_open), None)
        last = self._fetch or next(reversed(mine), None)
        note, kind = (self._error, "failure") if self._error else ("", "muted")
        if self._asking:
            note = "Asking Hugging Face what it consists of"
        elif last and not self._error:
            note = f"{last.stage}. {last.problem or ''}".strip()
        elif hosts.current in self._asked_on and not self._error:
            note = f"It is on {host_in_sentence(hosts.current)}, and chosen for your next picture."
        show_text(self.note, note, kind)
        self._meter.setVisible(self._fetch is not None)
        self._meter.set_fraction(self._fetch.share if self._fetch else 0)
        verb = ("Use" if known else "Download") + (" anyway" if is_too_large else "")
        self.action.setText("Cancel" if self._fetch else verb)
        named(self.action, f"{self.action.text()}: {starter.title}")
        is_slow = bool(device and device.kind == "cpu")
        self.rent.setVisible((is_too_large or is_slow) and not self._fetch)
        self.action.setEnabled(not self._asking)

    def _verdict(self, device: Device | None) -> str:
        needs = f"needs {self._starter.needs_gb} GB of GPU memory"
        if device is None:
            return needs
        if not self._starter.fits(device):
            return f"{needs}: too large for this machine"
        if device.kind == "cpu":
            return f"{needs}; without one, minutes a picture"
        best = recommend(self._workspace.models.starters, device) == self._starter
        return "recommended for this GPU" if best else "fits this GPU"

    def _rent(self) -> None:
        from longbrush.ui.clouds.wizard import AddHostWizard  # it imports httpx and paramiko

        if studio := self._workspace.studio:
            self.dialog = wizard = AddHostWizard(
                self._workspace, studio, self.window(), self._starter
            )
            wizard.open_to_rent()

    def _explain(self, error: LongbrushError) -> str:
        """Word a failure without the advice about a mistyped name, since none was typed."""
        failed = f"{self._starter.title} was not downloaded."
        if error.code == ErrorCode.MISSING_MODEL:
            return f"{failed} Hugging Face no longer has it. Choose another, or update Longbrush."
        cause = error.__cause__ if error.code == ErrorCode.HUB_UNREACHABLE else None
        return f"{failed} {cause if isinstance(cause, LongbrushError) else error}"

    def _act(self) -> None:
        jobs, host = self._workspace.jobs, self._workspace.hosts.current
        if self._fetch:
            jobs.cancel(self._fetch.job)
            return

        def finish(error: LongbrushError | None = None) -> None:
            self._asking, self._error = False, self._explain(error) if error else ""
            if error is None:
                self._asked_on.add(host)
            self._show()

        def added(scan: ScanResult) -> None:
            self._workspace.models.chosen.emit(scan.models[0].source)
            jobs.fetch_model(scan.models[0].source, finish, finish)

        for view in jobs.views():  # an earlier try that failed or was cancelled
            if not view.job.state.is_open and not view.job.total:
                jobs.dismiss(view.job)
        self._asking, self._error = True, ""
        self._show()
        self._workspace.scanner.add(self._starter.hub_id, added, finish)
