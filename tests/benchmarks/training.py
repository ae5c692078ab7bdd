"""Training a LoRA, beside a plain loop of diffusers and peft with the same settings.

    .venv/bin/python -m tests.benchmarks.training [practice] [sd15]

Each side runs in a process of its own, in turns. Both have cached latents and texts, the same
layers, rank and batch, AdamW, and clipped gradients. `sd15` is full size, with random weights.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    GOMP_SPINCOUNT="3000",
    THP_MEM_ALLOC_ENABLE="1",
)

import torch

from longbrush.core.home import PRACTICE_FOLDER

RANK, RATE = 16, 1e-4
CASES = {"practice": (64, 4, 150, 3), "sd15": (256, 1, 6, 2)}  # side, batch, steps and turns
LAYERS = r".*\.transformer_blocks\.\d+\.(attn\d\.to_(q|k|v|out\.0)|ff\.net\.(0\.proj|2))"


def ours(model, folder, side, batch):
    from tests.support.engine import Artist
    from tests.support.training import Lesson, draft_of

    artist = Artist(model)
    wishes = {"resolution": side, "batch": batch, "rank": RANK, "lr": RATE, "text_encoder": False}
    lesson = Lesson(artist, draft_of(artist.library, model, folder / "in", **wishes).job, folder)
    trainer = lesson.coach()._prepare()
    return trainer.take_step, sum(it.numel() for it in trainer.params.parameters.values())


def plain(model, folder, side, batch):
    import diffusers
    import peft
    from PIL import Image

    pipe = diffusers.DiffusionPipeline.from_pretrained(model, dtype=torch.float32)
    unet, scheduler = pipe.unet, diffusers.DDPMScheduler.from_config(pipe.scheduler.config)
    cached = []
    with torch.no_grad():
        for path in sorted(folder.glob("in/*.png")):
            pixels = pipe.image_processor.preprocess(Image.open(path), side, side)
            latents = pipe.vae.encode(pixels).latent_dist.mode() * pipe.vae.config.scaling_factor
            caption = path.with_suffix(".txt").read_text()
            cached.append((latents, pipe.encode_prompt(caption, "cpu", 1, False)[0]))
    del pipe
    unet.requires_grad_(False).add_adapter(
        peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules=LAYERS)
    )
    learning = [it for it in unet.parameters() if it.requires_grad]
    optimiser = torch.optim.AdamW(learning, RATE)

    def step():
        rows = [cached[at] for at in torch.randperm(len(cached))[:batch]]
        clean, states = map(torch.cat, zip(*rows, strict=True))
        noise, times = torch.randn_like(clean), torch.randint(1000, (batch,))
        guess = unet(scheduler.add_noise(clean, noise, times), times, states).sample
        loss = torch.nn.functional.mse_loss(guess, noise)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(learning, 1)
        optimiser.step()
        optimiser.zero_grad()
        loss.item()

    return step, sum(it.numel() for it in learning)


def measure(side_name, case, model, folder):
    side, batch, steps, _ = CASES[case]
    step, weights = globals()[side_name](Path(model), Path(folder), side, batch)
    step()
    started = time.perf_counter()
    for _ in range(steps):
        step()
    rate = steps / (time.perf_counter() - started)
    print(json.dumps([rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, weights]))


def compare(case, folder):
    from tests.support.training import concept_folder

    model = PRACTICE_FOLDER if case == "practice" else folder / "model"
    command = [sys.executable, "-m", __spec__.name]
    if case != "practice":
        subprocess.run([*command, "save", case, model], check=True)
    concept_folder(folder / "in", 4)
    found = {"ours": [], "plain": []}
    for _ in range(CASES[case][3]):
        for name, turns in found.items():
            printed = subprocess.check_output(
                [*command, name, case, model, folder], stderr=subprocess.DEVNULL
            )
            turns.append(json.loads(printed.splitlines()[-1]))
    (rate, peak, weights), theirs = (
        [*map(statistics.median, zip(*it, strict=True))] for it in found.values()
    )
    assert weights == theirs[2]
    print(
        f"{case}: {rate:.3g} steps a second against {theirs[0]:.3g}: {rate / theirs[0]:.2f} times"
    )
    print(f"{case}: {peak / 1e6:,.0f} MB against {theirs[1] / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] in (["ours"], ["plain"]):
        measure(*sys.argv[1:])
    elif sys.argv[1:2] == ["save"]:
        from longbrush_agent.worker.bench.weights import save_model

        save_model(sys.argv[2], Path(sys.argv[3]))
    else:
        for name in sys.argv[1:] or CASES:
            with tempfile.TemporaryDirectory() as scratch:
                compare(name, Path(scratch))
