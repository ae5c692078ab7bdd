"""The shape of the picture, and the settings that most people leave to the model's preset."""

import math

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QLineEdit, QPushButton, QWidget

from longbrush.ui.widgets import (
    NumberRow,
    Section,
    button,
    column,
    ignoring_wheel,
    label,
    labelled,
    number_box,
    row,
)
from longbrush_agent.contract import recipe
from longbrush_agent.contract.families import Preset
from longbrush_agent.contract.plan import MAX_COUNT
from longbrush_agent.contract.samplers import SAMPLERS, SCHEDULES, resolve_sampler

SHAPES = {"Square": 1.0, "Portrait": 2 / 3, "Landscape": 3 / 2, "Wide": 16 / 9}


def shaped(side: int, ratio: float) -> tuple[int, int]:
    """About the area that the model was trained on, in the steps that models are trained in."""
    step = 64 if side >= 512 else 8
    width, height = side * math.sqrt(ratio), side / math.sqrt(ratio)
    return (side, side) if ratio == 1 else (round(width / step) * step, round(height / step) * step)


class Settings(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._side = 512
        self.shapes = {name: self._shape_button(name) for name in SHAPES}
        self.count = NumberRow("Pictures", 1, 16, MAX_COUNT)
        self.width_px, self.height_px = (
            number_box(recipe.MIN_SIDE, recipe.MAX_SIDE, 8) for _ in range(2)
        )
        self.steps = NumberRow("Steps", 1, 60, recipe.MAX_STEPS)
        self.cfg = NumberRow("CFG", recipe.MIN_CFG, 15, recipe.MAX_CFG, 0.5)
        self.sampler, self.schedule = (ignoring_wheel(QComboBox()) for _ in range(2))
        self.sampler.addItems(list(SAMPLERS))
        self.schedule.addItems(list(SCHEDULES))
        self.seed = QLineEdit(placeholderText="Random")
        size = labelled("Size", self.width_px, label("×"), self.height_px)
        size.setStretch(1, 1)
        size.setStretch(3, 1)
        details = column(
            size,
            self.steps,
            self.cfg,
            labelled("Sampler", self.sampler),
            labelled("Schedule", self.schedule),
            labelled("Seed", self.seed),
        )
        self.section = Section("Settings", details)
        shape = column(label("Shape", "heading"), row(*self.shapes.values(), gap=1))
        self.setLayout(column(shape, self.count, self.section, gap=3))
        self.sampler.textActivated.connect(self.set_sampler)
        for signal in (
            *(box.valueChanged for box in (self.width_px, self.height_px)),
            *(number.changed for number in (self.count, self.steps, self.cfg)),
            *(combo.currentTextChanged for combo in (self.sampler, self.schedule)),
            self.seed.textChanged,
        ):
            signal.connect(self._sum_up)

    @property
    def picture_size(self) -> tuple[int, int]:
        return int(self.width_px.value()), int(self.height_px.value())

    def set_picture_size(self, size: tuple[int, int]) -> None:
        self.width_px.setValue(size[0])
        self.height_px.setValue(size[1])
        self._sum_up()

    @property
    def sampler_name(self) -> str:
        return f"{self.sampler.currentText()} {self.schedule.currentText()}"

    def set_sampler(self, name: str) -> None:
        sampler, schedule = resolve_sampler(name)
        self.sampler.setCurrentText(sampler)
        self.schedule.setCurrentText(schedule)

    def apply_preset(self, preset: Preset) -> None:
        """The shape that was chosen stays, at the new model's size."""
        chosen = next((name for name, each in self.shapes.items() if each.isChecked()), "Square")
        self._side = preset.side
        self.set_picture_size(shaped(preset.side, SHAPES[chosen]))
        self.steps.box.setValue(preset.steps)
        self.cfg.box.setValue(preset.cfg)
        self.set_sampler(preset.sampler)

    def _shape_button(self, name: str) -> QPushButton:
        made = button(
            name, lambda: self.set_picture_size(shaped(self._side, SHAPES[name])), "choice"
        )
        made.setCheckable(True)
        return made

    def _sum_up(self) -> None:
        for name, each in self.shapes.items():
            each.setChecked(shaped(self._side, SHAPES[name]) == self.picture_size)
        # The seed comes first: a fixed one that is out of sight draws the same picture each time.
        seed = [f"Seed {self.seed.text()}"] if self.seed.text().strip() else []
        parts = [
            *seed,
            "{}×{}".format(*self.picture_size),
            f"{self.steps.box.value():g} steps",
            f"CFG {self.cfg.box.value():g}",
            self.sampler.currentText(),
        ]
        self.section.summary.setText(" · ".join(parts))
        self.changed.emit()
