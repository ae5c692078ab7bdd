"""The shape of the picture, and the settings that most people leave to the model's preset."""

import contextlib
import math

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QLineEdit, QPushButton, QWidget

from longbrush.core.library.models.known import KnownModel
from longbrush.core.recipes.builder import REFINER_FAMILY
from longbrush.core.recipes.request import DEFAULT_REFINER_SWITCH
from longbrush.state.preferences import CreateForm
from longbrush.ui.create.components import ComponentsForm
from longbrush.ui.widgets import (
    CollapsibleSection,
    NumberRow,
    button,
    column,
    frame,
    label,
    labelled,
    named,
    narrow_combo,
    number_box,
    row,
)
from longbrush_agent.contract import recipe
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import MAX_COUNT
from longbrush_agent.contract.probe.file import ModelKind
from longbrush_agent.contract.samplers import SAMPLERS, SCHEDULES, resolve_sampler

SHAPES = {"Square": 1.0, "Portrait": 2 / 3, "Landscape": 3 / 2, "Wide": 16 / 9}


def size_for_ratio(side: int, ratio: float) -> tuple[int, int]:
    """Return a size of this ratio with about `side`² pixels, rounded to training-size steps."""
    step = 64 if side >= 512 else 8
    width, height = side * math.sqrt(ratio), side / math.sqrt(ratio)
    return (side, side) if ratio == 1 else (round(width / step) * step, round(height / step) * step)


def is_refiner(model: KnownModel) -> bool:
    return (model.kind, model.families) == (ModelKind.CHECKPOINT, (REFINER_FAMILY,))


class SettingsPanel(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._side, self._is_flow = 512, False
        self.shapes = {name: self._shape_button(name) for name in SHAPES}
        self.count = NumberRow("Pictures", 1, 16, MAX_COUNT)
        # They must hold an upscale's size. Generate refuses one that is too large for one pass.
        self.width_px, self.height_px = (
            named(number_box(recipe.MIN_SIDE, recipe.MAX_PRINT_SIDE, 8), it)
            for it in ("Width", "Height")
        )
        self.steps = NumberRow("Steps", 1, 60, recipe.MAX_STEPS)
        self.cfg = NumberRow("CFG", recipe.MIN_CFG, 15, recipe.MAX_CFG, 0.5)
        self.sampler, self.schedule = (narrow_combo() for _ in range(2))
        self.sampler.addItems(list(SAMPLERS))
        self.schedule.addItems(list(SCHEDULES))
        self.speed = narrow_combo()
        self.speed.addItem("Exact", "exact")
        self.speed.addItem("Fast: may change the picture", "fast")
        self.seed = QLineEdit(placeholderText="Random")
        self.guidance = NumberRow("Guidance", 0, 10, 100, 0.1)
        self.clip_skip = NumberRow("Clip skip", 1, 4, recipe.MAX_CLIP_SKIP)
        self.parts = ComponentsForm()
        self.vae, self.refiner = self.parts.vae, narrow_combo()
        self.refiner_switch = NumberRow("Switch at", 0, 1, 1, 0.05)
        self.refiner_switch.box.setValue(DEFAULT_REFINER_SWITCH)
        self._refiner_rows = frame(column(labelled("Refiner", self.refiner), self.refiner_switch))
        size = labelled("Size", self.width_px, label("×"), self.height_px)
        size.setStretch(1, 1)
        size.setStretch(3, 1)
        details = column(
            labelled("Seed", self.seed),
            size,
            self.steps,
            self.cfg,
            self.guidance,
            labelled("Sampler", self.sampler),
            labelled("Schedule", self.schedule),
            labelled("Speed", self.speed),
            self.clip_skip,
            self.parts,
            self._refiner_rows,
        )
        self.section = CollapsibleSection("Settings", details)
        shape = column(label("Shape", "heading"), row(*self.shapes.values(), gap=1))
        self.setLayout(column(shape, self.count, self.section, gap=3))
        self.sampler.textActivated.connect(self.set_sampler)
        for signal in (
            *(box.valueChanged for box in (self.width_px, self.height_px)),
            *(number.changed for number in self.findChildren(NumberRow)),
            *(combo.currentTextChanged for combo in self.findChildren(QComboBox)),
            self.seed.textChanged,
            self.parts.changed,
        ):
            signal.connect(self._update_summary)

    @property
    def picture_size(self) -> tuple[int, int]:
        return int(self.width_px.value()), int(self.height_px.value())

    def set_picture_size(self, size: tuple[int, int]) -> None:
        self.width_px.setValue(size[0])
        self.height_px.setValue(size[1])
        self._update_summary()

    @property
    def sampler_name(self) -> str:
        return f"{self.sampler.currentText()} {self.schedule.currentText()}"

    def set_sampler(self, name: str) -> None:
        sampler, schedule, _ = resolve_sampler(name, flow=self._is_flow)
        self.sampler.setCurrentText(sampler)
        self.schedule.setCurrentText(schedule)

    def form(self, model: str, prompt: str, negative: str) -> CreateForm:
        """Return the settings as a form, without the hidden ones that the model does not have."""
        return CreateForm(
            model,
            prompt,
            negative,
            self.picture_size,
            int(self.steps.box.value()),
            self.cfg.box.value(),
            self.sampler_name,
            self.seed.text(),
            int(self.count.box.value()),
            None if self.guidance.isHidden() else self.guidance.box.value(),
            1 if self.clip_skip.isHidden() else int(self.clip_skip.box.value()),
            self.parts.chosen_vae,
            None if self._refiner_rows.isHidden() else self.refiner.currentData(),
            self.refiner_switch.box.value(),
            self.speed.currentData(),
            encoders=self.parts.encoders,
            from_library=self.parts.from_library.isChecked(),
        )

    def show_form(self, form: CreateForm) -> None:
        self.set_picture_size(form.size)
        for number, value in (
            (self.steps, form.steps),
            (self.cfg, form.cfg),
            (self.count, form.count),
            (self.guidance, form.guidance or 0),
            (self.clip_skip, form.clip_skip),
            (self.refiner_switch, form.refiner_switch),
        ):
            number.box.setValue(value)
        self.seed.setText(form.seed)
        self.speed.setCurrentIndex(self.speed.findData(form.speed))
        self.parts.set_choice(form.encoders, form.vae, form.from_library)
        self.refiner.setCurrentIndex(max(0, self.refiner.findData(form.refiner)))
        with contextlib.suppress(LongbrushError):  # a sampler that only a newer Longbrush has
            self.set_sampler(form.sampler)

    def list_models(self, models: list[KnownModel]) -> None:
        self.parts.list_models(models)
        chosen = self.refiner.currentData()
        self.refiner.clear()
        self.refiner.addItem("None", None)
        for model in filter(is_refiner, models):
            self.refiner.addItem(model.name, model.source)
        self.refiner.setCurrentIndex(max(0, self.refiner.findData(chosen)))

    def apply_preset(self, model: KnownModel) -> None:
        """Take the model's preset. The shape that was chosen stays, at the new model's size."""
        preset, self._is_flow = model.preset, model.family.flow
        self.guidance.setVisible(preset.guidance is not None)
        self.guidance.box.setValue(preset.guidance or 0)
        self.clip_skip.setVisible("clip_skip" in model.family.abilities)
        self._refiner_rows.setVisible("refiner" in model.family.abilities)
        self.parts.set_choice()  # another family's VAE would load, and draw nonsense
        chosen = next((name for name, each in self.shapes.items() if each.isChecked()), "Square")
        self._side = preset.side
        self.set_picture_size(size_for_ratio(preset.side, SHAPES[chosen]))
        self.steps.box.setValue(preset.steps)
        self.cfg.box.setValue(preset.cfg)
        self.set_sampler(preset.sampler)

    def _shape_button(self, name: str) -> QPushButton:
        made = button(
            name, lambda: self.set_picture_size(size_for_ratio(self._side, SHAPES[name])), "choice"
        )
        made.setCheckable(True)
        return made

    def _update_summary(self) -> None:
        for name, each in self.shapes.items():
            each.setChecked(size_for_ratio(self._side, SHAPES[name]) == self.picture_size)
        # The seed comes first: a fixed one that is out of sight draws the same picture each time.
        seed = [f"Seed {self.seed.text()}"] if self.seed.text().strip() else []
        form = self.form("", "", "")
        self.refiner_switch.setVisible(form.refiner is not None)
        unusual = (
            (form.speed == "fast", "Fast"),
            (form.clip_skip > 1, f"Clip skip {form.clip_skip}"),
            (form.encoders, "Own text encoder"),
            (form.vae, "Own VAE"),
            (form.refiner, "Refiner"),
        )
        parts = [
            *seed,
            *(text for applies, text in unusual if applies),
            "{}×{}".format(*self.picture_size),
            f"{self.steps.box.value():g} steps",
            f"CFG {self.cfg.box.value():g}",
            self.sampler.currentText(),
        ]
        self.section.summary.setText(" · ".join(parts))
        self.changed.emit()
