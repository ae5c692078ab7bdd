"""The messages between a daemon and its workers, which always come from the same build."""

from longbrush_agent.contract.errors import Problem
from longbrush_agent.contract.plan import Job
from longbrush_agent.contract.protocol import Device, Message, Progress
from longbrush_agent.contract.training import Course
from longbrush_agent.contract.usage import Usage


class Task(Message, frozen=True):
    """Some indices of a job to draw, with each file's `local` path set. A training task is one
    checkpoint, and `folder` is where the run keeps its state."""

    number: int
    job: Job
    indices: tuple[int, ...]
    outbox: str
    folder: str = ""


class Order(Message, frozen=True, tag="Order"):
    """Tasks to draw together. `ahead` more pictures of their jobs are likely to follow."""

    tasks: tuple[Task, ...]
    ahead: int = 0


class Abort(Message, frozen=True):
    number: int


class GiveWay(Message, frozen=True, tag="GiveWay"):
    """A request to end a task before its next batch."""

    number: int


class WantPreviews(Message, frozen=True):
    wanted: bool


class Ready(Message, frozen=True):
    device: Device
    all_devices: tuple[str, ...]


class WantOrder(Message, frozen=True, tag="WantOrder"):
    """A request for more tasks, sent once as the last batch is decoded, so they arrive in time."""


class Stored(Message, frozen=True, tag="Stored"):
    number: int
    name: str
    warnings: tuple[str, ...]


class Stalled(Message, frozen=True, tag="Stalled"):
    """Notice that a finished picture cannot be written yet. The worker holds it and retries."""

    number: int
    problem: Problem


class Trained(Message, frozen=True, tag="Trained"):
    number: int
    course: Course


class TaskEnded(Message, frozen=True):
    number: int
    problem: Problem | None = None
    usage: Usage = Usage()


ToWorker = Order | Abort | GiveWay | WantPreviews
FromWorker = Ready | WantOrder | Progress | Stored | Stalled | Trained | TaskEnded
