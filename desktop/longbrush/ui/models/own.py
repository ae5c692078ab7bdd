"""The models, LoRAs, VAEs and embeddings that the user already has."""

from collections import Counter

from msgspec.structs import replace
from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QFileDialog,
    QHeaderView,
    QLineEdit,
    QPlainTextEdit,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from longbrush.core.library.known import KIND_LABELS, KnownModel
from longbrush.state.models import ModelsState
from longbrush.ui.widgets import (
    STRETCH,
    OneLine,
    button,
    column,
    frame,
    keeping_its_place,
    label,
    named,
    narrow_combo,
    row,
    styled,
)
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.probe.file import Kind
from longbrush_agent.contract.probe.header import SUFFIXES

PREDICTIONS = {
    None: "Prediction as the file says",
    "epsilon": "Noise (epsilon)",
    "v": "v-prediction",
    "v-ztsnr": "v-prediction, zero SNR",
}
_SOURCE = Qt.ItemDataRole.UserRole


class OwnModels(QWidget):
    def __init__(self, models: ModelsState) -> None:
        super().__init__()
        self._models = models
        self.source = QLineEdit(placeholderText="A file, a folder, or a hub id like owner/name")
        self.source.returnPressed.connect(self._add)
        self.add = button("Add", self._add)
        self.outcome = label(
            "Files stay where they are, and are never changed.", "muted", wrap=True
        )
        self.problems = named(QPlainTextEdit(readOnly=True), "Files that were passed over")
        self.problems.setFixedHeight(84)
        self.problems.hide()
        self.list = QTreeWidget()
        self.list.setHeaderLabels(["Name", "Kind", "Size"])
        self.list.setRootIsDecorated(False)
        self.list.setUniformRowHeights(True)
        self.list.header().setStretchLastSection(False)
        self.list.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.list.setColumnWidth(1, 220)
        self.list.setColumnWidth(2, 88)
        browse = button("File…", self._browse_file), button("Folder…", self._browse_folder)
        self.setLayout(
            column(
                row(self.source, *browse, self.add),
                self.outcome,
                self.problems,
                self.list,
                self._details(),
            )
        )
        self.list.currentItemChanged.connect(self._show_details)
        models.changed.connect(self._fill)
        models.reading.connect(self._say)
        self._fill()

    def _details(self) -> QWidget:
        self._place = OneLine("muted")
        self.variant, self.prediction = (
            named(narrow_combo(), "Variant"),
            named(narrow_combo(), "Prediction"),
        )
        for value, text in PREDICTIONS.items():
            self.prediction.addItem(text, value)
        self.variant.activated.connect(lambda: self._choose(variant=self.variant.currentData()))
        self.prediction.activated.connect(
            lambda: self._choose(prediction=self.prediction.currentData())
        )
        self._config = button("Config…", self._browse_config)
        self._config.setToolTip("A local diffusers folder to take its configs and tokenizer from")
        self.use = button("", self._use)
        remove = button("Remove", self._remove)
        remove.setToolTip("From this list only; the file is not touched")
        actions = row(self.variant, self.prediction, self._config, STRETCH, remove, self.use)
        actions.setStretch(0, 4)
        actions.setStretch(1, 5)
        self._panel = keeping_its_place(frame(column(self._place, actions)))
        return self._panel

    @property
    def selected(self) -> KnownModel | None:
        item = self.list.currentItem()
        return self._models.find(item.data(0, _SOURCE)) if item else None

    def select(self, source: str) -> None:
        for at in range(self.list.topLevelItemCount()):
            if (item := self.list.topLevelItem(at)) and item.data(0, _SOURCE) == source:
                self.list.setCurrentItem(item)

    def _fill(self) -> None:
        before = self.selected
        self.list.clear()
        for model in (each for each in self._models.models if not each.is_practice):
            item = QTreeWidgetItem(
                self.list, [model.name, model.label, format_size(model.files.size)]
            )
            item.setData(0, _SOURCE, model.source)
        self.select(before.source if before else "")
        self._show_details()

    def _show_details(self) -> None:
        model = self.selected
        self._panel.setVisible(model is not None)
        if model is None:
            return
        is_checkpoint = model.kind == Kind.CHECKPOINT
        config = f" · configs from {model.choices.config}" if model.choices.config else ""
        self._place.setText(model.source + config)
        self.variant.clear()
        for name, variant in model.family.variants.items() if is_checkpoint else ():
            self.variant.addItem(variant.label, name)
        self.variant.setCurrentIndex(self.variant.findData(model.variant_name))
        self.variant.setVisible(self.variant.count() > 1)
        self.prediction.setCurrentIndex(list(PREDICTIONS).index(model.choices.prediction))
        self.prediction.setVisible(is_checkpoint and not model.family.flow)
        self._config.setVisible(is_checkpoint and model.files.main is not None)
        self.use.setText("Draw with it" if is_checkpoint else "Add to the prompt")
        self.use.setVisible(model.kind != Kind.VAE)

    def _use(self) -> None:
        if (model := self.selected) and model.kind == Kind.CHECKPOINT:
            self._models.chosen.emit(model.source)
            self._say(f"{model.name} is chosen for your next picture.")
        elif model:
            self._models.inserted.emit(
                words := f"<lora:{model.name}:1>" if model.kind == Kind.LORA else model.name
            )
            self._say(f"Added {words} to the prompt.")

    def _remove(self) -> None:
        if model := self.selected:
            self._models.remove(model)

    def _choose(self, **changes: str | None) -> None:
        if model := self.selected:
            self._models.choose(model, replace(model.choices, **changes))

    def _browse_config(self) -> None:
        if (model := self.selected) and (
            folder := QFileDialog.getExistingDirectory(self, "Choose a config folder")
        ):
            self._models.set_config(model, folder, lambda error: self._say(str(error), "failure"))

    def _browse_file(self) -> None:
        kinds = f"Models ({' '.join(f'*{suffix}' for suffix in SUFFIXES)})"
        self._add_path(QFileDialog.getOpenFileName(self, "Choose a model file", filter=kinds)[0])

    def _browse_folder(self) -> None:
        self._add_path(QFileDialog.getExistingDirectory(self, "Choose a folder of models"))

    def _add_path(self, path: str) -> None:
        if path:
            self.source.setText(path)
            self._add()

    def _add(self) -> None:
        text = self.source.text().strip().strip('"')
        if text and self.add.isEnabled():
            self.add.setEnabled(False)
            self.problems.hide()
            self._say("Looking…")
            self._models.add(text, self._added, lambda error: self._added([], [str(error)]))

    def _added(self, models: list[KnownModel], warnings: list[str]) -> None:
        self.add.setEnabled(True)
        if not models and len(warnings) == 1:
            self._say(warnings[0], "failure")
            return
        self.source.clear()
        counts = Counter(KIND_LABELS[model.kind] for model in models)
        what = ", ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items())
        passed = f" Passed over {len(warnings)}:" if warnings else ""
        self._say(f"Added {models[0].name if len(models) == 1 else what or 'nothing'}.{passed}")
        self.problems.setPlainText("\n".join(warnings))
        self.problems.setVisible(bool(warnings))
        if len(models) == 1:
            self.select(models[0].source)
            if models[0].kind == Kind.CHECKPOINT:
                self._models.chosen.emit(models[0].source)

    def _say(self, text: str, kind: str = "muted") -> None:
        styled(self.outcome, kind).setText(text)
