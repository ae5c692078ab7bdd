"""The left-hand side: what to draw, and Generate."""

import contextlib

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QPlainTextEdit, QWidget

from longbrush.core.jobs.request import Request, parse_seed
from longbrush.core.library.models import KnownModel
from longbrush.state.preferences import Form
from longbrush.state.workspace import Workspace
from longbrush.ui.create.settings import Settings
from longbrush.ui.widgets import (
    STRETCH,
    button,
    column,
    ignoring_wheel,
    label,
    named,
    row,
    scrolling,
)
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.recipe import Recipe

PRACTICE_NOTE = (
    "Only for trying the app: it draws red, green, blue or yellow circles, squares and triangles, "
    "on white or black."
)
EXAMPLE_PROMPT = "blue square on white"


def model_title(model: KnownModel) -> str:
    return "Practice model" if model.is_practice else model.ref.name


class Controls(QWidget):
    changed = Signal()
    models_wanted = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._source = ""
        self._generate_when_open = False
        self.model = ignoring_wheel(named(QComboBox(), "Model"))
        self.model.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self._model_note = label(kind="muted", wrap=True)
        self.prompt = named(QPlainTextEdit(tabChangesFocus=True), "Prompt")
        self.prompt.setFixedHeight(128)
        self.negative = named(QPlainTextEdit(tabChangesFocus=True), "Negative prompt")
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
        settings = self.settings
        if not self._source:
            return None
        return Form(
            self._source,
            self.prompt.toPlainText(),
            self.negative.toPlainText(),
            settings.picture_size,
            int(settings.steps.box.value()),
            settings.cfg.box.value(),
            settings.sampler_name,
            settings.seed.text(),
            int(settings.count.box.value()),
        )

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
        self._workspace.jobs.submit(
            Request(
                form.prompt,
                form.negative,
                form.model,
                form.size,
                form.steps,
                form.cfg,
                form.sampler,
                seed,
                form.count,
            )
        )

    def try_example(self) -> None:
        self.prompt.setPlainText(self.prompt.toPlainText().strip() or EXAMPLE_PROMPT)
        self.generate()

    def choose_model(self, source: str) -> None:
        models = self._workspace.models
        model = models.find(source) or models.models[0]
        self.model.setCurrentIndex(self.model.findData(model.source))
        if model.source == self._source:
            return
        self._source = model.source
        self.settings.apply_preset(model.preset)
        family = family_named(model.ref.family).label
        note = f"{family}, which the host downloads once" if model.ref.hub_id else family
        self._model_note.setText(PRACTICE_NOTE if model.is_practice else note)
        self.prompt.setPlaceholderText(
            f"Try “{EXAMPLE_PROMPT}”" if model.is_practice else "Describe a picture"
        )

    def reuse(self, recipe: Recipe) -> None:
        models = self._workspace.models.models
        model = next((each for each in models if each.ref.sha256 == recipe.model.sha256), None)
        if model is None:
            missing = f"The model {recipe.model.name} is no longer in the library"
            self._workspace.warned.emit(f"{missing}, so the model was not changed.")
        self.prompt.setPlainText(recipe.prompt)
        self.negative.setPlainText(recipe.negative)
        self.choose_model(model.source if model else self._source)
        sampler = f"{recipe.sampler} {recipe.schedule}"
        self._set_numbers(
            (recipe.width, recipe.height), recipe.steps, recipe.cfg, sampler, str(recipe.seed), 1
        )

    def _set_numbers(
        self, size: tuple[int, int], steps: int, cfg: float, sampler: str, seed: str, count: int
    ) -> None:
        settings = self.settings
        settings.set_picture_size(size)
        settings.steps.box.setValue(steps)
        settings.cfg.box.setValue(cfg)
        settings.seed.setText(seed)
        settings.count.box.setValue(count)
        with contextlib.suppress(LongbrushError):  # one that only a newer Longbrush has
            settings.set_sampler(sampler)

    def _open(self, last_model: str) -> None:
        form = self._workspace.preferences.form
        self.choose_model(form.model if form else last_model)
        if form and form.model == self._source:
            self._set_numbers(form.size, form.steps, form.cfg, form.sampler, form.seed, form.count)
        if self._generate_when_open:
            self.generate()

    def _list_models(self) -> None:
        self.model.clear()
        for model in self._workspace.models.models:
            self.model.addItem(model_title(model), model.source)
        if self._source:
            self.choose_model(self._source)

    def _count_queue(self) -> None:
        jobs = self._workspace.jobs
        left = sum(v.job.total - v.job.collected for v in jobs.views() if v.job.state.is_open)
        left += sum(request.count for request in jobs.preparing)
        self.queue_count.setText(f"{left:,} to draw" if left else "Ctrl+Enter")
