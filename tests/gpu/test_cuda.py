"""What only a CUDA card can show."""

import contextlib
import subprocess
import sys

import pytest
import torch

from longbrush.core.home import PRACTICE_FOLDER, RESOURCES
from longbrush_agent.worker.device import Hardware
from longbrush_agent.worker.engine import compiler, tuner
from longbrush_agent.worker.engine.placement import Placement
from longbrush_agent.worker.engine.speedups import Speedup
from longbrush_agent.worker.loading import component_loader
from tests.support import quantisers
from tests.support.engine import Artist, lora_on_every_block
from tests.support.originals import save, single_file_tensors
from tests.support.pictures import describe, difference
from tests.support.tiny import BUILDERS
from tests.support.training import Lesson, concept_folder, draft_of, showing_the_concept

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@contextlib.contextmanager
def refusing_waits(artist):
    """Between the first and the last of eight steps."""

    class Moments(list):
        def append(self, moment):
            is_midway = moment.stage == "Drawing" and 1 <= moment.step < 7
            torch.cuda.set_sync_debug_mode("error" if is_midway else "default")

    artist.moments = Moments()
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not any("spoilt" in warning for warning in artist.warnings)


def test_the_agent_finds_the_card_and_passes_its_own_test(desk):
    desk.env["LONGBRUSH_DEVICES"] = ""
    assert desk.ok("hosts", "setup", "local")["devices"][0]["id"].startswith("cuda")


@pytest.mark.parametrize("family", BUILDERS)
def test_half_precision_draws_nearly_the_cpus_picture(tiny, family):
    folder = tiny(family)
    assert difference(Artist(folder, "cuda:0").draw(), Artist(folder).draw()) < 4


@pytest.mark.parametrize("levels", [1, 2, 5])
def test_offloading_draws_the_same_picture(monkeypatch, levels):
    resident, real = Artist(PRACTICE_FOLDER, "cuda:0").draw(), Placement.__init__

    def offloaded(self, *arguments):
        real(self, *arguments)
        for _ in range(levels):
            assert self.offload_more()

    monkeypatch.setattr(Placement, "__init__", offloaded)
    assert difference(Artist(PRACTICE_FOLDER, "cuda:0").draw(), resident) < 1


@pytest.mark.parametrize("family", BUILDERS)
def test_streamed_blocks_with_a_lora_draw_the_same_and_never_wait(
    tiny, tmp_path, monkeypatch, family
):
    monkeypatch.setenv("LONGBRUSH_TUNING", "0")
    artist, prompt = Artist(tiny(family), "cuda:0", steps=8), "red circle <lora:ink:1>"
    artist.draw()
    artist.add(lora_on_every_block(artist.model, tmp_path))
    resident = artist.draw(prompt=prompt)
    while artist.engine.runner.pipeline.placement.offload_more():
        pass
    with refusing_waits(artist):
        assert difference(artist.draw(prompt=prompt), resident) < 0.1


@pytest.mark.parametrize("family", ["sd15", "sdxl"])
@pytest.mark.parametrize("speed", ["exact", "fast"])
def test_graphs_follow_prompts_and_loras(tiny, tmp_path, monkeypatch, family, speed):
    monkeypatch.setattr(tuner, "MIN_RATIO", 0)  # a tiny model's times say nothing
    tuned = Artist(tiny(family), "cuda:0", steps=8, speed=speed)
    monkeypatch.setenv("LONGBRUSH_TUNING", "0")
    plain = Artist(tiny(family), "cuda:0", steps=8, speed=speed)
    plain.draw()
    for each in (tuned, plain):
        each.add(lora_on_every_block(plain.model, tmp_path))
    for prompt in ("red circle", "blue square <lora:ink:1>", "green triangle"):
        assert difference(tuned.draw(prompt=prompt), plain.draw(prompt=prompt)) < 1
    assert [each.note for each in tuned.engine.tuner.verdicts() if not each.is_on] == []
    assert Speedup.GRAPHS in {each.name for each in tuned.engine.tuner.verdicts()}


@pytest.mark.parametrize("form", ["fp8", "convrot", "sdnq", "mxfp8", "nvfp4"])
@pytest.mark.parametrize("compiles", ["0", "1"])
def test_a_quantised_transformer_draws_nearly_the_cpus_picture(
    tiny, tmp_path, monkeypatch, form, compiles
):
    monkeypatch.setenv("LONGBRUSH_COMPILE", compiles)
    monkeypatch.setattr(tuner, "MIN_RATIO", 0)
    monkeypatch.setattr(component_loader, "UNPACKED_SHARE", 0)
    tensors = single_file_tensors("z_image", tiny("z_image"), only_network=True)
    stored, _ = quantisers.quantise(tensors, getattr(quantisers, form))
    file = save(tmp_path / "small.safetensors", stored)
    usual = {"model_config": str(tiny("z_image")), "steps": 4, "cfg": 1}
    artist = Artist(file, "cuda:0", **usual)
    assert difference(artist.draw(), Artist(file, **usual).draw()) < 4
    assert [each.note for each in artist.engine.tuner.verdicts() if not each.is_on] == []
    assert compiler.FAILED not in artist.warnings


def test_really_running_out_shrinks_the_batch(monkeypatch):
    monkeypatch.setenv("LONGBRUSH_TUNING", "0")  # a graph's memory would count towards the limit
    artist, big = Artist(PRACTICE_FOLDER, "cuda:0"), {"width": 512, "height": 512, "steps": 2}
    assert describe(artist.draw()) == "blue square on white"
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    artist.draw(**big)
    share = 1.2 * torch.cuda.max_memory_reserved() / torch.cuda.mem_get_info()[1]
    monkeypatch.setattr(Hardware, "free_bytes", lambda self: 1 << 40)
    torch.cuda.set_per_process_memory_fraction(share)
    try:
        assert len(list(artist.drawings(range(16), **big))) == 16
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert max(artist.batch_sizes()) < 16


@pytest.mark.parametrize("family", BUILDERS)
@pytest.mark.parametrize("speed", ["exact", "fast"])
def test_no_step_waits_for_the_card(tiny, family, speed):
    artist = Artist(tiny(family), "cuda:0", steps=8, speed=speed)
    list(artist.drawings(range(2)))  # which records any graphs
    with refusing_waits(artist):
        assert len(list(artist.drawings(range(2)))) == 2


def test_compiled_blocks_draw_the_same_picture(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "COLD_COMPILE_S", 0)
    artist = Artist(PRACTICE_FOLDER, "cuda:0")
    eager, compiled = artist.draw(), artist.draw()  # the first is timed, to see if it repays
    assert list(tmp_path.glob("shapes/*"))
    assert difference(eager, compiled) < 1


def test_the_benchmark_runs_on_the_card(desk):
    desk.env["LONGBRUSH_DEVICES"] = ""
    (result,) = desk.ok("bench", "--family", "sd15", "--count", 4)["results"]
    assert [each["engine"] for each in result["timings"]] == ["exact", "fast", "stock"]
    assert result["width"] == 512


def test_a_rented_machines_first_kernel():
    assert (
        subprocess.check_output(
            [sys.executable, RESOURCES / "host" / "kernel.py"],
            env={"LONGBRUSH_DEVICES": "cuda"},
            text=True,
        ).strip()
        == f"device={torch.cuda.get_device_name()}"
    )


@pytest.mark.parametrize("method", ["lora", "dreambooth", "full"])
def test_mixed_precision_teaches_a_new_word(desk, tmp_path, method):
    desk.env["LONGBRUSH_DEVICES"] = ""
    desk.ok("train", concept_folder(tmp_path / "in"), "--name", "taught", "--method", method)
    use = (
        ["zork on white <lora:taught:1>"]
        if method == "lora"
        else ["zork on white", "--model", "taught"]
    )
    drawn = desk.ok("generate", *use, "--seed", 1, "--count", 8)["images"]
    assert showing_the_concept(each["path"] for each in drawn) >= 7


@pytest.mark.parametrize("family", [name for name in BUILDERS if name != "sdxl_refiner"])
def test_each_family_trains_with_checkpointing(tiny, tmp_path, family):
    artist, pictures = Artist(tiny(family), "cuda:0"), concept_folder(tmp_path / "in", 4)
    draft = draft_of(
        artist.library, tiny(family), pictures, steps=8, checkpoints=1, checkpointing=True
    )
    assert artist.add(Lesson(artist, draft.job, tmp_path, "cuda:0").teach()).fits(family)
