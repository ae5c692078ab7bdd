"""The row over the prompt, which opens the LoRAs, styles, wildcards and recent prompts."""

import functools

from PySide6.QtWidgets import QWidget

from longbrush.state.editor import EditorState
from longbrush.ui.create.editor import PromptPanel
from longbrush.ui.create.list_dialog import SearchListDialog
from longbrush.ui.create.lora_picker import LoraPickerDialog
from longbrush.ui.create.prompt_history import PromptHistoryDialog
from longbrush.ui.create.styles import StylesDialog
from longbrush.ui.create.wildcards import WildcardsDialog
from longbrush.ui.layouts import STRETCH, row
from longbrush.ui.shortcuts import add_shortcut
from longbrush.ui.widgets import button, label

_DIALOGS: dict[str, tuple[type[SearchListDialog], str]] = {
    "LoRAs": (LoraPickerDialog, "Choose a LoRA that fits the model (Ctrl+L)"),
    "Styles": (StylesDialog, "Choose, write and import styles"),
    "Wildcards": (WildcardsDialog, "Files that a prompt takes a line from"),
    "Recent": (PromptHistoryDialog, "Search the prompts that you have drawn with (Ctrl+R)"),
}


class PromptHeading(QWidget):
    def __init__(self, state: EditorState, editor: PromptPanel) -> None:
        super().__init__()
        self._state, self._editor = state, editor
        self.dialogs: dict[str, SearchListDialog] = {}
        self.buttons = {n: button(n, functools.partial(self._open, n), "quiet") for n in _DIALOGS}
        for name, (_, meaning) in _DIALOGS.items():
            self.buttons[name].setToolTip(meaning)
        self.setLayout(row(label("Prompt", "heading"), STRETCH, *self.buttons.values(), gap=0))
        add_shortcut(self, "Choose a LoRA", self.buttons["LoRAs"].click, "Ctrl+L", anywhere=True)
        add_shortcut(self, "Recent prompts", self.buttons["Recent"].click, "Ctrl+R", anywhere=True)

    def _open(self, name: str) -> None:
        if name not in self.dialogs:
            self.dialogs[name] = _DIALOGS[name][0](self._state, self._editor)
            self.dialogs[name].finished.connect(lambda: self._editor.prompt.setFocus())
        self.dialogs[name].begin()
