"""Installs the agent on a host, and tests it with a picture whose right answer is known."""

import dataclasses
import io
import time

import msgspec
from PIL import Image, ImageStat

from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.link import Link
from longbrush.core.hosts.stages import SetupReporter, SetupStage
from longbrush.core.hosts.store import Host, host_title
from longbrush.core.hosts.upload import upload_files
from longbrush.core.jobs.queueing import stop_moved_jobs
from longbrush.core.library.models.known import PRACTICE
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.setup.prefetch import ModelPrefetcher
from longbrush.core.studio import Studio
from longbrush.core.sync.results import job_body, result_fault
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.plan import Job

TEST = Request("blue square on white", model=PRACTICE, seed=1)


@dataclasses.dataclass(frozen=True)
class SetupResult:
    devices: tuple[p.Device, ...]
    picture: bytes
    seconds: float
    fetching: tuple[str, ...] = ()  # the jobs that are still bringing models to the host
    warnings: tuple[str, ...] = ()  # about those models


def set_up_host(
    studio: Studio, name: str, report: SetupReporter, waking: bool = False, model: str = ""
) -> SetupResult:
    """Install what the host lacks, and test it.

    The library's `model` and a waiting job's models are fetched meanwhile, but not waited for."""
    started_at, host = time.monotonic(), studio.hosts.get(name)
    # The test runs for a library of its own, so that its picture stays out of the user's.
    library = hash_bytes(f"test {studio.library.id}".encode())[:16]
    job = msgspec.structs.replace(draft_job(studio.library, TEST).job, library=library, priority=1)
    connector = dataclasses.replace(studio.connector, waking=waking)
    prefetch = ModelPrefetcher(studio, connector, host.name, report, job, model)
    if prefetch.is_wanted():
        connector = dataclasses.replace(connector, meanwhile=prefetch.start_during_install)
    try:
        hello = make_hello(library, collect=True)
        with connector.attach(host.name, hello, report, set_up=True) as link:
            if host.name in studio.library.jobs.former_hosts():
                with connector.attach_unfinished(host.name, make_hello(studio.library.id)) as own:
                    stop_moved_jobs(studio.library, host.name, own)
            prefetch.start()
            devices, picture = _draw_test(link, host, job, report)
    except BaseException:
        prefetch.abandon()
        raise
    fetching, warnings = prefetch.finish(devices)
    return SetupResult(devices, picture, time.monotonic() - started_at, fetching, warnings)


def _draw_test(
    link: Link, host: Host, job: Job, report: SetupReporter
) -> tuple[tuple[p.Device, ...], bytes]:
    report(SetupStage.TEST, "Starting the engine")
    if not host.is_local:
        upload_files(link, job.files, lambda: True)
    link.send(p.Submit(job.id, job_body(job, host.name), []))
    devices, result = _collect(link, job, report)
    fault = result_fault(result, job) or (None if _is_blue(result.data) else "a wrong picture")
    if fault:
        title = host_title(host.name)
        message = f"{title} failed its test: asked for a blue square, it sent {fault}."
        raise LongbrushError("self_test", message, "Its GPU may be faulty: try another machine.")
    report(SetupStage.TEST, f"Drawn on {', '.join(device.name for device in devices) or host.name}")
    return devices, result.data


def _collect(link: Link, job: Job, report: SetupReporter) -> tuple[tuple[p.Device, ...], p.Result]:
    devices: tuple[p.Device, ...] = ()
    picture: p.Result | None = None
    for leftover in link.welcome.jobs:  # of a test that was interrupted
        link.send(p.Cancel(leftover.job))
    while True:
        match link.receive(1):
            case p.Devices() as ready:
                devices = ready.devices
            case p.Progress(stage=stage):
                report(SetupStage.TEST, stage)
            case p.Result() as result:
                link.send(p.Ack(result.job, result.index))
                picture = result if result.job == job.id else picture
            case p.JobStatus(problem=problem) as status if problem and status.job == job.id:
                link.send(p.Cancel(job.id))
                link.flush()
                raise LongbrushError.of(problem)
            case p.JobStatus(uncollected=0) as status if status.state.is_final:
                link.send(p.Forget(status.job))
                if status.job == job.id:
                    link.flush()
                    if picture is None:
                        message = "The test was interrupted, by another set-up of the same machine."
                        raise LongbrushError("self_test", message, "Try again.")
                    return devices, picture
            case p.JobStatus(state=p.HostJobState.QUEUED) if devices:
                report(SetupStage.TEST, "Waiting for its turn in the machine's queue")


def _is_blue(png: bytes) -> bool:
    with Image.open(io.BytesIO(png)) as picture:
        red, green, blue = ImageStat.Stat(picture.convert("RGB").crop((26, 26, 38, 38))).mean
    return blue > 150 and max(red, green) < 130
