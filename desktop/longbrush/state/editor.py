"""The prompt editor's checks and completions, computed off the GUI thread."""

from collections.abc import Callable
from typing import TypeVar

from PySide6.QtCore import QObject, Signal

from longbrush.core.library.library import Library
from longbrush.core.library.prompts.history import PromptHistory
from longbrush.core.recipes.prompting.completion import PromptCompleter
from longbrush.core.recipes.prompting.review import PromptQuery, PromptReview, PromptReviewer
from longbrush.state.background import TaskQueue
from longbrush.state.hosts import OnError
from longbrush.state.workspace import Workspace
from longbrush_agent.contract.errors import LongbrushError

T = TypeVar("T")


class EditorState(QObject):
    reviewed = Signal(object)  # a PromptReview, perhaps of a text that has changed since

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self._reviewer: PromptReviewer | None = None
        self._question: PromptQuery | None = None
        self._busy = self._waiting = False
        self._outdated = True
        self.completer: PromptCompleter | None = None
        workspace.models.changed.connect(self.refresh)
        workspace.models.current_changed.connect(self.refresh)
        workspace.jobs.stored.connect(self.refresh)

    def request_review(self, question: PromptQuery) -> None:
        """Queue a review of the prompt. While one runs, only the latest request is kept."""
        if question != self._question:
            self._question, self._waiting = question, True
            self._start_review()

    def refresh(self) -> None:
        """Review again, since models, styles, wildcards or the history may have changed."""
        self._outdated = self._waiting = True
        self._start_review()

    def run(
        self,
        work: Callable[[Library], T],
        on_done: Callable[[T], object],
        on_error: OnError | None = None,
        lane: TaskQueue = TaskQueue.LIBRARY,
    ) -> None:
        if studio := self.workspace.studio:
            self.workspace.background.run(lane, lambda: work(studio.library), on_done, on_error)

    def _start_review(self) -> None:
        question, outdated = self._question, self._outdated
        if self._busy or not self._waiting or question is None or not self.workspace.studio:
            return
        reviewer = self._reviewer = self._reviewer or PromptReviewer(self.workspace.studio.library)
        self._busy, self._waiting, self._outdated = True, False, False

        def work(library: Library) -> tuple[PromptReview, PromptCompleter | None]:
            if not outdated:
                return reviewer.review(question), None
            reviewer.rescan()
            names = reviewer.compiler.catalog.names
            phrases = PromptHistory(library.database).phrases()
            completer = PromptCompleter(question.model, library.models.all(), names, phrases)
            return reviewer.review(question), completer

        def done(result: tuple[PromptReview, PromptCompleter | None]) -> None:
            self._busy, self.completer = False, result[1] or self.completer
            self.reviewed.emit(result[0])
            self._start_review()

        def failed(error: LongbrushError) -> None:
            done((PromptReview(question, problem=str(error)), None))

        self.run(work, done, failed, TaskQueue.OWN_THREAD)
