"""The messages between a daemon and its workers, which always come from the same build."""

from longbrush_agent.contract.errors import Problem
from longbrush_agent.contract.plan import Job
from longbrush_agent.contract.protocol import Device, Message, Progress
from longbrush_agent.contract.training import Course
from longbrush_agent.contract.usage import Usage


class Task(Message, frozen=True):
    """Draw some of a job's pictures. Each of the job's files has its `local` path. A training
    run's task is one checkpoint, and `folder` is where the run keeps its state."""

    number: int
    job: Job
    indices: tuple[int, ...]
    outbox: str
    folder: str = ""


class Order(Message, frozen=True):
    """Tasks to draw together. `ahead` more of their jobs' pictures are likely to follow."""

    tasks: tuple[Task, ...]
    ahead: int = 0


class Abort(Message, frozen=True):
    number: int


class GiveWay(Message, frozen=True):
    """End the task before its next batch."""

    number: int


class WantPreviews(Message, frozen=True):
    wanted: bool


class Ready(Message, frozen=True):
    device: Device
    all_devices: tuple[str, ...]


class WantOrder(Message, frozen=True):
    """Sent once for each order, as its last batch is decoded, so that the next is there in time."""


class Stored(Message, frozen=True):
    number: int
    name: str
    warnings: tuple[str, ...]


class Stalled(Message, frozen=True):
    """A finished picture cannot be written yet. The worker holds it and keeps trying."""

    number: int
    problem: Problem


class Trained(Message, frozen=True):
    number: int
    course: Course


class TaskEnded(Message, frozen=True):
    number: int
    problem: Problem | None = None
    usage: Usage = Usage()


ToWorker = Order | Abort | GiveWay | WantPreviews
FromWorker = Ready | WantOrder | Progress | Stored | Stalled | Trained | TaskEnded
