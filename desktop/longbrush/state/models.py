"""The models to choose from."""

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal

from longbrush.core.jobs.checkpoints import with_config
from longbrush.core.jobs.wording import hashing_stage
from longbrush.core.library.known import Choices, KnownModel
from longbrush.core.library.models import Models
from longbrush.core.library.starters import Starter
from longbrush.state.background import Background, Lane
from longbrush.state.hosts import OnError
from longbrush_agent.contract.probe.file import Kind


class ModelsState(QObject):
    changed = Signal()
    chosen = Signal(str)  # a model's source, to draw with from now on
    inserted = Signal(str)  # a LoRA's tag or an embedding's name, to add to the prompt
    rewritten = Signal(str)  # the whole prompt, with a LoRA taken out or given another weight
    prompt_changed = Signal()
    reading = Signal(str)
    current_changed = Signal()

    def __init__(self, background: Background) -> None:
        super().__init__()
        self._background = background
        self.index: Models | None = None
        self.models: list[KnownModel] = []
        self.starters: list[Starter] = []
        self.current: KnownModel | None = None  # the checkpoint that Generate draws with
        self.prompt = ""

    def set_prompt(self, text: str) -> None:
        if text != self.prompt:
            self.prompt = text
            self.prompt_changed.emit()

    def set_current(self, model: KnownModel) -> None:
        if model != self.current:
            self.current = model
            self.current_changed.emit()

    def find(self, source: str) -> KnownModel | None:
        return next((model for model in self.models if model.source == source), None)

    def of_kind(self, kind: Kind) -> list[KnownModel]:
        return [model for model in self.models if model.kind == kind]

    def with_hash(self, sha256: str) -> KnownModel | None:
        return next((model for model in self.models if model.files.sha256 == sha256), None)

    def update(self, models: list[KnownModel]) -> None:
        if models != self.models:
            self.models = models
            self.changed.emit()

    def add(
        self, text: str, on_done: Callable[[list[KnownModel], list[str]], object], on_error: OnError
    ) -> None:
        def show_hashing(done: int, total: int) -> None:
            text = hashing_stage(done, total)
            self._background.post(lambda: self.reading.emit(text))

        def done(result: tuple[tuple[list[KnownModel], list[str]], list[KnownModel]]) -> None:
            self.update(result[1])
            on_done(*result[0])

        if index := self.index:
            self._background.run(
                Lane.OWN_THREAD,
                lambda: (index.add(text, show_hashing), index.all()),
                done,
                on_error,
            )

    def choose(self, model: KnownModel, choices: Choices) -> None:
        self._change(lambda index: index.choose(model, choices))

    def set_config(self, model: KnownModel, config: str, on_error: OnError) -> None:
        self._change(lambda index: with_config(index, model, config), on_error)

    def remove(self, model: KnownModel) -> None:
        self._change(lambda index: index.remove(model.source))

    def _change(self, change: Callable[[Models], object], on_error: OnError | None = None) -> None:
        if index := self.index:
            self._background.run(
                Lane.SUBMIT, lambda: (change(index), index.all())[1], self.update, on_error
            )
