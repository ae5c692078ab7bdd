"""Finds the jobs that finished or failed while the window was closed."""

from PySide6.QtCore import QObject, QTimer, Signal

from longbrush.core.library.jobs import JobState, StoredJob
from longbrush.state.background import TaskQueue
from longbrush.state.workspace import Workspace
from longbrush_agent.contract.protocol import JobStatus

GATHER_MS = 3000  # how long results from machines are waited for, so that one notice tells of all


class UnseenJobs(QObject):
    """Reports jobs that commands collected, and jobs that their machines turn out to have ended."""

    found = Signal(list)

    def __init__(self, workspace: Workspace, parent: QObject) -> None:
        super().__init__(parent)
        self._workspace = workspace
        self._undecided: set[str] = set()  # open at the start, and not seen at work since
        self._ended: dict[str, StoredJob] = {}
        self._reported: set[tuple[str, int]] = set()  # with the round, since a retry is news
        self._timer = QTimer(self, singleShot=True, interval=GATHER_MS)
        self._timer.timeout.connect(self._report)
        workspace.opened.connect(self._read)
        workspace.hosts.job_event.connect(self._on_event)
        workspace.jobs.settled.connect(self._on_settled)

    def includes(self, job: StoredJob) -> bool:
        """Whether the job's end is reported here, and needs no notice of its own."""
        is_pending = job.id in self._undecided or job.id in self._ended
        return is_pending or (job.id, job.round) in self._reported

    def _read(self) -> None:
        jobs = self._workspace.jobs
        self._undecided = {view.job.id for view in jobs.views() if view.job.state.is_open}
        if library := jobs.library:
            self._workspace.background.run(TaskQueue.LIBRARY, library.jobs.unseen, self._gather)

    def _on_event(self, event: object) -> None:
        if isinstance(event, JobStatus) and not event.state.is_final:
            self._undecided.discard(event.job)

    def _on_settled(self, jobs: list[StoredJob]) -> None:
        missed = [job for job in jobs if job.id in self._undecided]
        self._mark_seen([job.id for job in jobs if not self.includes(job)])
        self._undecided -= {job.id for job in missed}
        self._gather(missed)

    def _gather(self, jobs: list[StoredJob]) -> None:
        self._ended |= {job.id: job for job in jobs if (job.id, job.round) not in self._reported}
        if not self._undecided:
            self._report()
        elif jobs:
            self._timer.start()

    def _report(self) -> None:
        ended, self._ended = self._ended, {}
        self._reported |= {(job.id, job.round) for job in ended.values()}
        self._mark_seen(list(ended))
        notable = JobState.DONE, JobState.FAILED
        if news := [it for it in ended.values() if it.total and it.state in notable]:
            self.found.emit(news)

    def _mark_seen(self, job_ids: list[str]) -> None:
        if job_ids and (library := self._workspace.jobs.library):
            run = self._workspace.background.run
            run(TaskQueue.LIBRARY, lambda: library.jobs.mark_seen(job_ids), on_error=lambda _: None)
