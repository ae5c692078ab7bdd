"""Small pictures and a slow link: a whole command, the worker's busy share, and uploads.

    .venv/bin/python -m tests.benchmarks.link [command] [busy] [upload]

It needs sshd and scp. The round trip is added by a relay on loopback, which limits no rate.
"""

import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from longbrush.core.home import PRACTICE_FOLDER
from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.upload import upload_files
from longbrush.core.jobs.queueing import store_job
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.sync.session import HostSession
from longbrush.core.sync.waiter import JobWaiter
from longbrush_agent.contract.files import hash_file
from longbrush_agent.contract.plan import ModelFile
from longbrush_agent.contract.protocol import JobStatus, Progress
from tests.support.agent import kill_agents_under
from tests.support.desk import Desk
from tests.support.relay import Relay
from tests.support.sshd import Sshd
from tests.support.waiting import wait_until

ROUND_TRIP_S = 0.1
PICTURES, LONG_JOB, UPLOAD_BYTES, RUNS = 48, 1600, 256 << 20, 3
PROMPT = "blue square on white"


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(desk, sshd, relay, folder):
    from tests.support.engine import pipeline, stock

    pipe = pipeline(PRACTICE_FOLDER)

    def ours():
        desk.ok("generate", PROMPT, "--count", PICTURES, "--sampler", "Euler")

    def theirs():
        for seed in range(PICTURES):
            stock(pipe, seed=seed).save(folder / f"{seed}.png")

    pairs = [(timed(ours), timed(theirs)) for _ in range(RUNS + 1)][1:]
    mine, other = map(statistics.median, zip(*pairs, strict=True))
    print(f"{PICTURES} pictures: {mine:.2f} s; stock {other:.2f} s; {other / mine:.1f} times")


def busy(desk, sshd, relay, folder):
    events, library = [], desk.studio.library
    with JobWaiter(desk.studio, "pod", events.append) as follower:
        for count in (16, LONG_JOB):
            job = store_job(library, draft_job(library, Request(PROMPT, count=count)), "pod")
            seconds = timed(lambda job=job: follower.wait(job.id))
        follower.drain_events()
    usage = [each for each in events if isinstance(each, JobStatus)][-1].usage
    print(
        f"{LONG_JOB} pictures in {seconds:.1f} s: busy {usage.busy_share:.1%} from the first to "
        f"the last, and {usage.busy_s / seconds:.1%} from submit to the last file"
    )


def upload(desk, sshd, relay, folder):
    studio, path, previews = desk.studio, folder / "model.bin", []
    scp = ["scp", "-q", "-F", os.devnull, "-i", sshd.key, "-P", str(relay.port)]
    scp += ["-o", "StrictHostKeyChecking=no", "-o", f"UserKnownHostsFile={os.devnull}"]
    scp += ["-O", path, f"{sshd.user}@127.0.0.1:{folder / 'copy.bin'}"]

    def hear(event):
        if isinstance(event, Progress) and event.preview:
            previews.append(time.monotonic())

    def ours():
        attach = functools.partial(studio.connector.attach, "pod", make_hello(studio.library.id))
        with attach() as link:
            return upload_files(link, [file], lambda: True, attach)

    def longest_gap_s(work):
        started_at, seconds = time.monotonic(), timed(work)
        marks = [started_at, *(at for at in previews if at > started_at), time.monotonic()]
        return seconds, max(b - a for a, b in itertools.pairwise(marks))

    request = Request(PROMPT, count=100_000, steps=150)
    job = store_job(studio.library, draft_job(studio.library, request), "pod")
    session = HostSession(studio, "pod", hear, previews=True)
    wait_until(lambda: previews, "previews")
    runs = []
    for _ in range(RUNS):
        path.write_bytes(os.urandom(UPLOAD_BYTES))
        file = ModelFile("main.bin", UPLOAD_BYTES, hash_file(path), local=str(path))
        runs.append((*longest_gap_s(ours), timed(lambda: subprocess.run(scp, check=True))))
    mine, gap_s, other = map(statistics.median, zip(*runs, strict=True))
    print(f"{UPLOAD_BYTES / 1e6:.0f} MB: {mine:.1f} s; scp {other:.1f} s; ratio {other / mine:.2f}")
    print(f"Longest wait for a preview: {gap_s:.2f} s; with no upload, ", end="")
    print(f"{longest_gap_s(lambda: time.sleep(mine))[1]:.2f} s")
    print(f"Bytes of it sent a second time: {ours()}")
    desk.ok("jobs", "cancel", job.id)
    session.close()


def main(folder, wanted):
    os.environ.update(HF_HUB_OFFLINE="1", PYTHON_KEYRING_BACKEND="keyring.backends.fail.Keyring")
    desk, sshd = Desk(folder), Sshd(folder / "sshd")
    relay = Relay(sshd.port, ROUND_TRIP_S)
    try:
        desk.add_host("pod", sshd.line(port=relay.port), folder / "work")
        desk.ok("hosts", "setup", "pod", "--trust")
        for part in (command, busy, upload):
            if part.__name__ in wanted or not wanted:
                part(desk, sshd, relay, folder)
    finally:
        relay.close()
        sshd.stop()
        kill_agents_under(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
