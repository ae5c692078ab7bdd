"""The gallery with 100,000 pictures and 2,000 LoRAs. Each step needs the one before it.

.venv/bin/python -m tests.benchmarks.gallery FOLDER make     # writes 4 GB
.venv/bin/python -m tests.benchmarks.gallery FOLDER import
xvfb-run -a -s "-screen 0 1920x1080x24" .venv/bin/python -m tests.benchmarks.gallery FOLDER window
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks import gallery_corpus as corpus

SETS = {"1,000 full-size": (1000, 1000), "10,000": (10_000, 0), "100,000": (100_000, 1000)}


def make(folder):
    from tests.support.loras import write_lora

    for count, full_size in SETS.values():
        corpus.write_pictures(folder / str(count), count, full_size)
    for number in range(corpus.LORAS):
        write_lora(folder / "loras" / f"style_{number}.safetensors")


def command(folder, *arguments):
    """How long the whole command takes, with Python's start."""
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "longbrush", *map(str, arguments)],
        env=os.environ | {"LONGBRUSH_HOME": str(folder / "home")},
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - started


def import_sets(folder):
    start_s = statistics.median(command(folder, "gallery", "folders") for _ in range(3))
    print(f"A command's start, left out of the rates: {start_s:.2f} s")
    for name, (count, _) in SETS.items():
        shutil.rmtree(folder / "home")
        first, again = (command(folder, "gallery", "import", folder / str(count)) for _ in "12")
        rate = count / (first - start_s)
        print(f"Import of {name}: {first:.1f} s, {rate:,.0f} a second; rescan {again:.1f} s")
    command(folder, "models", "add", folder / "loras")
    command(folder, "gallery", "rate", 4, "--where", corpus.WORDS[20])
    command(folder, "gallery", "board", "add", "Best", "--where", corpus.WORDS[30])
    print(f"Library: {(folder / 'home' / 'library.sqlite').stat().st_size / 1e6:.0f} MB")


def window(folder):
    from tests.benchmarks.gallery_window import measure

    shutil.rmtree(folder / "home" / "thumbnails", ignore_errors=True)
    measure(folder)


if __name__ == "__main__":
    {"make": make, "import": import_sets, "window": window}[sys.argv[2]](Path(sys.argv[1]))
