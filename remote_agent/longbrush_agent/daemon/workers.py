"""One worker process for each device, so that a fault costs a worker and not the queue."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from longbrush_agent.contract import framing, tasks
from longbrush_agent.contract.build import agent_command, detached_options, worker_environment
from longbrush_agent.contract.errors import LongbrushError, Problem
from longbrush_agent.contract.picture import OutboxName
from longbrush_agent.contract.protocol import Device, Devices, HostJobState, Progress
from longbrush_agent.daemon.paths import AgentPaths
from longbrush_agent.daemon.queued_job import QueuedJob
from longbrush_agent.daemon.read_ahead import ReadAhead
from longbrush_agent.daemon.scheduler import Scheduler
from longbrush_agent.daemon.streams import read_frame

MAX_FAILED_STARTS = 3
ABORT_LIMIT_S = 20
SET_UP_POLL_S = 0.2
log = logging.getLogger(__name__)
_decoder: msgspec.msgpack.Decoder[tasks.FromWorker] = msgspec.msgpack.Decoder(tasks.FromWorker)


@dataclass(eq=False)
class Worker:
    process: asyncio.subprocess.Process
    device: Device | None = None
    wants_order: bool = False
    previews: bool = False
    tasks: dict[int, QueuedJob] = field(default_factory=dict)
    aborted_at: dict[int, float] = field(default_factory=dict)
    giving_way: set[int] = field(default_factory=set)

    def send(self, message: object) -> None:
        if self.process.stdin and not self.process.stdin.is_closing():
            self.process.stdin.write(framing.pack(message))

    def abort(self, number: int) -> None:
        """Ask the worker to abort a task. Kill it if it is hung or loading for too long."""
        if number not in self.aborted_at:
            self.aborted_at[number] = time.monotonic()
            self.send(tasks.Abort(number))
        elif number != min(self.tasks):  # it has not reached this task yet
            self.aborted_at[number] = time.monotonic()
        elif time.monotonic() - self.aborted_at[number] > ABORT_LIMIT_S:
            with contextlib.suppress(ProcessLookupError):
                self.process.kill()


class WorkerPool:
    def __init__(
        self,
        places: AgentPaths,
        scheduler: Scheduler,
        on_change: Callable[[], None],
        on_progress: Callable[[str, Progress], None],
    ) -> None:
        self._places, self._scheduler = places, scheduler
        self._on_change, self._on_progress = on_change, on_progress
        self._supervisors: dict[str | None, asyncio.Task[None]] = {}
        self._workers: list[Worker] = []
        self._problem: Problem | None = None
        self._read_ahead = ReadAhead()

    def describe(self) -> Devices:
        return Devices(tuple(w.device for w in self._workers if w.device), self._problem)

    def start(self) -> None:
        """Start the first worker, which picks its own device and reports the others."""
        if not self._supervisors:
            self._problem = None
            self._supervise(None)

    async def stop(self) -> None:
        running = list(self._supervisors.values())
        for supervisor in running:
            supervisor.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    def dispatch(self, previews: bool) -> None:
        if self._scheduler.drawable_entries():
            self.start()
        for worker in sorted(self._workers, key=lambda each: len(each.tasks)):
            if worker.previews != previews:
                worker.previews = previews
                worker.send(tasks.WantPreviews(previews))
            for number, entry in worker.tasks.items():
                if not self._scheduler.is_wanted(entry):
                    worker.abort(number)
            if worker.wants_order and not (worker.tasks and self._scheduler.has_recent_crash()):
                self._assign_tasks(worker)
            self._preempt(worker)
        if any(worker.tasks for worker in self._workers):
            self._read_ahead.prepare(self._scheduler.drawable_entries())

    def _preempt(self, worker: Worker) -> None:
        """Have a worker's tasks give way, between batches, if paused or no longer the first."""
        ready = list(filter(None, [self._scheduler.next_ready()]))
        rivals = [*ready, *worker.tasks.values()]
        waiting = ready if all(each.tasks for each in self._workers) else []
        worker.giving_way &= worker.tasks.keys()
        for number, entry in worker.tasks.items():
            behind = [*waiting, *(it for later, it in worker.tasks.items() if later > number)]
            is_outranked = any(rival.rank.priority > entry.rank.priority for rival in rivals)
            is_outranked |= any(rival.rank.sort_key < entry.rank.sort_key for rival in behind)
            if (is_outranked or entry.standing.paused) and number not in worker.giving_way:
                worker.giving_way.add(number)
                worker.send(tasks.Preempt(number))

    def _assign_tasks(self, worker: Worker) -> None:
        if started := self._scheduler.start_tasks(len(self._workers)):
            worker.wants_order = False
            worker.tasks |= {task.number: entry for entry, task in started}
            ahead = sum(entry.unstarted for entry, _ in started) // len(self._workers)
            worker.send(tasks.TaskBatch(tuple(task for _, task in started), ahead))

    def _supervise(self, device_id: str | None) -> None:
        if device_id not in self._supervisors:
            self._supervisors[device_id] = asyncio.create_task(self._keep_running(device_id))

    async def _keep_running(self, device_id: str | None) -> None:
        try:
            while self._places.is_being_set_up():  # the engine's packages may not be there yet
                await asyncio.sleep(SET_UP_POLL_S)
            failed_starts = 0
            while failed_starts < MAX_FAILED_STARTS:
                failed_starts = 0 if await self._run_once(device_id) else failed_starts + 1
        finally:
            del self._supervisors[device_id]
            self._on_change()
        message = f"The engine does not start on {device_id or 'the machine'}"
        remedy = f"Set the machine up again; its log is {self._places.log}."
        self._problem = Problem("no_engine", f"{message}: {self._places.last_log_line()}", remedy)
        if not self._supervisors:
            for entry in self._scheduler.open_entries():
                if not entry.job.fleet:
                    self._scheduler.end(entry, HostJobState.FAILED, self._problem)

    async def _run_once(self, device_id: str | None) -> bool:
        """Run a worker until it exits, and return whether it ever became ready."""
        command = agent_command("worker", *(["--device", device_id] if device_id else []))
        pipe = asyncio.subprocess.PIPE
        environment = worker_environment(self._places.compiled)
        try:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, env=environment, **detached_options()
            )
        except OSError as error:
            log.error("cannot run %s: %s", command[0], error)
            return False
        worker = Worker(process)
        self._workers.append(worker)
        assert process.stdout
        try:
            with contextlib.suppress(EOFError, OSError, LongbrushError, msgspec.DecodeError):
                while True:
                    self._handle(worker, _decoder.decode(await read_frame(process.stdout)))
            with contextlib.suppress(TimeoutError):  # let it finish writing to the log
                await asyncio.wait_for(process.wait(), 5)
        finally:
            self._workers.remove(worker)
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            code = await process.wait()
            for number, entry in worker.tasks.items():
                self._scheduler.task_ended(entry, number)
        for entry in set(worker.tasks.values()):
            cause = f"killed by signal {-code}" if code < 0 else self._places.last_log_line()
            self._scheduler.crashed(entry, cause)
        self._on_change()
        return worker.device is not None

    def _handle(self, worker: Worker, message: tasks.FromWorker) -> None:
        match message:
            case tasks.Ready():
                worker.device, worker.wants_order = message.device, True
                for device_id in message.all_devices[1:]:
                    self._supervise(device_id)
                self._on_change()
            case tasks.WantTasks():
                worker.wants_order = True
                self._on_change()
            case Progress():
                for entry in set(worker.tasks.values()):
                    if entry.job.id == message.job:
                        self._on_progress(entry.job.library, message)
            case tasks.ResultStored():
                if name := OutboxName.parse(message.name):
                    entry = worker.tasks[message.number]
                    self._scheduler.result_stored(entry, name, message.warnings)
            case tasks.WriteStalled():
                self._scheduler.set_blocked(worker.tasks[message.number], "outbox", message.problem)
            case tasks.TrainingUpdate():
                self._scheduler.set_training_progress(worker.tasks[message.number], message.course)
            case tasks.TaskEnded():
                entry = worker.tasks.pop(message.number)
                worker.aborted_at.pop(message.number, None)
                entry.usage = entry.usage.plus(message.usage)
                self._scheduler.task_ended(entry, message.number, message.problem)
