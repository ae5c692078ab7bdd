"""The left-hand side: what to draw, and Generate."""

import msgspec
from PySide6.QtCore import Signal
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QWidget

from longbrush.core.jobs.request import USUAL_REFINER_SWITCH, Request, parse_seed
from longbrush.core.library.known import KnownModel
from longbrush.state.preferences import Form
from longbrush.state.workspace import Workspace
from longbrush.ui.create.prompt import PromptEdit
from longbrush.ui.create.settings import Settings
from longbrush.ui.widgets import (
    STRETCH,
    button,
    column,
    label,
    named,
    narrow_combo,
    row,
    scrolling,
)
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.probe.file import Kind
from longbrush_agent.contract.recipe import FileRef, ModelRef, Recipe

PRACTICE_NOTE = (
    "Only for trying the app: it draws red, green, blue or yellow circles, squares and triangles, "
    "on white or black."
)
EXAMPLE_PROMPT = "blue square on white"


def model_title(model: KnownModel) -> str:
    return "Practice model" if model.is_practice else model.name


class Controls(QWidget):
    changed = Signal()
    models_wanted = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._source = ""
        self._generate_when_open = False
        self._suited: tuple[str, str] | None = None
        self.model = named(narrow_combo(), "Model")
        self._model_note = label(kind="muted", wrap=True)
        self.prompt = PromptEdit("Prompt", is_negative=False)
        self.prompt.setFixedHeight(128)
        self.negative = PromptEdit("Negative prompt", is_negative=True)
        self.negative.setPlaceholderText("Negative prompt: what to keep out")
        self.negative.setFixedHeight(56)
        self.settings = Settings()
        self.generate_button = button("Generate", self.generate, "primary")
        self.generate_button.setToolTip("Ctrl+Enter")
        self.queue_count = label(kind="muted")
        self.queue_count.setFixedWidth(88)
        self._lay_out()
        self.model.activated.connect(lambda: self.choose_model(self.model.currentData()))
        for signal in (self.prompt.textChanged, self.negative.textChanged, self.settings.changed):
            signal.connect(self.changed)
        workspace.models.changed.connect(self._list_models)
        workspace.models.chosen.connect(self.choose_model)
        workspace.models.inserted.connect(self.insert)
        workspace.jobs.changed.connect(self._count_queue)
        workspace.opened.connect(self._open)
        if form := workspace.preferences.form:
            self.prompt.setPlainText(form.prompt)
            self.negative.setPlainText(form.negative)
        self._count_queue()

    def _lay_out(self) -> None:
        choice = row(self.model, button("Models…", self.models_wanted.emit))
        choice.setStretch(0, 1)
        form = column(
            column(label("Model", "heading"), choice, self._model_note),
            column(label("Prompt", "heading"), self.prompt, self.negative),
            self.settings,
            STRETCH,
            gap=4,
            margin=4,
        )
        foot = row(self.generate_button, self.queue_count, gap=3, margin=4)
        self.setLayout(column(scrolling(form), foot, gap=0))
        self.setMinimumWidth(328)

    def form(self) -> Form | None:
        """None until the library is open."""
        texts = self.prompt.toPlainText(), self.negative.toPlainText()
        return self.settings.form(self._source, *texts) if self._source else None

    def generate(self) -> None:
        form = self.form()
        self._generate_when_open = form is None
        if form is None:
            return
        try:
            seed = parse_seed(form.seed)
        except LongbrushError as error:
            self.settings.section.heading.setChecked(True)
            self.settings.seed.setFocus()
            self._workspace.failed.emit(error)
            return
        fields = msgspec.structs.asdict(form)
        fields["seed"] = seed
        self._workspace.jobs.submit(Request(**fields))

    def try_example(self) -> None:
        self.prompt.setPlainText(self.prompt.toPlainText().strip() or EXAMPLE_PROMPT)
        self.generate()

    def choose_model(self, source: str) -> None:
        models = self._workspace.models
        model = models.find(source) or models.models[0]
        self.model.setCurrentIndex(self.model.findData(model.source))
        self._source = model.source
        models.set_current(model)
        if self._suited != (suited := (model.source, model.variant_name)):
            self._suited = suited
            self.settings.suit(model)
        note = f"{model.label}, for a GPU with about {model.variant.vram_gb} GB"
        self._model_note.setText(PRACTICE_NOTE if model.is_practice else note)
        self.prompt.setPlaceholderText(
            f"Try “{EXAMPLE_PROMPT}”" if model.is_practice else "Describe a picture"
        )

    def insert(self, words: str) -> None:
        """At the prompt's end, as one step that Undo takes back."""
        self.prompt.moveCursor(QTextCursor.MoveOperation.End)
        self.prompt.insertPlainText(f" {words}" if self.prompt.toPlainText().strip() else words)

    def reuse(self, recipe: Recipe) -> None:
        warn = self._workspace.warned.emit

        def source_of(ref: ModelRef | FileRef | None) -> str | None:
            found = self._workspace.models.with_hash(ref.sha256) if ref else None
            if ref and found is None:
                warn(f"{ref.name} is no longer in the library, so it could not be chosen.")
            return found.source if found else None

        if recipe.source or recipe.variations or recipe.references:
            warn("That picture was made from another. Its settings are reused, but not its start.")
        refiner = recipe.refiner
        self._show_form(
            Form(
                source_of(recipe.model) or self._source,
                recipe.prompt,
                recipe.negative,
                (recipe.width, recipe.height),
                recipe.steps,
                recipe.cfg,
                f"{recipe.sampler} {recipe.schedule}",
                str(recipe.seed),
                1,
                recipe.guidance,
                recipe.clip_skip,
                source_of(recipe.vae),
                source_of(refiner.model if refiner else None),
                refiner.switch_at if refiner else USUAL_REFINER_SWITCH,
                recipe.speed,
            )
        )
        self.prompt.setPlainText(recipe.prompt)
        self.negative.setPlainText(recipe.negative)

    def _show_form(self, form: Form) -> None:
        self.choose_model(form.model)
        if form.model == self._source:
            self.settings.show_form(form)

    def _open(self, last_model: str) -> None:
        if form := self._workspace.preferences.form:
            self._show_form(form)
        else:
            self.choose_model(last_model)
        if self._generate_when_open:
            self.generate()

    def _list_models(self) -> None:
        self.model.clear()
        for model in self._workspace.models.of_kind(Kind.CHECKPOINT):
            self.model.addItem(model_title(model), model.source)
        self.settings.list_models(self._workspace.models.models)
        if self._source:
            self.choose_model(self._source)

    def _count_queue(self) -> None:
        jobs = self._workspace.jobs
        left = sum(v.job.total - v.job.collected for v in jobs.views() if v.job.state.is_open)
        left += sum(request.count for request in jobs.preparing)
        self.queue_count.setText(f"{left:,} to draw" if left else "Ctrl+Enter")
