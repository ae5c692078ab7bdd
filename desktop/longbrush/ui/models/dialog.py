"""Real models: starters that fit the card, and those that the user already has."""

from PySide6.QtWidgets import QDialog, QFileDialog, QFrame, QLineEdit, QWidget

from longbrush.core.library.models import KnownModel
from longbrush.core.library.starters import Starter, recommend
from longbrush.state.workspace import Workspace
from longbrush.ui.hosts.wording import describe_devices, host_title
from longbrush.ui.widgets import (
    STRETCH,
    Meter,
    OneLine,
    button,
    column,
    frame,
    icon_button,
    label,
    row,
    scrolling,
    styled,
)
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.files import format_size


class StarterCard(QFrame):
    def __init__(self, workspace: Workspace, starter: Starter) -> None:
        super().__init__()
        styled(self, "card")
        self._workspace, self._starter = workspace, starter
        self._asking = False
        self._asked_on: set[str] = set()
        self._error = ""
        self.fit, self.note, self._meter = label(kind="muted", wrap=True), label(wrap=True), Meter()
        self.action = button("", self._act)
        text = column(
            label(starter.title, "heading"), label(starter.summary, wrap=True), self.fit, gap=1
        )
        head = row(text, self.action, gap=4)
        head.setStretch(0, 1)
        self.setLayout(column(head, self._meter, self.note, margin=3))
        for signal in (workspace.jobs.changed, workspace.models.changed):
            signal.connect(self._show)
        self._show()

    def _show(self) -> None:
        starter, hosts = self._starter, self._workspace.hosts
        known = self._workspace.models.find(starter.hub_id)
        size = format_size(known.files.size) if known else f"About {starter.download_gb} GB"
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
        styled(self.note, kind).setText(note)
        self.note.setVisible(bool(note))
        self._meter.setVisible(self._fetch is not None)
        self._meter.set_share(self._fetch.share if self._fetch else 0)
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

        def added(models: list[KnownModel], warnings: list[str]) -> None:
            self._workspace.models.chosen.emit(models[0].source)
            jobs.fetch_model(models[0].source, finish, finish)

        for view in jobs.views():  # an earlier try that failed or was cancelled
            if not view.job.state.is_open and not view.job.total:
                jobs.dismiss(view.job)
        self._asking, self._error = True, ""
        self._show()
        self._workspace.models.add(self._starter.hub_id, added, finish)


class ModelsDialog(QDialog):
    def __init__(self, workspace: Workspace, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Models")
        self._workspace, self._models = workspace, workspace.models
        self._host_note = label(kind="muted", wrap=True)
        self.cards = [StarterCard(workspace, starter) for starter in self._models.starters]
        self.source = QLineEdit(placeholderText="A folder, or a hub id like owner/name")
        self.source.returnPressed.connect(self._add)
        self.add = button("Add", self._add)
        self.outcome = label(kind="muted", wrap=True)
        self._list = column()
        starters = column(label("Start with a real model", "title"), self._host_note, *self.cards)
        own = column(
            label("Your own models", "title"),
            label(
                "SD 1.5 and SDXL in the diffusers layout. Files stay where they are.",
                "muted",
                wrap=True,
            ),
            row(self.source, button("Browse…", self._browse), self.add),
            self.outcome,
            self._list,
        )
        content = scrolling(column(starters, own, STRETCH, gap=6, margin=5))
        self.setLayout(column(content, row(STRETCH, button("Close", self.accept), margin=4), gap=0))
        self.resize(680, 600)
        self.outcome.hide()
        self._models.changed.connect(self._list_models)
        self._models.reading.connect(self._say)
        workspace.hosts.changed.connect(self._name_host)
        self._list_models()
        self._name_host()

    def _name_host(self) -> None:
        status = self._workspace.hosts.status()
        devices = f" ({describe_devices(status.devices)})" if status.devices else ""
        self._host_note.setText(
            f"{host_title(status.host)}{devices} downloads it from Hugging Face, once."
        )

    def _list_models(self) -> None:
        while (item := self._list.takeAt(0)) and (widget := item.widget()):
            widget.hide()
            widget.deleteLater()
        for model in self._models.models:
            if not model.is_practice:
                self._list.addWidget(self._model_row(model))

    def _model_row(self, model: KnownModel) -> QWidget:
        name, facts = OneLine(), OneLine("muted")
        name.setText(model.ref.name)
        parts = (family_named(model.ref.family).label, format_size(model.files.size), model.source)
        facts.setText(" · ".join(parts))
        remove = icon_button("close", "Remove from the list", lambda: self._models.remove(model))
        return frame(row(column(name, facts, gap=0), remove))

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(
            self, "Choose a model, or a folder of models"
        ):
            self.source.setText(folder)
            self._add()

    def _add(self) -> None:
        text = self.source.text().strip().strip('"')
        if text and self.add.isEnabled():
            self.add.setEnabled(False)
            self._say("Looking…")
            self._models.add(text, self._added, lambda error: self._added([], [str(error)]))

    def _added(self, models: list[KnownModel], warnings: list[str]) -> None:
        self.add.setEnabled(True)
        if models:
            self.source.clear()
            self._models.chosen.emit(models[0].source)
        names = [f"Added {', '.join(model.ref.name for model in models)}."] if models else []
        self._say("\n".join([*names, *warnings]), "muted" if models else "failure")

    def _say(self, text: str, kind: str = "muted") -> None:
        styled(self.outcome, kind).setText(text)
        self.outcome.show()
