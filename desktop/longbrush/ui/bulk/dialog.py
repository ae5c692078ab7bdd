"""The dialog that plans a bulk render: its content, test pictures, and where it runs."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QPixmap
from PySide6.QtWidgets import QDialog, QGridLayout, QLabel, QMessageBox, QRadioButton, QWidget

from longbrush.core.bulk.request import BulkRequest
from longbrush.core.hosts.store import LOCAL
from longbrush.core.recipes.draft import JobDraft
from longbrush.core.studio import Studio
from longbrush.state.background import TaskQueue
from longbrush.state.bulk import PROOFS, SAMPLES, BulkState
from longbrush.state.image_cache import read_image
from longbrush.state.workspace import Workspace
from longbrush.ui.bulk.content import BulkContentForm, source_title
from longbrush.ui.bulk.lanes import LanesForm
from longbrush.ui.dialogs import confirm
from longbrush.ui.layouts import STRETCH, column, frame, lay_out_dialog, row, scroll_area
from longbrush.ui.theme import STEP
from longbrush.ui.widgets import ElidedLabel, button, label, named, show_text, styled
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.wording import plural

FORM_PX, PROOF_PX = 450, 96


class BulkDialog(QDialog):
    def __init__(
        self, workspace: Workspace, studio: Studio, wish: BulkRequest, parent: QWidget
    ) -> None:
        super().__init__(parent)
        self._workspace, self.state = workspace, BulkState(workspace, studio)
        self.state.setParent(self)
        self.content_form = BulkContentForm(workspace, wish)
        self.lanes = LanesForm(studio, workspace.background)
        self.here, self.spot = QRadioButton(), QRadioButton()
        self.here.setChecked(True)
        self.count = label(kind="heading")
        self.samples = [ElidedLabel("muted") for _ in range(SAMPLES)]
        self.draw_proofs = button("Draw test pictures", self.state.draw_proofs)
        self._proof_stage = ElidedLabel("muted")
        self.proofs = [
            named(styled(QLabel(), "well"), f"Test picture {n + 1}") for n in range(PROOFS)
        ]
        self._shown_proofs: list[Path] = []
        self.options = [[label(), label(), label(), label("", "muted", wrap=True)] for _ in "12"]
        self.verdict, self.notes = label(wrap=True), label(wrap=True)
        self.go = button("Start", self._start)
        self.consent: QMessageBox | None = None
        self._lay_out(source_title(wish))
        self.content_form.changed.connect(self._plan)
        self.lanes.changed.connect(lambda: self.state.set_lanes(self.lanes.request()))
        self.spot.toggled.connect(self._show)
        self.spot.clicked.connect(lambda: self._forms.ensureWidgetVisible(self.lanes.cap))
        self.state.changed.connect(self._show)
        self.state.started.connect(self._started)
        self.finished.connect(self.state.close)
        self.state.set_lanes(self.lanes.request())
        self.lanes.keys_changed.connect(self.state.read_keys)
        self.state.read_keys(self._choose_keyed_cloud)
        self._plan()

    def _choose_keyed_cloud(self) -> None:
        if not self.spot.isChecked():
            self.lanes.prefer(self.state.keyed_clouds)

    def _lay_out(self, source: str) -> None:
        where = column(label("Where", "heading"), self.here, self.spot, self.lanes)
        what = column(label("What", "heading"), self.content_form)
        forms = column(what, where, STRETCH, gap=4, margin=(0, 0, 2, 0))
        self._forms = scroll_area(forms)
        self._forms.setFixedWidth(FORM_PX)
        for proof in self.proofs:
            proof.setFixedSize(PROOF_PX, PROOF_PX)
            proof.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._proof_row = frame(row(*self.proofs, STRETCH))
        table = QGridLayout()
        table.setHorizontalSpacing(5 * STEP)
        table.setVerticalSpacing(STEP)
        table.setColumnStretch(0, 1)
        for at, (title, time, cost, basis) in enumerate(self.options):
            table.addWidget(title, 3 * at, 0)
            table.addWidget(time, 3 * at, 1, Qt.AlignmentFlag.AlignRight)
            table.addWidget(cost, 3 * at, 2, Qt.AlignmentFlag.AlignRight)
            table.addWidget(basis, 3 * at + 1, 0, 1, 3)
        table.setRowMinimumHeight(2, STEP)
        self._table = frame(column(table, self.verdict, gap=3, margin=3), "card")
        right = column(
            column(self.count, *self.samples, gap=1),
            self.notes,
            column(row(self.draw_proofs, self._proof_stage), self._proof_row),
            self._table,
            STRETCH,
            gap=4,
        )
        head = column(label("Bulk render", "title"), label(source, "muted", wrap=True), gap=1)
        foot = row(STRETCH, button("Cancel", self.reject), self.go)
        body = row(self._forms, scroll_area(right), gap=4)
        lay_out_dialog(self, "Bulk render", head, body, foot, size=(980, 680), grow=1)

    def _plan(self) -> None:
        try:
            self.state.set_request(self.content_form.request())
        except LongbrushError as error:
            self.state.set_request(error)

    def _show(self) -> None:
        state, bulk, is_spot = self.state, self.state.bulk, self.spot.isChecked()
        host = "this computer" if state.host == LOCAL else state.host
        self.here.setText(f"On {host}, whenever nothing else is waiting".replace("&", "&&"))
        self.spot.setText(f"On spot machines, managed from {host}".replace("&", "&&"))
        checked = state.checked_count
        checking = f"Checking… {checked:,} recipes" if checked else "Checking…"
        waiting = "It cannot be drawn" if state.error else checking
        self.count.setText(plural(bulk.count, "picture") if bulk else waiting)
        samples = list(dict.fromkeys(state.samples)) if bulk else []
        for at, line in enumerate(self.samples):
            line.setText(samples[at] or "(no prompt)" if at < len(samples) else "")
            line.setVisible(at < len(samples))
        notes = [str(state.error)] if state.error else bulk.draft.warnings if bulk else ()
        show_text(self.notes, "\n".join(notes), "failure" if state.error else "")
        self.draw_proofs.setEnabled(bool(bulk) and not state.proof_stage)
        self._proof_stage.setText(state.proof_stage or f"{PROOFS} of them, on {host}")
        self._show_proofs()
        self._show_estimates()
        self.lanes.set_chosen(is_spot)
        self.go.setEnabled(bulk is not None)
        self.go.setText("Launch…" if is_spot else "Start")
        styled(self.go, "spend" if is_spot or self._workspace.hosts.is_paid(state.host) else "")

    def _show_estimates(self) -> None:
        self._table.setVisible(self.state.estimates is not None)
        if not (estimates := self.state.estimates):
            return
        there = ("", "", "", "")
        if estimates.lanes:
            there = (*estimates.lanes.cells, estimates.lanes.basis)
        elif self.spot.isChecked():
            title = f"Spot machines on {self.lanes.cloud.currentText()}"
            there = title, "", "", "There is no key for them yet. Press Key… to get an estimate."
        here = (*estimates.here.cells, estimates.here.basis)
        for cells, texts in zip(self.options, (here, there), strict=True):
            for cell, text in zip(cells, texts, strict=True):
                show_text(cell, text)
        show_text(self.verdict, estimates.verdict)

    def _show_proofs(self) -> None:
        paths = [picture.path for picture in self.state.proofs]
        self._proof_row.setVisible(bool(paths or self.state.proof_stage))
        if paths != self._shown_proofs:
            self._shown_proofs, side_px = paths, round(PROOF_PX * self.devicePixelRatioF())
            for proof in self.proofs[len(paths) :]:
                proof.clear()
            for proof, path in zip(self.proofs, paths, strict=False):
                read = partial(read_image, path, side_px)
                show = partial(self._set_proof, proof)
                self._workspace.background.run(TaskQueue.PICTURES, read, show)

    def _set_proof(self, proof: QLabel, image: QImage) -> None:
        image.setDevicePixelRatio(max(1, image.width(), image.height()) / PROOF_PX)
        proof.setPixmap(QPixmap.fromImage(image))

    def _start(self) -> None:
        if self.spot.isChecked():
            self.state.prepare_lanes(self._confirm_launch)
        elif self.state.bulk:
            self.go.setEnabled(False)
            self.state.start(self.state.bulk.draft)

    def _confirm_launch(self, draft: JobDraft, terms: list[str]) -> None:
        start = partial(self.state.start, draft)
        self.consent = confirm(self, "Agree and launch", "\n\n".join(terms), start, "spend")

    def _started(self, job_id: str) -> None:
        self.accept()
        self._workspace.signals.show_bulk_run.emit(job_id)
