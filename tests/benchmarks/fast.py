"""What `fast` costs in quality, on the practice model.

.venv/bin/python -m tests.benchmarks.fast
"""

import itertools
import math
import statistics

import numpy as np

from longbrush.core.home import PRACTICE_FOLDER
from tests.support.engine import Artist
from tests.support.pictures import FILLS, INKS, PAPERS, describe

SEEDS = range(1, 17)
SETTINGS = (("Euler a", 15), ("Euler", 15), ("DPM++ 2M", 15), ("Euler a", 8), ("Euler a", 30))


def psnr_db(first, second):
    error = np.mean((np.asarray(first, float) - np.asarray(second, float)) ** 2)
    return 10 * math.log10(255**2 / max(error, 1e-6))


def main():
    artist = Artist(PRACTICE_FOLDER)
    prompts = ["{} {} on {}".format(*words) for words in itertools.product(INKS, FILLS, PAPERS)]
    asked = [prompt.split() for prompt in prompts for _ in SEEDS]
    for sampler, steps in SETTINGS:
        pictures = {
            speed: [
                each.picture
                for prompt in prompts
                for each in artist.drawings(
                    SEEDS, prompt=prompt, sampler=sampler, steps=steps, speed=speed
                )
            ]
            for speed in ("exact", "fast")
        }
        ratios = sorted(map(psnr_db, *pictures.values()))
        print(
            f"{sampler}, {steps} steps, {len(asked)} pictures: median PSNR "
            f"{statistics.median(ratios):.1f} dB, worst {ratios[0]:.1f} dB"
        )
        for speed, drawn in pictures.items():
            seen = [describe(each).split() for each in drawn]
            colour, shape = (
                statistics.fmean(a[word] == b[word] for a, b in zip(asked, seen, strict=True))
                for word in (0, 1)
            )
            print(f"  {speed}: colour right {colour:.1%}, shape right {shape:.1%}")


if __name__ == "__main__":
    main()
