"""A slider for each LoRA in the prompt. The prompt's text is the only record of a weight."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QSlider, QWidget

from longbrush.core.recipes.prompting.edits import with_lora_weight, without_lora
from longbrush.ui.create.prompt import PromptEdit
from longbrush.ui.inputs import ignoring_wheel, number_box
from longbrush.ui.layouts import column, row
from longbrush.ui.widgets import ElidedLabel, icon_button, named, styled
from longbrush_agent.contract.prompt.parse import placed_loras
from longbrush_agent.contract.recipe import MAX_PROMPT_CHARS

MAX_ROWS = 24
_STEP, _SLIDER_RANGE, _MAX_WEIGHT = 0.05, (-1, 2), 9999


class LoraRow(QWidget):
    def __init__(self, prompt: PromptEdit, number: int) -> None:
        super().__init__()
        self._prompt, self._number = prompt, number
        self._gesture = object()
        self.name = ElidedLabel()
        self.slider = ignoring_wheel(QSlider(Qt.Orientation.Horizontal))
        self.slider.setPageStep(5)
        self.slider.setRange(*(round(end / _STEP) for end in _SLIDER_RANGE))
        self.box = number_box(-_MAX_WEIGHT, _MAX_WEIGHT, _STEP, decimals=2)
        self.box.setFixedWidth(52)
        self.box.setKeyboardTracking(False)
        self.slider.setFocusProxy(self.box)
        self.remove = icon_button("close", "Take it out of the prompt", self._remove)
        line = row(self.name, self.slider, self.box, self.remove, gap=1)
        for place in (0, 1):
            line.setStretch(place, 1)
        self.setLayout(line)
        self.slider.sliderPressed.connect(self._start_gesture)
        self.slider.valueChanged.connect(lambda position: self._set_weight(position * _STEP))
        self.box.valueChanged.connect(self._set_weight)

    def show_tag(self, name: str, weight: float) -> None:
        self.name.setText(name)
        named(self.remove, f"Take {name} out of the prompt")
        with QSignalBlocker(self.slider), QSignalBlocker(self.box):
            named(self.slider, f"Weight of {name}").setValue(round(weight / _STEP))
            named(self.box, f"Weight of {name}").setValue(weight)

    def _start_gesture(self) -> None:
        self._gesture = object()

    def _set_weight(self, weight: float) -> None:
        text = with_lora_weight(self._prompt.text, round(weight, 3), only=self._number)
        self._prompt.rewrite(text, self._gesture)

    def _remove(self) -> None:
        self._prompt.rewrite(without_lora(self._prompt.text, self._number))
        self._prompt.setFocus()


class LoraRows(QWidget):
    def __init__(self, prompt: PromptEdit) -> None:
        super().__init__()
        self._prompt = prompt
        self._stack = column(gap=1)
        self._starts: list[int] = []
        self.rows: list[LoraRow] = []
        self.tab_after: QWidget | None = None
        self.setLayout(self._stack)
        self.hide()
        prompt.edited.connect(self._follow)
        prompt.typing_changed.connect(self._follow)

    def show_mistakes(self) -> None:
        refused = {span.start for span in self._prompt.mistakes if span.kind == "error"}
        for start, each in zip(self._starts, self.rows, strict=True):
            styled(each.name, "failure" if start in refused else "")

    def _put_in_tab_order(self) -> None:
        """Move the newest row from the end of the window's tab order, where Qt puts it."""
        *earlier, row = self.rows
        before = earlier[-1].remove if earlier else self.tab_after
        if before and before.window() is self.window():
            self.setTabOrder(before, row.box)
            self.setTabOrder(row.box, row.remove)

    def _follow(self) -> None:
        tags = placed_loras(self._prompt.text[:MAX_PROMPT_CHARS])[:MAX_ROWS]
        while len(self.rows) > len(tags):
            self.rows[-1].hide()
            self.rows.pop().deleteLater()
        while len(self.rows) < len(tags):
            self.rows.append(LoraRow(self._prompt, len(self.rows)))
            self._stack.addWidget(self.rows[-1])
            self._put_in_tab_order()
        for (place, tag), each in zip(tags, self.rows, strict=True):
            each.show_tag(tag.name, tag.weight)
            each.setVisible(place.start != self._prompt.open_tag)
        self._starts = [place.start for place, _ in tags]
        self.setVisible(any(start != self._prompt.open_tag for start in self._starts))
        self.show_mistakes()
