"""How many pictures a second have their metadata read, on one core and from the disk's cache.

.venv/bin/python -m tests.benchmarks.metadata
"""

import random
import statistics
import tempfile
import time
from pathlib import Path

from PIL import Image

from longbrush.core.library.metadata.read import read_picture
from tests.support.metadata import (
    INFOTEXT,
    commented,
    encoded,
    graph,
    hiding,
    node,
    png,
    text_chunk,
)
from tests.support.shared import DATA

RUNS, RUN_S, SIDE = 5, 0.3, 1024


def kinds():
    """Noise does not compress, so these files are larger than real ones."""
    noise = Image.frombytes("RGB", (SIDE, SIDE), random.Random(1).randbytes(SIDE * SIDE * 3))
    notes = {f"n{number}": node("Note", text="words " * 20) for number in range(100)}
    plain = png(picture=noise)
    return {
        "A1111 PNG": png(picture=noise, parameters=INFOTEXT),
        "PNG, text after the pixels": plain[:-12]
        + text_chunk("parameters", INFOTEXT)
        + plain[-12:],
        "ComfyUI PNG, 100 nodes": png(picture=noise, prompt=graph(**notes), workflow="x" * 200_000),
        "JPEG": commented("jpeg", INFOTEXT, noise),
        "WebP": commented("webp", INFOTEXT, noise),
        "PNG with no metadata": encoded("png", noise.convert("RGBA")),
        "PNG, hidden in the pixels only": encoded("png", hiding(INFOTEXT, over=noise)),
    }


def rate(paths):
    started, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < RUN_S:
        count += len([read_picture(path) for path in paths])
    return count / spent


def report(name, paths):
    print(f"{name}: {statistics.median(rate(paths) for _ in range(RUNS)):,.0f} a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, data in kinds().items():
            (path := Path(folder) / "picture").write_bytes(data)
            report(name, [path])
    if samples := [path for path in (DATA / "images").glob("*") if path.suffix != ".json"]:
        report(f"{len(samples)} samples from other tools", samples)
