"""The speed-ups of a card, and their checks, on the simulated card. Its clock is made up."""

import itertools
from functools import partial

import pytest
import torch

from longbrush.core.home import PRACTICE_FOLDER
from longbrush_agent.worker.engine import graphs, tuner
from longbrush_agent.worker.engine.batch_runner import CHECKING
from longbrush_agent.worker.engine.speedups import Speedup
from longbrush_agent.worker.families.common.unet_pass import UNetPass
from longbrush_agent.worker.loading import component_loader, packed
from longbrush_agent.worker.loading.packed import PackedLinear
from longbrush_agent.worker.loading.tensors import open_weights
from tests.support import quantisers
from tests.support.card import Card, Graph, Steps
from tests.support.engine import PROMPT, Artist, lora_on_every_block
from tests.support.originals import save, single_file_tensors
from tests.support.pictures import difference

pytestmark = pytest.mark.usefixtures("even_clock")


@pytest.fixture
def card(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    with Card() as card:
        yield card


def on_the_card(model=PRACTICE_FOLDER, **usual):
    return Artist(model, "cuda:0", **{"steps": 3} | usual)


def plainly(monkeypatch, model=PRACTICE_FOLDER, **usual):
    with monkeypatch.context() as patch:
        patch.setenv("LONGBRUSH_TUNING", "0")
        return on_the_card(model, **usual)


def switched_on(artist):
    return {each.name for each in artist.engine.tuner.verdicts() if each.is_on}


def checks(artist):
    return [moment.stage for moment in artist.moments].count(CHECKING)


def quantised(family, tiny, folder, quantiser):
    tensors = single_file_tensors(family, tiny(family), only_network=True)
    file = save(folder / "small.safetensors", quantisers.quantise(tensors, quantiser)[0])
    return {"model": file, "model_config": str(tiny(family)), "cfg": 1}


@pytest.mark.parametrize("family", ["sd15", "sdxl"])
def test_one_graph_serves_other_prompts_seeds_and_loras(card, monkeypatch, tiny, tmp_path, family):
    tuned, plain = on_the_card(tiny(family)), plainly(monkeypatch, tiny(family))
    tuned.moments = Steps(card)
    assert difference(tuned.draw(), plain.draw()) == 0
    for each in (tuned, plain):
        each.add(lora_on_every_block(plain.model, tmp_path))
    replays = card.replays
    for prompt in ("red circle", "red circle <lora:ink:1>", PROMPT):
        assert difference(tuned.draw(2, prompt=prompt), plain.draw(2, prompt=prompt)) == 0
    assert (card.recordings, card.replays - replays) == (1, 9)
    assert (switched_on(tuned), tuned.warnings) == ({Speedup.GRAPHS}, [])
    assert not any(step.waits for step in tuned.moments.later)


def test_graphs_follow_fast_and_texts_of_several_lengths(card, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 3)
    usual = {"steps": 8, "speed": "fast", "prompt": "red AND blue AND circle " + "on white " * 40}
    tuned = on_the_card(**usual)
    assert difference(tuned.draw(), plainly(monkeypatch, **usual).draw()) == 0
    assert switched_on(tuned) == {Speedup.GRAPHS, Speedup.FP16_SUMS}


def test_graphs_are_dropped_when_the_weights_move_or_memory_runs_out(card, monkeypatch):
    artist = on_the_card()
    expected, placement = artist.draw(), artist.engine.runner.pipeline.placement
    while placement.offload_more():
        pass
    replays = card.replays
    assert (difference(artist.draw(), expected), card.replays) == (0, replays)
    placement._shortages.clear()
    placement.suspend()
    assert (difference(artist.draw(), expected), card.recordings) == (0, 2)

    def no_room(graph):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Graph, "replay", no_room)
    assert (difference(artist.draw(), expected), artist.warnings) == (0, [])


def test_fp16_sums_are_only_for_fast_and_fp16_networks(card, monkeypatch, tiny):
    real, seen = UNetPass.__call__, []

    def watched(*arguments):
        seen.append(torch.backends.cuda.matmul.allow_fp16_accumulation)
        return real(*arguments)

    monkeypatch.setattr(UNetPass, "__call__", watched)
    artist = on_the_card(steps=8)
    artist.draw(speed="fast")
    assert seen[-8:] == [True] * 8
    assert not torch.backends.cuda.matmul.allow_fp16_accumulation
    seen.clear()
    artist.draw()
    assert not any(seen)
    flux = on_the_card(tiny("flux1"), steps=8, speed="fast")
    flux.draw()
    assert switched_on(flux) == set()


@pytest.mark.parametrize("quantiser", [quantisers.fp8, quantisers.convrot])
def test_an_eight_bit_product_is_near_the_plain_one_whatever_its_neighbours(tmp_path, quantiser):
    torch.manual_seed(0)
    stored, _ = quantisers.quantise({"a.weight": torch.randn(48, 64) / 8}, quantiser)
    weight = open_weights(save(tmp_path / "a.safetensors", stored))["a.weight"]
    layer = PackedLinear(weight, torch.nn.Parameter(torch.randn(48), False), torch.float32)
    x = torch.randn(2, 20, 64) * torch.tensor([1e-2, 1e3]).view(2, 1, 1)
    plain, layer.in_eight_bits = layer(x), True
    errors = (layer(x) - plain).norm(dim=2) / (plain - layer.bias).norm(dim=2)
    assert 0 < errors.min() <= errors.max() < 0.05
    assert torch.equal(layer(x)[0], layer(x[0]))


@pytest.mark.parametrize(
    ("quantiser", "capability", "product"),
    [
        (quantisers.fp8, (8, 9), "_scaled_mm"),
        (quantisers.fp8, (8, 6), None),
        (quantisers.convrot, (8, 6), "_int_mm"),
        (quantisers.convrot, (7, 5), None),
    ],
)
def test_eight_bit_products_are_used_where_the_card_has_them(
    tiny, tmp_path, quantiser, capability, product
):
    usual = quantised("z_image", tiny, tmp_path, quantiser) | {"steps": 3}
    on_the_cpu, prompt = Artist(**usual), f"{PROMPT} <lora:ink:1>"
    bare = on_the_cpu.draw()
    on_the_cpu.add(lora := lora_on_every_block(on_the_cpu.model, tmp_path))
    expected = on_the_cpu.draw(prompt=prompt)
    with Card(capability=capability) as card:
        artist = on_the_card(**usual)
        artist.add(lora)
        artist.draw()
        card.calls.clear()
        artist.moments = Steps(card)
        assert difference(artist.draw(prompt=prompt), expected) < difference(bare, expected) / 2
    assert card.calls.keys() & {"_scaled_mm", "_int_mm"} == ({product} if product else set())
    assert not any(step.waits or step.up for step in artist.moments.later)


@pytest.mark.parametrize("quantiser", [quantisers.fp8, partial(quantisers.sdnq, transposed=True)])
def test_products_get_the_layouts_that_a_card_needs(card, tiny, tmp_path, quantiser):
    """One FLUX picture's tokens are a transposed view, and so may a weight be."""
    artist = on_the_card(**quantised("flux1", tiny, tmp_path, quantiser))
    artist.draw(width=128, height=128)
    assert (switched_on(artist), artist.warnings) == ({Speedup.EIGHT_BITS}, [])


def test_a_network_that_is_squeezed_is_rotated_for_its_products(card, tiny, monkeypatch):
    expected = plainly(monkeypatch, tiny("flux1"), cfg=1).draw()
    monkeypatch.setattr(component_loader.ComponentLoader, "_is_too_large", lambda self, size: True)
    monkeypatch.setattr(component_loader, "MIN_QUANTISED_WEIGHTS", 1024)
    monkeypatch.setattr(packed, "ROTATION_GROUP", 16)
    artist = on_the_card(tiny("flux1"), cfg=1)
    assert difference(artist.draw(), expected) < 2
    assert artist.model.network.transformer_blocks[0].attn.to_q.packed.rotation is not None
    assert switched_on(artist) == {Speedup.EIGHT_BITS}


def test_a_check_is_made_once_on_a_host(card):
    first = on_the_card()
    first.draw()
    first.draw(2)
    later = on_the_card()  # as after a restart
    later.draw()
    assert (checks(first), checks(later), switched_on(later)) == (1, 0, {Speedup.GRAPHS})


def fail(graph):
    raise RuntimeError("operation not permitted when stream is capturing")


def test_a_wrong_product_is_turned_off_with_a_note(card, monkeypatch, tiny, tmp_path):
    usual = quantised("flux1", tiny, tmp_path, quantisers.convrot)
    monkeypatch.setattr(component_loader, "UNPACKED_SHARE", 0)
    monkeypatch.setattr(packed, "INT8_LARGEST", 100_000)  # so that the inputs wrap around
    artist = on_the_card(**usual)
    assert difference(artist.draw(), plainly(monkeypatch, **usual).draw()) == 0
    assert artist.warnings == [
        "Multiplying in 8 bits is turned off for this model on this machine, because it changed "
        "the result too much."
    ]


@pytest.mark.parametrize("fault", ["failed", "changed the result", "times as long"])
def test_a_graph_that_fails_is_stale_or_is_slower_is_turned_off(card, monkeypatch, fault):
    real, clock = Graph.replay, itertools.count()

    def stale(graph):
        return card.replays or real(graph)

    def slow(graph):
        next(clock)
        real(graph)

    monkeypatch.setattr(tuner, "perf_counter", lambda: next(clock))
    replay = {"failed": fail, "changed the result": stale, "times as long": slow}[fault]
    monkeypatch.setattr(Graph, "replay", replay)
    artist, expected = on_the_card(), plainly(monkeypatch).draw()
    assert difference(artist.draw(), expected) == 0
    (note,) = artist.warnings
    assert note.startswith("Replaying CUDA graphs is turned off") and fault in note
    later = on_the_card()
    assert (difference(later.draw(), expected), checks(later), later.warnings) == (0, 0, [])


def test_a_check_that_kills_the_worker_twice_is_not_made_again(card, monkeypatch):
    def die(graph):
        raise SystemExit

    monkeypatch.setattr(Graph, "replay", die)
    for _ in range(2):
        with pytest.raises(SystemExit):
            on_the_card().draw()
    artist = on_the_card()
    assert difference(artist.draw(), plainly(monkeypatch).draw()) == 0
    assert "its check stopped the engine" in artist.warnings[0]


@pytest.mark.parametrize("raises", [False, True])
def test_a_picture_that_a_speed_up_spoils_is_drawn_again_without_it(card, monkeypatch, raises):
    artist, real = on_the_card(steps=8, speed="fast"), UNetPass.__call__
    expected = artist.draw()

    def overflowing(*arguments):
        overflows = torch.backends.cuda.matmul.allow_fp16_accumulation
        if overflows and raises:
            raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")
        return real(*arguments) * (torch.nan if overflows else 1)

    monkeypatch.setattr(UNetPass, "__call__", overflowing)
    assert difference(artist.draw(), expected) == 0
    assert "it spoilt a picture, which was drawn again" in artist.warnings[0]
    assert (difference(artist.draw(), expected), artist.warnings) == (0, [])
