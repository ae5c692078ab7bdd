"""Planning ten million pictures, reading a million lines, and sharing among 750 lanes.

.venv/bin/python -m tests.benchmarks.bulk [plan] [file] [lanes]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from longbrush_agent.fleet.bucket_layout import ChunkSplit

PICTURES, LANES = 10_000_000, 750
FASTEST_S, CHUNK, COLD_S = 3.5, 13, 460  # a mean of 7 s, as in SaladCloud's run, and 90 s a chunk


def command(folder, *arguments):
    """The whole command's seconds, and its peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "longbrush", *map(str, arguments)],
        env=os.environ | {"LONGBRUSH_HOME": str(folder / "home")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 976.6:.0f} MB"


def plan(folder):
    (words := folder / "wildcards").mkdir()
    (words / "thing.txt").write_text("\n".join(f"thing {number}" for number in range(5000)))
    command(folder, "wildcards", "add", words)
    wish = [
        "--prompt",
        "{red|green|blue} __thing__",
        "--sweep",
        "cfg=2-6",
        "--sweep",
        "steps=10,20",
    ]
    took = command(folder, "bulk", "submit", *wish, "--seeds", PICTURES // 10, "--dry-run")
    print(f"A plan of {PICTURES:,} pictures: {took}")


def file(folder):
    emphasis, choice = "a (red:1.2) circle", "a {red|blue} circle"
    for count, prompt, mixes in (
        (10_000, emphasis, 1),
        (1_000_000, emphasis, 1),
        (1_000_000, emphasis, 1000),
        (100_000, choice, 1),
    ):
        with (path := folder / "jobs.jsonl").open("w") as jobs:
            for number in range(count):
                steps, tenths = divmod(number % mixes, 50)
                job = {"prompt": f"{prompt}, number {number}", "negative_prompt": "blur"}
                job |= {"sampler_name": "Euler a", "steps": 15 + steps, "seed": number}
                print(json.dumps(job | {"cfg_scale": 7 + tenths / 10}), file=jobs)
        took = command(folder, "bulk", "submit", path, "--dry-run")
        print(f"{count:,} lines of {prompt!r}, in {mixes:,} mixes of settings: {took}")


def lanes(folder):
    from tests.support.race import race

    split = ChunkSplit(PICTURES, CHUNK, LANES)
    found = race(split, FASTEST_S, 0.05, COLD_S)
    assert set(found.stored) == set(split.chunks)
    print(f"{found.seconds / 3600:.1f} hours, {found.preemptions} preemptions")
    print(f"Repeated work: {found.repeated / PICTURES:.3%}")
    print(f"Time lost to the slowest lanes: {found.seconds / found.ideal_s - 1:.2%}")
    print(f"Requests for {len(split.chunks):,} chunks: {dict(found.requests)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in (plan, file, lanes):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(scratch))
