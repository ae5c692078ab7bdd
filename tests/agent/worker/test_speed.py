"""What the engine does to save time, on the CPU and with described devices."""

import diffusers
import msgspec
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush_agent.contract.picture import parameters_text
from longbrush_agent.contract.protocol import Device
from longbrush_agent.contract.samplers import SAMPLERS
from longbrush_agent.worker.device import Hardware
from longbrush_agent.worker.engine import placement
from longbrush_agent.worker.engine.cpu_layers import tune_for_cpu
from longbrush_agent.worker.loading import component_loader
from longbrush_agent.worker.loading.packed import PackedLinear
from tests.support.engine import Artist, watch_passes
from tests.support.pictures import describe, difference
from tests.support.tiny import BUILDERS

PROMPTS = ["red circle on black", "(blue:1.1) square on white", "green triangle on white"]


def draw_together(artist, requests):
    jobs = [draft_job(artist.library, request).job for request in requests]
    drawings = artist.engine.draw(
        [job.plan.recipe for job in jobs], jobs[0].manifests, artist.moments.append
    )
    return [each.picture for each in sorted(drawings, key=lambda each: each.position)]


@pytest.mark.parametrize("speed", ["exact", "fast"])
def test_different_prompts_share_a_batch_and_no_picture_changes(artist, speed):
    prompts = [*PROMPTS, "red circle AND red square", "red circle " + "on white " * 40]
    requests = [Request(p, seed=n, cfg=2 + n / 2, speed=speed) for n, p in enumerate(prompts)]
    together = draw_together(artist, requests)
    assert artist.batch_sizes() == [5]
    for request, picture in zip(requests, together, strict=True):
        assert difference(picture, draw_together(artist, [request])[0]) < 0.05


def test_other_settings_are_drawn_apart_and_keep_their_places(artist):
    pictures = draw_together(
        artist, [Request(p, steps=12 + n % 2, seed=1) for n, p in enumerate(PROMPTS)]
    )
    assert artist.batch_sizes() == [2, 1]
    assert [describe(each).split()[0] for each in pictures] == ["red", "blue", "green"]


def test_a_prompt_is_encoded_once(artist, monkeypatch):
    artist.draw(steps=1)
    texts, real = [], artist.model.encode_text
    monkeypatch.setattr(
        artist.model, "encode_text", lambda words: texts.append(words) or real(words)
    )
    for seed in (1, 2):
        list(artist.drawings(range(seed, seed + 3), prompt="red circle", steps=1))
    assert len(texts) == 1


@pytest.mark.parametrize(
    ("gib", "side", "size"), [(0.4, 512, 1), (1.3, 512, 4), (40, 512, 16), (40, 1024, 4)]
)
def test_a_card_takes_the_largest_batch_that_fits_and_helps(artist, monkeypatch, gib, side, size):
    artist.draw(steps=1)
    monkeypatch.setattr(Hardware, "free_bytes", lambda self: gib * 2**30)
    monkeypatch.setattr(artist.model, "step_bytes", lambda size: 1024 * size[0] * size[1])
    artist.engine.runner._hardware = Hardware(torch.device("cuda"))
    assert artist.engine.runner._batch_size((side, side)) == size


class HostWaits(TorchFunctionMode):
    """Notes the calls that would make a CPU wait for a GPU."""

    READS = ("item", "tolist", "numpy", "cpu", "nonzero", "equal")
    READS += ("__bool__", "__float__", "__int__", "__index__")

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        masks = (
            name in ("__getitem__", "__setitem__")
            and getattr(arguments[1], "dtype", None) == torch.bool
        )
        if name in self.READS or masks or (name in ("tensor", "as_tensor") and "device" in options):
            self.found.append(name)
        return function(*arguments, **options)


def waits_in_later_steps(artist, **settings):
    waits = HostWaits()

    class Moments(list):
        def append(self, moment):
            if moment.preview:
                moment.preview()
            if moment.stage == "Drawing" and moment.step == 1:
                waits.found.clear()
            self.seen = list(waits.found)

    artist.moments = Moments()
    with waits:
        list(artist.drawings(range(2), steps=8, **settings))
    assert waits.found  # the finished picture is waited for
    return artist.moments.seen


@pytest.mark.parametrize("family", BUILDERS)
def test_no_step_of_any_family_waits_for_the_device(tiny, family):
    assert waits_in_later_steps(Artist(tiny(family)), speed="fast", negative="red") == []


def test_no_sampler_waits_for_the_device(artist):
    assert {name: waits_in_later_steps(artist, sampler=name) for name in SAMPLERS} == {
        name: [] for name in SAMPLERS
    }


def test_convolutions_are_channels_last(artist):
    artist.draw(steps=1)
    for weight in (artist.model.network.conv_in.weight, artist.model.vae.decoder.conv_in.weight):
        assert weight.is_contiguous(memory_format=torch.channels_last)
        assert not weight.is_contiguous()


@pytest.mark.parametrize("shape", [(1, 256, 4, 6), (3, 256, 8, 8), (1, 256, 18, 16)])
@torch.no_grad()
def test_the_cpus_layers_give_the_same_numbers_and_follow_a_merge(shape):
    network = torch.nn.Sequential(
        torch.nn.Conv2d(256, 256, 3, padding=1),
        torch.nn.Conv2d(256, 256, 1),
        diffusers.models.upsampling.Upsample2D(256, use_conv=True),
    )
    network.add_module("linear", linear := torch.nn.Linear(256, 256))

    def run():
        return linear(network[:3](x).movedim(1, -1))

    x, kinds = torch.randn(shape), [type(each) for each in network]
    expected = run()
    tune_for_cpu(network.to(memory_format=torch.channels_last))
    assert not any(type(each) in kinds for each in network)
    torch.testing.assert_close(run(), expected, atol=1e-5, rtol=1e-4)
    for weight in network[2].parameters():
        weight.mul_(2)
    torch.testing.assert_close(run(), 2 * expected - linear.bias, atol=1e-5, rtol=1e-4)


def test_a_network_too_large_for_its_card_is_held_in_eight_bits(artist, tiny, monkeypatch):
    whole = Artist(tiny("flux1"), steps=4).draw()
    for module in (placement, component_loader):
        monkeypatch.setattr(module, "has_own_memory", lambda device: True)
    monkeypatch.setattr(component_loader, "MIN_QUANTISED_WEIGHTS", 256)
    for memory_bytes, squeezed in ((1 << 30, False), (1000, True)):
        card = Device("cuda:0", "A card", memory_bytes)
        monkeypatch.setattr(Hardware, "describe", lambda self, card=card: card)
        small = Artist(tiny("flux1"), steps=4)
        assert difference(small.draw(), whole) < 1
        assert any(isinstance(m, PackedLinear) for m in small.model.network.modules()) == squeezed
        assert any("8 bits" in warning for warning in small.warnings) == squeezed


def test_fast_reuses_features_and_drops_guidance_late(artist, monkeypatch):
    passes = watch_passes(monkeypatch)
    picture = artist.draw(speed="fast")
    assert "".join("Wr"[each.reuse] for each in passes) == "WWrrWrrWrWrrWrr"
    assert [len(each.rows) for each in passes] == [2] * 9 + [1] * 6
    assert describe(picture) == "blue square on white"
    assert 0 < difference(picture, artist.draw()) < 15


@pytest.mark.parametrize("family", BUILDERS)
def test_fast_does_less_arithmetic_in_every_family(tiny, family):
    artist, counts, pictures = Artist(tiny(family), steps=9, cfg=1), [], []
    artist.draw()
    for speed in ("exact", "fast", "exact"):
        with FlopCounterMode(display=False) as counter:
            pictures.append(artist.draw(speed=speed))
        counts.append(counter.get_total_flops())
    assert counts[1] < counts[0] == counts[2]
    assert difference(pictures[0], pictures[2]) == 0 < difference(pictures[0], pictures[1])


def test_fast_is_recorded_and_says_when_it_cannot_help(artist):
    few = artist.draw(speed="fast", steps=4)
    assert any("Fast saves nothing" in warning for warning in artist.warnings)
    assert "Speed: fast" in parameters_text(artist.plan.recipe)
    assert msgspec.to_builtins(artist.plan.recipe)["speed"] == "fast"
    assert difference(few, artist.draw(steps=4)) == 0
