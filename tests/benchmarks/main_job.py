"""The main job in the window, with a full-size SD 1.5 single file and a kohya LoRA.

    python -m tests.benchmarks.main_job [--tiny]

It rents from the stand-in, uploads over SSH, draws, and finds the picture in the gallery. The
files have the published names and shapes, from ../shared/data, and random weights. It needs root,
7 GB of memory and 5 GB of disk; `--tiny` rehearses it at a fortieth of the width. With SCREENSHOTS
set to a folder, each screen is kept.
"""

import math
import os
import sys

import numpy as np
import torch
from PIL import Image

from longbrush_agent.contract.families import family_named
from tests.desktop.ui.conftest import open_window  # noqa: F401 - a fixture
from tests.support.main_job import Walk
from tests.support.originals import NARROW, save, with_real_names
from tests.support.shared import shared, shared_json

TINY = "MAIN_JOB_TINY"
SIDE, STEPS, PATIENCE_S = 256, 4, 1800


def random_tensor(name, shape):
    """Scaled so that each layer keeps its input's size."""
    if name.endswith("position_ids"):
        return torch.arange(shape[1])[None]
    if name.endswith(".alpha"):
        return torch.tensor(4, dtype=torch.float16)
    if len(shape) < 2:
        return torch.full(shape, float(name.endswith(".weight")), dtype=torch.float16)
    return (torch.randn(shape) / math.sqrt(math.prod(shape[1:]))).half()


def write_random(listing, path, sizes, metadata=None):
    torch.manual_seed(0)
    shapes = shared_json(f"loras/{listing}.json")["tensors"]
    tensors = {n: random_tensor(n, [sizes.get(s, s) for s in shape]) for n, shape in shapes.items()}
    save(path, tensors, metadata)
    return shapes


def test_the_main_job(open_window, desk, vast, containers, hub, qtbot, tmp_path):  # noqa: F811
    is_tiny, root = bool(os.environ.get(TINY)), tmp_path / "models"
    sizes = NARROW if is_tiny else {}
    configs = with_real_names("sd15", tmp_path)[1] if is_tiny else shared("configs/sd15")
    hub.serve(family_named("sd15").variants["base"].hub_id, configs)
    write_random("checkpoint_sd15", root / "Stable-diffusion" / "random-v1-5.safetensors", sizes)
    said = {"ss_base_model_version": "sd_v1"}
    lora = write_random("sd15_kohya", root / "Lora" / "ink.safetensors", sizes, said)

    user = open_window(desk)
    user.patience_s = PATIENCE_S
    walk = Walk(user, qtbot, "main-job")
    found = walk.add_folder(root, 2)
    walk.window.controls.prompt.setPlainText("a heron")
    walk.choose(found["random-v1-5"], found["ink"])
    walk.rent()
    picture = walk.draw(SIDE, STEPS)
    entry = walk.find("heron lora:ink")

    (effect,) = picture.loras
    assert effect.layers == sum(name.endswith(".alpha") for name in lora)
    assert desk.studio.library.jobs.find(picture.job).host == "Cloud GPU"
    assert entry.facts.recipe.model.sha256 == found["random-v1-5"].files.sha256
    with Image.open(entry.path) as image:
        assert image.size == (SIDE, SIDE) and np.asarray(image).std() > 1
    print(f"\n{found['random-v1-5'].files.size / 1e9:.2f} GB, {effect.layers} LoRA layers merged")
    print(", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in walk.seconds.items()))
    print(*walk.window.preview.notices.texts(), sep="\n")


if __name__ == "__main__":
    if "--tiny" in sys.argv:
        os.environ[TINY] = "1"
    options = ["-q", "-s", "--timeout=0", "-o", "tmp_path_retention_policy=none"]
    os.execv(sys.executable, [sys.executable, "-m", "pytest", __file__, *options])
