"""Counts what full-size FLUX.1 with a LoRA moves and holds, on simulated cards of three sizes.

python -m tests.benchmarks.card_memory [fp8|bf16]
"""

import sys
import tempfile
from pathlib import Path

from tests.support.full_size import count_two_pictures, sparse_flux

COLUMNS = {
    "ram": "RAM",
    "card": "card",
    "step_up": "up a step",
    "step_down": "down a step",
    "second_picture_up": "weights up for a second picture of two steps",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        job = sparse_flux(Path(folder), fp8=sys.argv[1:] != ["bf16"])
        for gib in (12, 16, 24):
            counts = vars(count_two_pictures(job, gib))
            figures = (f"{label} {counts[name] / 1e9:.2f} GB" for name, label in COLUMNS.items())
            print(f"{gib} GB: {', '.join(figures)}", *counts["drawing"].warnings, sep="\n  ")
