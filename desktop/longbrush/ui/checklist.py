"""The stages of a host's set-up, ticked off as they pass."""

from collections.abc import Iterable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QLabel, QPlainTextEdit, QWidget

from longbrush.core.hosts.stages import (
    FETCHED,
    NOT_FETCHED,
    SETUP_STAGES,
    STOP_FAILING,
    STOP_UNCONFIRMED,
    SetupStage,
)
from longbrush.ui.layouts import CollapsibleSection, column
from longbrush.ui.theme import STEP, icon
from longbrush.ui.widgets import ElidedLabel, icon_label, label, named


class SetupChecklist(QWidget):
    """A row per stage. The model's row shows only during a fetch, and advances independently."""

    def __init__(self, stages: Iterable[SetupStage] = SETUP_STAGES) -> None:
        super().__init__()
        self._stages = [*(stage for stage in stages if stage != SetupStage.MODEL), SetupStage.MODEL]
        self._current: SetupStage | None = None
        self._marks = {stage: icon_label("waiting") for stage in self._stages}
        self._titles = {stage: label(stage) for stage in self._stages}
        self._details: dict[SetupStage, QLabel] = {
            stage: ElidedLabel("muted") for stage in self._stages
        }
        self._details[SetupStage.MODEL] = label(kind="muted", wrap=True)  # it may hold a remedy
        self.log = named(QPlainTextEdit(readOnly=True, maximumBlockCount=2000), "Log")
        self.log.setFixedHeight(120)
        grid = QGridLayout()
        grid.setSpacing(3 * STEP)
        for at, stage in enumerate(self._stages):
            grid.addWidget(self._marks[stage], at, 0, Qt.AlignmentFlag.AlignTop)
            grid.addWidget(self._titles[stage], at, 1, Qt.AlignmentFlag.AlignTop)
            grid.addWidget(self._details[stage], at, 2)
        grid.setColumnStretch(2, 1)
        section = CollapsibleSection("Log", column(self.log))
        section.summary.hide()
        self.setLayout(column(grid, section))
        self._show_model(False)

    def start(self) -> None:
        self._current = None
        self._show_model(False)
        for stage in self._stages:
            self._mark(stage, "waiting")
            self._details[stage].setText("")

    def report(self, stage: SetupStage, detail: str) -> None:
        if stage == SetupStage.MODEL:
            self._report_model(detail)
        elif stage != self._current:
            for earlier in self._stages[: self._stages.index(stage)]:
                is_doubtful = self._details[earlier].text() in (STOP_UNCONFIRMED, STOP_FAILING)
                self._mark(earlier, "failed" if is_doubtful else "done")
            self._current = stage
            self._mark(stage, "working")
            self.log.appendPlainText(stage)
        if detail and detail != self._details[stage].text():
            self._details[stage].setText(detail)
            self.log.appendPlainText(f"  {detail}")

    def end(self, mark: str) -> None:
        self._mark(self._current or self._stages[0], mark)
        if mark == "failed":  # the fetch is given up with the set-up
            self._show_model(False)

    def _report_model(self, detail: str) -> None:
        if not self._details[SetupStage.MODEL].text():
            self.log.appendPlainText(SetupStage.MODEL)
        self._show_model(True)
        if detail.startswith(NOT_FETCHED):
            self._mark(SetupStage.MODEL, "failed")
        else:
            self._mark(SetupStage.MODEL, "done" if detail.startswith(FETCHED) else "working")

    def _show_model(self, shown: bool) -> None:
        for widgets in (self._marks, self._titles, self._details):
            widgets[SetupStage.MODEL].setVisible(shown)

    def _mark(self, stage: SetupStage, name: str) -> None:
        self._marks[stage].setPixmap(icon(name).pixmap(16))
