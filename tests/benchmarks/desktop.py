"""The desktop's three figures: window on screen, warm reconnect, and idle memory.

    xvfb-run -a -s -noreset .venv/bin/python -m tests.benchmarks.desktop

It needs an X display, xdotool and sshd.
"""

import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from longbrush.core.sync.session import ConnectionPhase, HostSession, HostStatus
from tests.support.agent import kill_agents_under
from tests.support.desk import Desk
from tests.support.relay import Relay
from tests.support.sshd import Sshd
from tests.support.waiting import wait_until

RUNS = 9


def open_window(desk):
    started = time.perf_counter()
    environment = os.environ | {"LONGBRUSH_HOME": str(desk.home.root)}
    window = subprocess.Popen([Path(sys.executable).with_name("longbrush")], env=environment)
    search = [
        "xdotool",
        "search",
        "--all",
        "--onlyvisible",
        "--pid",
        str(window.pid),
        "--name",
        "^Longbrush$",
    ]
    wait_until(
        lambda: subprocess.run(search, capture_output=True).stdout, "the window", interval_s=0.01
    )
    return window, time.perf_counter() - started


def reconnect_times(desk, relay):
    events = queue.SimpleQueue()

    def online():
        while not (
            isinstance(e := events.get(), HostStatus)
            and e.phase == ConnectionPhase.ONLINE
            and e.devices
        ):
            pass

    session = HostSession(desk.studio, "pod", events.put)
    online()
    for _ in range(RUNS):
        time.sleep(11)  # a link that has lasted starts its back-off afresh
        started = time.perf_counter()
        relay.cut()
        online()
        yield time.perf_counter() - started
    session.close()


def report(what, values, unit):
    values = list(values)
    print(f"{what}: median {statistics.median(values):.2f} {unit}, worst {max(values):.2f} {unit}")


def main(folder):
    desk, sshd = Desk(folder), Sshd(folder / "sshd")
    relay = Relay(sshd.port)
    try:
        desk.add_host("pod", sshd.line(port=relay.port), folder / "work")
        desk.ok("hosts", "setup", "pod", "--trust")
        desk.ok("generate", "blue square", "--count", 200, "--host", "pod")
        desk.home.window.write_text('{"host": "pod"}')
        times, sizes = [], []
        for _ in range(RUNS):
            window, seconds = open_window(desk)
            time.sleep(4)
            times.append(seconds)
            sizes.append(psutil.Process(window.pid).memory_info().rss / 1e6)
            window.terminate()
            window.wait()
        report("Window on screen", times, "s")
        report("Idle desktop, resident", sizes, "MB")
        report("Warm reconnect", reconnect_times(desk, relay), "s")
    finally:
        relay.close()
        sshd.stop()
        kill_agents_under(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
