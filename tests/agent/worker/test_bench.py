import json

import pytest

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.worker.bench import weights
from longbrush_agent.worker.bench.comfyui import find_installation
from longbrush_agent.worker.bench.shelf import Shelf
from longbrush_agent.worker.engine.device import Hardware


@pytest.mark.parametrize(
    ("family", "published"),
    [
        ("sd15", {"text_encoder": 123_060_480, "unet": 859_520_964, "vae": 83_653_863}),
        (
            "sdxl",
            {
                "text_encoder": 123_060_480,
                "text_encoder_2": 694_659_840,
                "unet": 2_567_463_684,
                "vae": 83_653_863,
            },
        ),
    ],
)
def test_the_random_models_are_full_size(family, published):
    networks = weights.empty_networks(family)
    assert {name: each.num_parameters() for name, each in networks.items()} == published


def test_a_host_that_is_short_of_memory_is_refused_before_it_runs_out(monkeypatch, tmp_path):
    monkeypatch.setattr(Hardware, "free_bytes", lambda self: 8e9)
    with pytest.raises(LongbrushError, match=r"SDXL needs 20\.8 GB of memory"):
        weights.prepare(weights.Prepare("sdxl", None), Shelf(tmp_path, tmp_path.joinpath), print)


def test_clearing_takes_only_what_was_lent(tmp_path):
    shelf = Shelf(tmp_path / "bench", (tmp_path / "store").joinpath)

    def lend(*contents):
        (shelf.folder / "new").mkdir(parents=True)
        for each in contents:
            (shelf.folder / "new" / f"{each}.json").write_text(json.dumps(each))
        return shelf.lend(shelf.folder / "new")

    own = lend("own").files[0]
    (shelf.folder / "lent.txt").unlink()  # so that it is the user's
    shelf.clear()
    lend("own", "lent")
    Shelf(shelf.folder, (tmp_path / "store").joinpath).clear()
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == [own.sha256]


def test_comfyui_is_found_inside_its_portable_folder(tmp_path):
    with pytest.raises(LongbrushError, match="no ComfyUI in"):
        find_installation(str(tmp_path))
    (tmp_path / "ComfyUI" / "comfy").mkdir(parents=True)
    (tmp_path / "ComfyUI" / "main.py").touch()
    assert find_installation(str(tmp_path)) == tmp_path / "ComfyUI"
