"""The card of a recommended starter model, with its download."""

from PySide6.QtWidgets import QFrame

from longbrush.core.library.models.folders import ScanResult
from longbrush.core.library.models.starters import Starter, recommend
from longbrush.state.workspace import Workspace
from longbrush.ui.hosts.wording import host_title
from longbrush.ui.layouts import column, row
from longbrush.ui.widgets import ProgressBar, button, label, show_text, styled
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import format_size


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
        self.action = button("", self._act)
        about = label(starter.title, "heading"), label(starter.summary, wrap=True)
        text = column(*about, self.fit, gap=1)
        head = row(text, self.action, gap=4, grow=0)
        self.setLayout(column(head, self._meter, self.note, margin=3))
        for signal in (workspace.jobs.changed, workspace.models.changed):
            signal.connect(self._show)
        self._show()

    def _show(self) -> None:
        starter, hosts = self._starter, self._workspace.hosts
        known = self._workspace.models.find(starter.hub_id)
        size = format_size(known.files.size) if known else f"About {starter.download_gb:g} GB"
        licence = [f"licence: {known.licence}"] if known and known.licence else []
        self.fit.setText(" · ".join([size, self._verdict(), *licence]))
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
        elif last:
            note = f"{last.stage}. {last.problem or ''}".strip()
        elif hosts.current in self._asked_on:
            note = f"It is on {host_title(hosts.current)}, and chosen for your next picture."
        show_text(self.note, note, kind)
        self._meter.setVisible(self._fetch is not None)
        self._meter.set_fraction(self._fetch.share if self._fetch else 0)
        self.action.setText("Cancel" if self._fetch else "Use" if known else "Download")
        self.action.setEnabled(not self._asking)

    def _verdict(self) -> str:
        device = next(iter(self._workspace.hosts.status().devices), None)
        needs = f"needs {self._starter.needs_gb} GB of GPU memory"
        if device is None:
            return needs
        if not self._starter.fits(device):
            return f"{needs}: too large for this host"
        if device.kind == "cpu":
            return f"{needs}; on this host's CPU, minutes a picture"
        best = recommend(self._workspace.models.starters, device) == self._starter
        return "recommended for this card" if best else "fits this card"

    def _act(self) -> None:
        jobs, host = self._workspace.jobs, self._workspace.hosts.current
        if self._fetch:
            jobs.cancel(self._fetch.job)
            return

        def finish(error: LongbrushError | None = None) -> None:
            self._asking, self._error = False, str(error or "")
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
