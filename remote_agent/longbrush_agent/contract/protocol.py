"""The messages between a desktop and a daemon.

Hello, Welcome, Ping, Pong, Result, LargeResult, AskPiece, Piece, Ack and Stop stay compatible for
ever, so that any desktop can collect from any daemon and stop it: they may only gain fields with
defaults. A message's tag on the wire is its class name, unless the class sets `tag`.
"""

from enum import StrEnum
from typing import NamedTuple

import msgspec

from longbrush_agent.contract.errors import Problem
from longbrush_agent.contract.fleet import BulkReport, FleetKeys
from longbrush_agent.contract.indices import Span
from longbrush_agent.contract.media import WEIGHTS
from longbrush_agent.contract.plan import Count, Id, ModelFile
from longbrush_agent.contract.recipe import Sha256
from longbrush_agent.contract.training import TrainingProgress
from longbrush_agent.contract.usage import DeviceUsage

PROTOCOL_VERSION = 1
EXIT_NOT_RUNNING = 4  # of `attach --no-start`
# A prefix of a file's `url`: it needs the user's token, so the host waits for a signed URL.
SIGN_FIRST = "sign:"
PIECE_BYTES = 512 << 10


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Device(msgspec.Struct, frozen=True):
    """A compute device. `id` is torch's name: cpu, mps or cuda:N. `ram_bytes` is the machine's RAM
    or its container's limit, and 0 if unknown."""

    id: str
    name: str
    memory_bytes: Count
    warning: str = ""
    ram_bytes: Count = 0

    @property
    def kind(self) -> str:
        return self.id.partition(":")[0]


class HostJobState(StrEnum):
    FETCHING = "fetching"
    QUEUED = "queued"
    DRAWING = "drawing"
    BLOCKED = "blocked"
    PAUSED = "paused"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_files(self) -> bool:
        """Whether the host is known to have all of the job's files."""
        return self in ("queued", "drawing", "paused", "done")

    @property
    def is_final(self) -> bool:
        return self in (HostJobState.DONE, HostJobState.FAILED, HostJobState.CANCELLED)


class QueueRank(NamedTuple):
    """A job's place in the queue: a higher `priority` goes first, and then a lower `position`."""

    priority: int
    position: int

    @property
    def sort_key(self) -> tuple[int, int]:
        return -self.priority, self.position


class Hello(Message, frozen=True):
    """A client's first message.

    Copies of a library share its id, and `copy` tells them apart. `jobs` are those that this copy
    is waiting for. Results go to a copy's newest client that has `collect` set."""

    protocol: int
    build: str
    library: Id
    collect: bool = False
    previews: bool = False
    copy: str = ""
    jobs: tuple[Id, ...] = ()


class Ping(Message, frozen=True):
    number: int = 0


class Submit(Message, frozen=True):
    """An idempotent request to queue a job. `body` is its JSON, so that a bad job fails alone.

    `have` is the indices that the desktop holds; a higher `round` resets the host's progress to
    them. `modified_ns` has the mtime at hashing of each file that is read in place. `rank` moves
    the job in the queue; a new job without one goes last among those of its priority."""

    job: Id
    body: bytes
    have: list[Span]
    round: Count = 0
    paused: bool = False
    modified_ns: dict[Sha256, int] = msgspec.field(default_factory=dict)
    rank: QueueRank | None = None


class Pause(Message, frozen=True):
    job: Id
    paused: bool


class GiveKeys(Message, frozen=True):
    """Keys for a fleet's controller, sent with the user's consent and wiped after the run."""

    job: Id
    keys: FleetKeys


class Cancel(Message, frozen=True):
    job: Id
    round: Count = 0


class Forget(Message, frozen=True):
    """Permission to drop an ended job, whose outcome the desktop has recorded."""

    job: Id
    round: Count = 0


class Ack(Message, frozen=True):
    """Confirmation that a result is safe on the desktop, so the host may delete it."""

    job: Id
    index: Count


class Decline(Message, frozen=True):
    """A refusal of a result, which the host keeps. A `faulty` result is drawn again."""

    job: Id
    index: Count
    faulty: bool = False


class AskFiles(Message, frozen=True):
    files: tuple[ModelFile, ...]


class PutChunk(Message, frozen=True):
    sha256: Sha256
    offset: Count
    data: bytes


class SealFile(Message, frozen=True):
    sha256: Sha256


class Stop(Message, frozen=True):
    """A request to stop the daemon. Other clients reconnect only if `restart` is set."""

    restart: bool = False


class JobStatus(Message, frozen=True):
    job: Id
    round: Count
    state: HostJobState
    drawn: Count = 0
    uncollected: Count = 0
    needs_upload: bool = False
    fetched_bytes: Count = 0
    problem: Problem | None = None
    warnings: tuple[str, ...] = ()
    usage: DeviceUsage = DeviceUsage()
    needs_keys: bool = False
    report: BulkReport | None = None  # of a bulk render
    course: TrainingProgress | None = None  # of a training run
    awaits_check: bool = False  # an upload should wait: the job may not fit the host's memory
    rank: QueueRank | None = None


class Welcome(Message, frozen=True):
    """The reply to Hello. `busy` is set while any library has unfinished work on the host."""

    protocol: int
    build: str
    pid: int
    other_clients: int = 0
    jobs: tuple[JobStatus, ...] = ()
    busy: bool = False


class Pong(Message, frozen=True):
    number: int = 0


class Devices(Message, frozen=True):
    """The devices whose workers are ready, or why there are none."""

    devices: tuple[Device, ...]
    problem: Problem | None = None


class Progress(Message, frozen=True):
    """Progress of the batch that starts at `index`, latest-only. `preview` is a JPEG."""

    job: Id
    index: Count
    batch: Count
    stage: str
    step: Count = 0
    steps: Count = 0
    preview: bytes = b""


class Result(Message, frozen=True):
    job: Id
    index: Count
    media_type: str
    sha256: Sha256
    data: bytes


class LargeResult(Message, frozen=True, tag="Parcel", omit_defaults=True):
    """Notice of a result that is over its type's `inline_bytes`, to be fetched with AskPiece."""

    job: Id
    index: Count
    sha256: Sha256
    size: Count
    media_type: str = WEIGHTS


class AskPiece(Message, frozen=True):
    """A request for the bytes at `offset` of a large result or a training state."""

    job: Id
    sha256: Sha256
    offset: Count


class Piece(Message, frozen=True):
    """The reply to AskPiece: `PIECE_BYTES` long except the last, and empty if the file is gone."""

    data: bytes


class FilesWanted(Message, frozen=True):
    """The files that the host lacks, each with the offset to resume from."""

    offsets: dict[Sha256, Count]


class ChunkTaken(Message, frozen=True):
    size: Count


class FileSealed(Message, frozen=True):
    sha256: Sha256


class Refusal(Message, frozen=True):
    problem: Problem


class Goodbye(Message, frozen=True):
    restart: bool = False


class GiveUrls(Message, frozen=True):
    """Short-lived signed URLs, by file hash. The host keeps them in memory only."""

    urls: dict[Sha256, str]


class AskStoredHashes(Message, frozen=True, tag="AskHoldings"):
    pass


class StoredHashes(Message, frozen=True, tag="Holdings"):
    """The hashes of the complete files in the host's model store."""

    hashes: tuple[Sha256, ...]


class AskDisk(Message, frozen=True):
    pass


class ClearDisk(Message, frozen=True):
    """A request to delete stored files and the compile cache, except what is in use."""

    hashes: tuple[Sha256, ...] = ()
    compiled: bool = False


class HostFile(msgspec.Struct, frozen=True):
    """A file in a host's model store. `names` are the models that it is known to belong to."""

    sha256: Sha256
    size: Count
    used_at: float
    names: tuple[str, ...] = ()
    in_use: bool = False
    is_whole: bool = True


class DiskUsage(Message, frozen=True):
    """The reply to AskDisk or ClearDisk. It is never sent unasked: old desktops cannot read it."""

    total_bytes: Count
    free_bytes: Count
    files: tuple[HostFile, ...]
    compiled_bytes: Count = 0
    results_bytes: Count = 0
    other_bytes: Count = 0


_JobRequest = Submit | Pause | GiveKeys | Cancel | Forget
_ResultRequest = Ack | Decline | AskPiece
_StoreRequest = AskFiles | PutChunk | SealFile | GiveUrls | AskStoredHashes | AskDisk | ClearDisk
ToDaemon = Hello | Ping | Stop | _JobRequest | _ResultRequest | _StoreRequest

_JobUpdate = JobStatus | Progress | Result | LargeResult | Piece
_StoreReply = FilesWanted | ChunkTaken | FileSealed | StoredHashes | DiskUsage
ToDesktop = Welcome | Pong | Devices | Refusal | Goodbye | _JobUpdate | _StoreReply
