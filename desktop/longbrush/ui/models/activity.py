"""Progress rows for the Library's scans, look-ups, downloads and transfers to hosts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QWidget

from longbrush.core.library.sites.pending import Download
from longbrush.state.jobs import JobView
from longbrush.state.workspace import Workspace
from longbrush.ui.hosts.wording import host_title
from longbrush.ui.layouts import column, row
from longbrush.ui.widgets import ElidedLabel, ProgressBar, button, label, show_text, styled
from longbrush_agent.contract.files import format_size

MAX_ROWS = 4
ButtonCallbacks = dict[str, Callable[[], object]]


class ActivityItem(NamedTuple):
    text: str
    share: float
    actions: ButtonCallbacks
    error: str = ""


class _ActivityRow(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._actions: ButtonCallbacks = {}
        self.text = ElidedLabel()
        self.error = label(kind="failure", wrap=True)
        self._meter = ProgressBar()
        self.buttons = [button("", partial(self._act, number)) for number in range(2)]
        head = row(column(self.text, self._meter, gap=1), *self.buttons, grow=0)
        self.setLayout(column(head, self.error, gap=1))

    def show_work(self, work: ActivityItem) -> None:
        self._actions = work.actions
        self.text.setText(work.text)
        self._meter.set_fraction(work.share)
        show_text(self.error, work.error)
        for each, title in zip(self.buttons, [*work.actions, ""], strict=False):
            styled(each, "danger" if title == "Discard" else "").setText(title)
            each.setAccessibleDescription(work.text)
            each.setVisible(bool(title))

    def _act(self, number: int) -> None:
        list(self._actions.values())[number]()


class ActivityPanel(QWidget):
    def __init__(self, workspace: Workspace, margin: int = 0) -> None:
        super().__init__()
        self._workspace = workspace
        self.rows = [_ActivityRow() for _ in range(MAX_ROWS)]
        self._more = label(kind="muted")
        self.setLayout(column(*self.rows, self._more, margin=margin))
        for state in (workspace.scanner, workspace.downloads, workspace.jobs):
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

    def _items(self) -> Iterator[ActivityItem]:
        workspace = self._workspace
        yield from map(self._download, workspace.models.downloads)
        yield from (self._fetch(view) for view in workspace.jobs.views() if not view.job.total)
        for task in workspace.scanner.tasks:
            if task.stage:
                text = f"{task.title}: {task.stage}"
                yield ActivityItem(text, task.share, {"Stop": task.stop.set})

    def _download(self, download: Download) -> ActivityItem:
        downloads = self._workspace.downloads
        transfer = downloads.progress_of(download)
        done = transfer.done or 0
        amount = f"{format_size(done)} of {format_size(download.size)}"
        actions: ButtonCallbacks = {"Pause": transfer.stop.set}
        if not transfer.running:
            actions = {"Resume": partial(downloads.resume, download)}
            actions["Discard"] = partial(downloads.discard, download)
        stage = "Pausing" if transfer.running and transfer.stop.is_set() else transfer.stage
        text = f"{download.offer.name} · {stage}: {amount}"
        return ActivityItem(text, done / max(1, download.size), actions, transfer.error)

    def _fetch(self, view: JobView) -> ActivityItem:
        jobs, job = self._workspace.jobs, view.job
        actions: ButtonCallbacks = {"Cancel": partial(jobs.cancel, job)}
        if not job.state.is_open:
            actions = {"Retry": partial(jobs.retry, job), "Dismiss": partial(jobs.dismiss, job)}
        text = f"{view.title} · {host_title(job.host)} · {view.stage}"
        return ActivityItem(text, view.share, actions, str(view.problem or ""))
