"""Progress rows for the Library's scans, look-ups, downloads and transfers to hosts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QWidget

from longbrush.core.library.sites.pending import Download
from longbrush.state.jobs import JobView
from longbrush.state.workspace import Workspace
from longbrush.ui.hosts.wording import host_title
from longbrush.ui.widgets import Meter, OneLine, button, column, label, row
from longbrush_agent.contract.files import format_size

MAX_ROWS = 4
Actions = dict[str, Callable[[], object]]


class Work(NamedTuple):
    text: str
    share: float
    actions: Actions
    error: str = ""


class _ActivityRow(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._actions: Actions = {}
        self.text, self.error, self._meter = OneLine(), label(kind="failure", wrap=True), Meter()
        self.buttons = [button("", partial(self._act, number)) for number in range(2)]
        head = row(column(self.text, self._meter, gap=1), *self.buttons)
        head.setStretch(0, 1)
        self.setLayout(column(head, self.error, gap=1))

    def show_work(self, work: Work) -> None:
        self._actions = work.actions
        self.text.setText(work.text)
        self._meter.set_share(work.share)
        self.error.setText(work.error)
        self.error.setVisible(bool(work.error))
        for each, title in zip(self.buttons, [*work.actions, ""], strict=False):
            each.setText(title)
            each.setVisible(bool(title))

    def _act(self, number: int) -> None:
        list(self._actions.values())[number]()


class Activity(QWidget):
    def __init__(self, workspace: Workspace, margin: int = 0) -> None:
        super().__init__()
        self._workspace = workspace
        self.rows = [_ActivityRow() for _ in range(MAX_ROWS)]
        self._more = label(kind="muted")
        self.setLayout(column(*self.rows, self._more, margin=margin))
        for state in (workspace.upkeep, workspace.downloads, workspace.jobs):
            state.changed.connect(self._show)
        self.hide()

    def start(self) -> None:
        """Show the panel. Call this once it has a parent, or it would open as its own window."""
        self._show()

    def _show(self) -> None:
        works = list(self._items())
        for number, each in enumerate(self.rows):
            each.setVisible(number < len(works))
            if number < len(works):
                each.show_work(works[number])
        self._more.setText(f"And {len(works) - MAX_ROWS} more")
        self._more.setVisible(len(works) > MAX_ROWS)
        self.setVisible(bool(works))

    def _items(self) -> Iterator[Work]:
        workspace = self._workspace
        yield from map(self._download, workspace.models.downloads)
        yield from (self._fetch(view) for view in workspace.jobs.views() if not view.job.total)
        for chore in workspace.upkeep.chores:
            if chore.stage:
                yield Work(f"{chore.title}: {chore.stage}", chore.share, {"Stop": chore.stop.set})

    def _download(self, download: Download) -> Work:
        downloads = self._workspace.downloads
        transfer = downloads.transfer(download)
        done = transfer.done or 0
        amount = f"{format_size(done)} of {format_size(download.size)}"
        actions: Actions = {"Pause": transfer.stop.set}
        if not transfer.running:
            actions = {"Resume": partial(downloads.resume, download)}
            actions["Discard"] = partial(downloads.discard, download)
        stage = "Pausing" if transfer.running and transfer.stop.is_set() else transfer.stage
        text = f"{download.offer.name} · {stage}: {amount}"
        return Work(text, done / max(1, download.size), actions, transfer.error)

    def _fetch(self, view: JobView) -> Work:
        jobs, job = self._workspace.jobs, view.job
        actions: Actions = {"Cancel": partial(jobs.cancel, job)}
        if not job.state.is_open:
            actions = {"Retry": partial(jobs.retry, job), "Dismiss": partial(jobs.dismiss, job)}
        text = f"{view.title} · {host_title(job.host)} · {view.stage}"
        return Work(text, view.share, actions, str(view.problem or ""))
