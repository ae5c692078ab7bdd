"""A machine's heading in the queue, and what is offered when its jobs cannot be drawn."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QCheckBox, QMenu, QWidget

from longbrush.core.clouds.rental import EarlyStop, Rental, RentalState
from longbrush.core.renting.wording import start_words
from longbrush.core.sync.session import ConnectionPhase
from longbrush.state.jobs import JobsState
from longbrush.state.signals import NoticeAction
from longbrush.state.workspace import Workspace
from longbrush.ui.hosts.wording import host_in_sentence, host_title
from longbrush.ui.layouts import STRETCH, column, row
from longbrush.ui.queue.row import add_destinations, move_text
from longbrush.ui.widgets import ElidedLabel, button, label, named, show_text, styled
from longbrush_agent.contract.errors import LongbrushError

STOP_AFTERWARDS = (
    "It {} itself 20 seconds after its last job. While Longbrush is open, every picture is "
    "collected first. It does not wait for paused jobs."
)


class Obstacle(NamedTuple):
    """Why a machine draws nothing, and the way to mend that. `is_off` is for a rented one."""

    text: str
    remedy: NoticeAction | None = None
    is_off: bool = False


class MachineAdvice(QObject):
    """Finds what holds up a machine's jobs, and gives a notice when jobs wait for one that is off.

    `start` starts a rental by its label, and `rent` opens the dialog that adds a GPU."""

    changed = Signal()

    def __init__(
        self,
        workspace: Workspace,
        start: Callable[[str], object],
        rent: Callable[[], object],
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._workspace, self._start, self._rent = workspace, start, rent
        self._hosts, self._jobs, self.rentals = workspace.hosts, workspace.jobs, workspace.rentals
        self._offered: dict[str, str] = {}  # each machine's notice
        self._hosts.changed.connect(self._review)
        self.rentals.changed.connect(self._review)
        self._jobs.stored.connect(self._offer_again)

    def rental(self, name: str) -> Rental | None:
        host = self._hosts.host(name)
        return self.rentals.get(host.rental) if host and host.rental else None

    def obstacle(self, name: str) -> Obstacle | None:
        title, rental, phase = host_title(name), self.rental(name), self._hosts.status(name).phase
        wake = partial(self._hosts.wake_session, name)
        if rental and not rental.is_live:
            return Obstacle(
                f"{title} is destroyed.", NoticeAction("Rent another…", self._rent), True
            )
        if rental and rental.wish:
            return Obstacle(f"{title} is being stopped.")
        if rental and self._is_stopped(rental.label):
            text = start_words(rental)
            start = NoticeAction(text, partial(self._start_if_stopped, rental.label), "spend")
            return Obstacle(f"{title} is stopped.", start, True)
        if phase == ConnectionPhase.RETRYING:
            return Obstacle(f"{title} cannot be reached.", NoticeAction("Try now", wake))
        if phase == ConnectionPhase.STOPPED:
            return Obstacle(
                f"The agent on {host_in_sentence(name)} is stopped.", NoticeAction("Start it", wake)
            )
        if phase == ConnectionPhase.NEEDS_HELP:
            return Obstacle(f"{title} needs your attention. See the top bar.")
        return None

    def _is_stopped(self, label: str) -> bool:
        rental, is_starting = self.rentals.get(label), label in self.rentals.launches
        is_tested = label in self.rentals.testing
        return bool(rental and rental.state == RentalState.STOPPED) and not (
            is_starting or is_tested
        )

    def _start_if_stopped(self, label: str) -> None:
        if self._is_stopped(label):  # the notice may be an old one
            self._start(label)

    def _offer_again(self) -> None:
        self._offered.pop(self._hosts.current, None)
        self._review()

    def _review(self) -> None:
        notices, queue_of = {}, self._jobs.queue_of
        for host in self._hosts.hosts:
            obstacle = self.obstacle(host.name) if host.rental else None
            # A model that was being fetched is no reason to pay for a start.
            if obstacle and obstacle.is_off and any(it.total for it in queue_of(host.name)):
                notices[host.name] = text = f"{obstacle.text} Its jobs are waiting in the queue."
                if self._offered.get(host.name) != text:
                    actions = [obstacle.remedy, *self._moves(host.name)]
                    self._workspace.signals.offer.emit(text, actions)
        for text in set(self._offered.values()) - set(notices.values()):
            self._workspace.signals.withdraw.emit(text)
        self._offered = notices
        self.changed.emit()

    def _moves(self, name: str) -> list[NoticeAction]:
        """Return the move to the machine in use, or else to the last one added that is on."""

        def move(target: str) -> None:
            self._jobs.move(self._jobs.queue_of(name), target)

        awake = [host for host in self._jobs.destinations(name) if not host.asleep]
        best = [host for host in awake if host.name == self._hosts.current] or awake[-1:]
        is_paid = self._hosts.is_paid
        return [
            NoticeAction(move_text(it), partial(move, it.name), "spend" if is_paid(it.name) else "")
            for it in best
        ]


class MachineHeading(QWidget):
    """The heading above a machine's jobs."""

    def __init__(self, jobs: JobsState, advice: MachineAdvice | None, name: str) -> None:
        super().__init__()
        self._jobs, self._advice, self._name = jobs, advice, name
        self._remedy: NoticeAction | None = None
        self.title, self.note = ElidedLabel("muted"), label(wrap=True)
        self.title.setText(f"On {host_in_sentence(name)}")
        self.remedy = button("", lambda: self._remedy and self._remedy.run())
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self.fill_menu)
        self.move_all = button("Move its jobs", lambda: None)
        self.move_all.setMenu(self.menu)
        self.stop_afterwards = named(QCheckBox(), f"Stop {name} when the queue is done")
        self.stop_afterwards.clicked.connect(self._ask_to_stop)
        self.buttons = self.remedy, self.move_all, self.stop_afterwards
        lines = (row(each, STRETCH) for each in self.buttons)  # the panel may be narrow
        self.setLayout(column(self.title, self.note, *lines, gap=1, margin=(1, 1, 1, 0)))
        if advice:
            advice.changed.connect(self._show)
        self._show()

    def fill_menu(self) -> None:
        self.menu.clear()
        if waiting := self._jobs.queue_of(self._name):
            add_destinations(self.menu, self._jobs, waiting)

    def _show(self) -> None:
        advice = self._advice
        obstacle = advice.obstacle(self._name) if advice else None
        rental = advice.rental(self._name) if advice else None
        self._remedy = remedy = obstacle.remedy if obstacle else None
        self.title.setVisible(not obstacle)
        show_text(self.note, obstacle.text if obstacle else "")
        self.remedy.setVisible(bool(remedy))
        if remedy:
            styled(self.remedy, remedy.kind).setText(remedy.text)
        self.move_all.setVisible(bool(obstacle and self._jobs.queue_of(self._name)))
        is_running = bool(rental and rental.state.is_on and rental.ready and not rental.wish)
        self.stop_afterwards.setVisible(is_running and not obstacle)
        if rental and self.stop_afterwards.isEnabled():
            verb = "Destroy" if rental.limits.destroy else "Stop"
            self.stop_afterwards.setText(f"{verb} when the\nqueue is done")  # one line is too wide
            self.stop_afterwards.setToolTip(f"<p>{STOP_AFTERWARDS.format(verb.lower() + 's')}</p>")
            self.stop_afterwards.setChecked(rental.early_stop == EarlyStop.QUEUE)

    def _ask_to_stop(self, is_wanted: bool) -> None:
        def answered(error: LongbrushError | None = None) -> None:
            self.stop_afterwards.setEnabled(True)
            self._show()
            if error:
                self._jobs.failed.emit(error)

        if self._advice and (rental := self._advice.rental(self._name)):
            self.stop_afterwards.setEnabled(False)
            self._advice.rentals.stop_when_done(rental.label, is_wanted, answered, answered)
