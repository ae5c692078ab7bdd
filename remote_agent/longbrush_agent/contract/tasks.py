"""The messages between a daemon and its workers, which always come from the same build."""

from longbrush_agent.contract.errors import Problem
from longbrush_agent.contract.plan import Job
from longbrush_agent.contract.protocol import Device, Message, Progress
from longbrush_agent.contract.training import TrainingProgress
from longbrush_agent.contract.usage import DeviceUsage


class Task(Message, frozen=True):
    """Some indices of a job to draw, with each file's `local` path set. A training task is one
    checkpoint, and `folder` is where the run keeps its state."""

    number: int
    job: Job
    indices: tuple[int, ...]
    outbox: str
    folder: str = ""


class TaskBatch(Message, frozen=True, tag="Order"):
    """Tasks to draw together. `ahead` more pictures of their jobs are likely to follow."""

    tasks: tuple[Task, ...]
    ahead: int = 0


class Abort(Message, frozen=True):
    number: int


class Preempt(Message, frozen=True, tag="GiveWay"):
    """A request to end a task before its next batch."""

    number: int


class WantPreviews(Message, frozen=True):
    wanted: bool


class Ready(Message, frozen=True):
    device: Device
    all_devices: tuple[str, ...]


class WantTasks(Message, frozen=True, tag="WantOrder"):
    """A request for more tasks, sent once as the last batch is decoded, so they arrive in time."""


class ResultStored(Message, frozen=True, tag="Stored"):
    number: int
    name: str
    warnings: tuple[str, ...]


class WriteStalled(Message, frozen=True, tag="Stalled"):
    """Notice that a finished picture cannot be written yet. The worker holds it and retries."""

    number: int
    problem: Problem


class TrainingUpdate(Message, frozen=True, tag="Trained"):
    number: int
    course: TrainingProgress


class TaskEnded(Message, frozen=True):
    number: int
    problem: Problem | None = None
    usage: DeviceUsage = DeviceUsage()


ToWorker = TaskBatch | Abort | Preempt | WantPreviews
FromWorker = Ready | WantTasks | Progress | ResultStored | WriteStalled | TrainingUpdate | TaskEnded
