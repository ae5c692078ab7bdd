"""5,000 pictures over SSH, with 100 kills and cuts at random moments.

.venv/bin/python -m tests.benchmarks.soak [PICTURES] [FAULTS]

The victims are the worker, the daemon, the link, and the command that collects. Memory is read from
each of them, and from a second desktop session that stays connected from first to last.
"""

import contextlib
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from longbrush.core.sync.session import HostSession
from longbrush_agent.contract.files import hash_file
from tests.support.desk import Desk
from tests.support.relay import Relay
from tests.support.sshd import Sshd

VICTIMS = ["worker", "daemon", "link", "link", "command", "command"]


def soak(desk, agent, relay, count, faults):
    wish = "red circle on black", "--count", count, "--seed", 1, "--steps", 6, "--host", "pod"
    job, dice = desk.ok("generate", *wish, "--detach")["job"], random.Random(0)
    session = HostSession(desk.studio, "pod", lambda event: None)
    waiting, done, memory = desk.start("jobs", "wait", job), Counter(), defaultdict(list)
    drawn_at_crash = 0  # a host gives a job up after four crashes with no picture between them
    for mark in sorted(dice.sample(range(int(count * 0.9)), faults)):
        while (stored := desk.studio.library.jobs.find(job)).collected <= max(mark, drawn_at_crash):
            assert stored.state.is_open, stored.problem or f"It ended after {done.total()} faults."
            time.sleep(0.02)
        time.sleep(dice.uniform(0, 0.3))
        watched = {"desktop": [psutil.Process()], "daemon": [agent.daemon], "worker": agent.workers}
        for name, processes in watched.items():
            memory[name] += [each.memory_info().rss / 1e6 for each in processes if each]
        done[victim := dice.choice(VICTIMS)] += 1
        if victim == "link":
            relay.cut()
        elif victim == "command":
            waiting.kill()
            waiting.communicate()
            waiting = desk.start("jobs", "wait", job)
        for process in watched.get(victim, ()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            drawn_at_crash = desk.studio.library.jobs.find(job).collected + len(agent.outbox())
    outcome = desk.finish(waiting)
    session.close(5)
    assert outcome.status == 0, outcome.said
    return outcome.answer, done, memory


def main(folder, count, faults):
    sshd, desk = Sshd(folder / "sshd"), Desk(folder)
    relay, started = Relay(sshd.port), time.monotonic()
    agent = desk.add_host("pod", sshd.line(port=relay.port), folder / "work")
    try:
        desk.ok("hosts", "setup", "pod", "--trust")
        answer, done, memory = soak(desk, agent, relay, count, faults)
        desk.assert_exactly_once(answer, count, seed=1)
        rows = desk.studio.library.database.query("SELECT path, sha256 FROM images")
        assert all(hash_file(desk.home.pictures / path) == sha256 for path, sha256 in rows)
        print(f"{len(rows):,} pictures, each once and whole, in {time.monotonic() - started:.0f} s")
        print(f"Faults: {dict(done)}; left on the host: {len(agent.outbox())}")
        for name, sizes in memory.items():
            fifth = max(1, len(sizes) // 5)
            first, last = map(statistics.median, (sizes[:fifth], sizes[-fifth:]))
            print(f"{name}: {first:.0f} MB in the first fifth, and {last:.0f} MB in the last")
    finally:
        relay.close()
        sshd.stop()
        agent.kill()


if __name__ == "__main__":
    os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(int, [*sys.argv[1:], *("5000", "100")[len(sys.argv) - 1 :]]))
