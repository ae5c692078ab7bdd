"""Exclusive use of a host, as the benchmark and the GPU check need."""

import contextlib
from collections.abc import Iterator

import filelock

from longbrush.core.hosts.store import host_title
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.protocol import Hello


@contextlib.contextmanager
def measuring_lock(studio: Studio) -> Iterator[None]:
    lock = filelock.FileLock(studio.home.locks / "bench.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout as error:
        message = "A benchmark or a GPU check is already running."
        raise LongbrushError("busy", message, "Let it end.") from error
    try:
        yield
    finally:
        lock.release()


def require_idle(studio: Studio, host: str, hello: Hello) -> None:
    with studio.connector.attach(host, hello) as link:
        if link.welcome.busy:
            message = f"{host_title(host)} has jobs to draw, which would spoil the figures."
            raise LongbrushError("host_busy", message, "Wait for them, or cancel them.")
