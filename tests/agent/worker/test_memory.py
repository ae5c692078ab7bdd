"""Devices and their memory, described rather than present. tests/gpu has the real thing."""

from types import SimpleNamespace

import pytest
import torch
from diffusers import AutoencoderKL

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.worker.device import Hardware, available_devices, is_out_of_memory
from longbrush_agent.worker.engine import placement
from longbrush_agent.worker.engine.batch_runner import OFFLOADED, TILED
from longbrush_agent.worker.families.common.unet_pass import UNetPass
from tests.support.pictures import describe, difference


def runs_out(monkeypatch, kind, method, when):
    real = getattr(kind, method)

    def limited(network, rows, *arguments, **options):
        if when(network, rows):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(network, rows, *arguments, **options)

    monkeypatch.setattr(kind, method, limited)


@pytest.mark.parametrize(
    ("cards", "apple", "chosen"),
    [(2, True, ("cuda:0", "cuda:1")), (0, True, ("mps",)), (0, False, ("cpu",))],
)
def test_the_device_is_chosen_by_itself(monkeypatch, cards, apple, chosen):
    monkeypatch.delenv("LONGBRUSH_DEVICES")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cards > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)
    assert available_devices() == chosen


@pytest.mark.parametrize(
    ("device", "has_bf16", "dtypes"),
    [
        ("cuda", True, (torch.float16, torch.bfloat16)),
        ("cuda", False, (torch.float16, torch.float32)),
        ("mps", False, (torch.float16, torch.float32)),
        ("cpu", False, (torch.float32, torch.float32)),
    ],
)
def test_precision_suits_the_device(device, has_bf16, dtypes):
    hardware = Hardware(torch.device(device), has_bf16)
    assert (hardware.dtype, hardware.wide_dtype) == dtypes


def test_a_gpu_that_torch_cannot_use_is_pointed_out(monkeypatch):
    monkeypatch.delenv("LONGBRUSH_DEVICES")
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert "slowly on the CPU" in Hardware.open("cpu").describe().warning


def test_the_cpus_own_refusal_is_recognised():
    with pytest.raises(RuntimeError) as refusal:
        torch.empty(1 << 60, dtype=torch.uint8)
    assert is_out_of_memory(refusal.value)


def test_batches_are_sized_to_free_memory(artist, monkeypatch):
    monkeypatch.setattr(Hardware, "free_bytes", lambda self: 4_500_000)
    assert len(list(artist.drawings(range(7)))) == 7
    assert artist.batch_sizes() == [3, 3, 1]


def test_running_out_halves_the_batch_and_changes_no_picture(artist, monkeypatch):
    whole = list(artist.drawings(range(8)))
    artist.moments.clear()
    runs_out(monkeypatch, UNetPass, "__call__", lambda _, rows: len(rows) > 5)
    parts = list(artist.drawings(range(8)))
    assert artist.batch_sizes() == [2, 2, 2, 2]
    assert max(difference(a.picture, b.picture) for a, b in zip(whole, parts, strict=True)) < 0.1


def test_a_decode_that_runs_out_is_tiled_at_the_same_size(artist, monkeypatch):
    runs_out(monkeypatch, AutoencoderKL, "decode", lambda vae, _: not vae.use_tiling)
    (drawing,) = artist.drawings(width=128, height=96)
    assert (drawing.picture.size, drawing.warnings) == ((128, 96), (TILED,))
    assert len(artist.batch_sizes()) == 1


def test_offload_comes_after_the_smallest_batch(artist, monkeypatch):
    """The CPU plays a GPU here: the real offloading code runs, and moves nothing."""
    real, levels = placement.Placement.offload_more, []

    def offload_more(self):
        with monkeypatch.context() as patch:
            patch.setattr(placement, "has_own_memory", lambda device: True)
            levels.append(real(self))
        return levels[-1]

    monkeypatch.setattr(placement.Placement, "offload_more", offload_more)
    runs_out(monkeypatch, UNetPass, "__call__", lambda *_: len(levels) < 2)
    drawings = list(artist.drawings(range(4)))
    tried = [m.count for m in artist.moments if (m.stage, m.step) == ("Drawing", 0)]
    assert tried[:5] == [4, 2, 1, 1, 1]
    assert {(describe(d.picture), d.warnings) for d in drawings} == {
        ("blue square on white", (OFFLOADED,))
    }
    artist.draw(width=32)
    assert OFFLOADED not in artist.warnings


def test_when_nothing_helps_it_fails_and_does_not_shrink_the_picture(artist, monkeypatch):
    runs_out(monkeypatch, UNetPass, "__call__", lambda *_: True)
    with pytest.raises(LongbrushError, match="even one picture of 64x64"):
        artist.draw()


def test_a_vae_that_overflows_half_precision_decodes_in_full(artist, monkeypatch):
    monkeypatch.setattr(Hardware, "dtype", torch.float16)
    real = AutoencoderKL.decode

    def decode(vae, latents):
        pixels = real(vae, latents).sample
        return SimpleNamespace(
            sample=pixels * float("nan") if vae.dtype == torch.float16 else pixels
        )

    monkeypatch.setattr(AutoencoderKL, "decode", decode)
    assert describe(artist.draw(steps=8)) == "blue square on white"
