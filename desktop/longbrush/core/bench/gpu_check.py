"""Runs the GPU check on a host, and describes its time and disk use beforehand."""

import threading
from collections.abc import Callable

from longbrush.core.bench.exclusive import measuring_lock, require_idle
from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.store import host_in_sentence
from longbrush.core.studio import Studio
from longbrush_agent.contract.bench import BenchNote
from longbrush_agent.contract.check import PART_LIMIT_S, CheckEnded, CheckEvent, CheckPart, RunCheck
from longbrush_agent.contract.errors import LongbrushError, printable
from longbrush_agent.contract.protocol import Refusal


def describe_cost(parts: list[CheckPart]) -> str:
    minutes, disk_gb = sum(part.minutes for part in parts), max(part.disk_gb for part in parts)
    time = "a minute" if minutes == 1 else f"{minutes} minutes"
    disk = f"up to {disk_gb} GB" if disk_gb else "very little"
    return (
        f"On a GPU this takes roughly {time}, and never more than "
        f"{len(parts) * PART_LIMIT_S // 60}, in which a rented machine goes on billing. It uses "
        f"{disk} of the machine's disk and frees it afterwards. What does not fit there is "
        "skipped. Without an NVIDIA GPU, it runs briefly on tiny models."
    )


def run_gpu_check(
    studio: Studio,
    host: str,
    parts: list[CheckPart],
    on_stage: Callable[[str], None],
    on_event: Callable[[CheckEvent], None],
    stop: threading.Event,
) -> None:
    """Run the check's parts on a host, passing on their events.

    The link's pings keep a rented host's watchdog from stopping it. If the link is lost, the host
    ends the check and deletes its models."""
    host, hello = studio.hosts.get(host).name, make_hello(studio.library.id)
    with measuring_lock(studio):
        on_stage(f"Connecting to {host_in_sentence(host)}")
        require_idle(studio, host, hello)
        studio.connector.stop_agent(host, hello, restart=True)  # its worker may hold a model
        with studio.connector.bench(host, hello) as link:
            link.send(RunCheck(tuple(part.name for part in parts)))
            while not isinstance(message := link.receive(0.2), CheckEnded):
                if stop.is_set():
                    raise LongbrushError("interrupted", "The check was stopped.")
                if isinstance(message, BenchNote):
                    on_stage(printable(message.text))
                elif isinstance(message, CheckEvent):
                    on_event(message)
                elif isinstance(message, Refusal):
                    raise LongbrushError.of(message.problem)
