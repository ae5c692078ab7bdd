"""The stages of a host's set-up, ticked off as they pass."""

from collections.abc import Iterable

from PySide6.QtWidgets import QGridLayout, QPlainTextEdit, QWidget

from longbrush.core.hosts.stages import SETUP_STAGES, Stage
from longbrush.ui.theme import STEP, icon
from longbrush.ui.widgets import OneLine, Section, column, icon_label, label, named


class Checklist(QWidget):
    def __init__(self, stages: Iterable[Stage] = SETUP_STAGES) -> None:
        super().__init__()
        self._stages = list(stages)
        self._current: Stage | None = None
        self._marks = {stage: icon_label("waiting") for stage in self._stages}
        self._details = {stage: OneLine("muted") for stage in self._stages}
        self.log = named(QPlainTextEdit(readOnly=True, maximumBlockCount=2000), "Log")
        self.log.setFixedHeight(120)
        grid = QGridLayout()
        grid.setSpacing(3 * STEP)
        for at, stage in enumerate(self._stages):
            for place, widget in enumerate(
                (self._marks[stage], label(stage), self._details[stage])
            ):
                grid.addWidget(widget, at, place)
        grid.setColumnStretch(2, 1)
        section = Section("Log", column(self.log))
        section.summary.hide()
        self.setLayout(column(grid, section))

    def start(self) -> None:
        self._current = None
        for stage in self._stages:
            self._mark(stage, "waiting")
            self._details[stage].setText("")

    def report(self, stage: Stage, detail: str) -> None:
        if stage != self._current:
            for earlier in self._stages[: self._stages.index(stage)]:
                self._mark(earlier, "done")
            self._current = stage
            self._mark(stage, "working")
            self.log.appendPlainText(stage)
        if detail and detail != self._details[stage].text():
            self._details[stage].setText(detail)
            self.log.appendPlainText(f"  {detail}")

    def end(self, mark: str) -> None:
        self._mark(self._current or self._stages[0], mark)

    def _mark(self, stage: Stage, name: str) -> None:
        self._marks[stage].setPixmap(icon(name).pixmap(16))
