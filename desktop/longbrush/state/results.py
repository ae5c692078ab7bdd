"""The gallery's selection and edits, applied to the pictures of the Create tab."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from longbrush.core.library.gallery.catalogue import GallerySearchResult, Overview
from longbrush.core.library.gallery.gallery import Gallery
from longbrush.core.library.pictures.images import Picture
from longbrush.state.background import Background
from longbrush.state.gallery.browser import GalleryBrowser, GallerySearch
from longbrush.state.gallery.gallery import GalleryState
from longbrush.state.gallery.view import ViewMode
from longbrush.state.history import HISTORY_PICTURES, HistoryModel
from longbrush.state.workspace import Workspace


class ResultsBrowser(GalleryBrowser):
    """A browser whose results are the history, and then any other picture that is on show."""

    def __init__(
        self,
        history: HistoryModel,
        on_show: Callable[[], list[int]],
        background: Background,
        gallery: Gallery,
    ) -> None:
        super().__init__(background, gallery)
        self.setParent(background)  # which stops its timers when the window closes
        self._history, self._on_show = history, on_show
        history.arrived.connect(self._run_search)
        history.replaced.connect(self._run_search)

    def _finder(self, search: GallerySearch) -> Callable[[], GallerySearchResult]:
        # What an undo has just restored is not back in the history yet.
        ids = [*dict.fromkeys([*self._history.ids(), *self._on_show(), *self._to_select])]
        return lambda: GallerySearchResult(self.gallery.catalogue.kept(ids), [], False, False)

    def _read_overview(self) -> Overview:
        return self.gallery.catalogue.label_names()


class ResultsState(GalleryState):
    """Keeps the selection and the large view on the same picture, whichever of them moves."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, partial(ResultsBrowser, workspace.history, self._on_show))
        self._preview, self._history = workspace.preview, workspace.history
        self._current: int | None = None
        self._sought: int | None = None
        self._is_following_view = False
        for signal in (self._preview.changed, self.browser.replaced, self.browser.results_updated):
            signal.connect(self._follow_view)
        self.browser.selection_changed.connect(self._follow_selection)
        self.browser.cursor_moved.connect(self.hold)
        self.edits.status_message.connect(workspace.jobs.stale)  # so the history is read at once
        workspace.jobs.submitted.connect(self._stop_comparing)
        self.browser.set_polling(True)

    @property
    def is_comparing(self) -> bool:
        return self.view.mode == ViewMode.COMPARE

    def batch_ids(self, job_id: str | None) -> list[int]:
        """Return the ids of a job's pictures that can be selected."""
        known = set(self.browser.ids)
        return [each.id for each in self._history.of_job(job_id) if each.id in known]

    def cells(self, job_id: str | None) -> list[Picture | int]:
        """Return a job's pictures in order, with the indices of those that are still to come."""
        cells: dict[int, Picture | int] = {it.index: it for it in self._history.of_job(job_id)}
        job = next((it.job for it in self.workspace.jobs.views() if it.job.id == job_id), None)
        if job and job.state.is_open and not job.job.is_long:
            near = range(job.total)[max(0, job.collected - HISTORY_PICTURES) :]
            absent = [index for index in near[: 2 * HISTORY_PICTURES] if index not in cells]
            deleted = max(0, job.collected - near.start - sum(index in near for index in cells))
            cells |= {index: index for index in absent[deleted:]}
        return [cells[index] for index in sorted(cells)]

    def hold(self) -> None:
        """Stay on the selected picture when others arrive, since the user is working with it."""
        if self.browser.selection and not self._is_following_view:
            self._preview.stop_following()

    def _on_show(self) -> list[int]:
        return [*filter(None, [self._preview.picture_id]), *self.view.panes]

    @contextmanager
    def _following_view(self) -> Iterator[None]:
        self._is_following_view = True
        try:
            yield
        finally:
            self._is_following_view = False

    def _stop_comparing(self) -> None:
        if self.is_comparing and self._preview.following:
            with self._following_view():
                self.view.set_mode(ViewMode.LOUPE)

    def _follow_view(self) -> None:
        browser, wanted = self.browser, self._preview.picture_id
        if self._preview.is_loading or self._is_following_view:
            return
        with self._following_view():
            if wanted in browser.ids:
                if browser.current != wanted or not browser.selection:
                    browser.select(browser.ids.index(wanted))
                if self.view.mode == ViewMode.GRID:
                    self.view.set_mode(ViewMode.LOUPE)
            elif wanted is None or wanted != self._current:  # unless it has just been deleted
                if self.is_comparing:
                    self.view.set_mode(ViewMode.LOUPE)
                if browser.selection:
                    browser.select_only(())
                if wanted and wanted != self._sought and not self._history.find(wanted):
                    browser.refresh_and_select([])
        self._sought = wanted

    def _follow_selection(self) -> None:
        browser, preview, before = self.browser, self._preview, self._current
        current = self._current = browser.current if browser.selection else None
        if self._is_following_view or current == before:
            return
        if current is None:
            if not browser.ids and preview.picture is None and preview.picture_id:
                preview.follow()
            self._follow_view()
            return
        rest = self.batch_ids(preview.batch) if before not in browser.ids else []
        if before and rest and current not in rest and not self.is_comparing:
            browser.select_only(rest[-1:], rest[-1])  # deleting its last cell stays in a batch
        elif current != preview.picture_id or preview.is_loading:
            preview.show_id(current)
