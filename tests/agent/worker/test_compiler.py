"""When blocks are compiled. The tracing is real; only the making of kernels is left out."""

import json

import pytest
import torch

from longbrush.core.home import PRACTICE_FOLDER
from longbrush_agent.worker.bench.weights import save_lora
from longbrush_agent.worker.engine import compiler
from longbrush_agent.worker.engine.compiler import FAILED, Compiler, run_directly
from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.engine import Engine
from tests.support.engine import PROMPT, Artist
from tests.support.pictures import difference

CARD = Hardware(torch.device("cpu"), can_compile=True)


@pytest.fixture
def graphs(monkeypatch, tmp_path):
    made, real = [], torch.compile

    def backend(graph, inputs):
        made.append(graph)
        return graph.forward

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setattr(torch, "compile", lambda work, **how: real(work, backend=backend, **how))
    yield made
    torch.compiler.reset()


def compiles(compiler, seconds_left, shape="sd15 4 x 512"):
    with compiler.running(shape, seconds_left) as run:
        return run is not run_directly


def eager_to_compile(monkeypatch, model=PRACTICE_FOLDER):
    """An artist for whom any job repays it, once a first batch has been timed."""
    monkeypatch.setattr(compiler, "COLD_COMPILE_S", 0)
    artist = Artist(model, steps=2)
    artist.engine = Engine(CARD)
    return artist


def test_only_a_job_that_repays_it_is_compiled_and_the_cache_lowers_the_price(graphs):
    assert not compiles(Compiler(Hardware(torch.device("cpu"))), 1e6)
    assert not compiles(Compiler(CARD), 200)
    assert compiles(first := Compiler(CARD), 600)
    assert compiles(first, 1)
    assert compiles(Compiler(CARD), 200)
    assert not compiles(Compiler(CARD), 200, "another shape")


def test_a_lora_swap_recompiles_nothing_and_still_takes_effect(graphs, monkeypatch, tmp_path):
    artist, plain = eager_to_compile(monkeypatch), Artist(PRACTICE_FOLDER, steps=2)
    config = json.loads((PRACTICE_FOLDER / "unet" / "config.json").read_text())
    for name in "ab":
        save_lora(config, tmp_path / f"{name}.safetensors")
        for each in (artist, plain):
            each.add(tmp_path / f"{name}.safetensors")
    artist.draw()
    assert not graphs
    bare, count = artist.draw(), len(graphs)
    assert count
    for name in "ab":
        with monkeypatch.context() as patch:  # so that a miss raises, and does not just run slowly
            real = torch.compiler.set_stance
            patch.setattr(
                torch.compiler, "set_stance", lambda _, real=real: real("fail_on_recompile")
            )
            picture = artist.draw(prompt=f"{PROMPT}<lora:{name}:3>")
        assert difference(picture, plain.draw(prompt=f"{PROMPT}<lora:{name}:3>")) < 0.01
        assert difference(picture, bare) > 0.1
        assert (len(graphs), FAILED in artist.warnings) == (count, False)


@pytest.mark.parametrize("family", ["sdxl", "sd3", "flux1", "flux2_klein", "z_image"])
def test_every_kind_of_block_can_be_traced(graphs, monkeypatch, tiny, family):
    artist = eager_to_compile(monkeypatch, tiny(family))
    assert difference(artist.draw(), artist.draw()) < 0.01
    assert graphs
    assert FAILED not in artist.warnings


def test_a_host_that_cannot_compile_draws_anyway_and_says_so(monkeypatch):
    def broken(*arguments, **options):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(torch, "compile", lambda work, **how: broken)
    artist = eager_to_compile(monkeypatch)
    assert difference(artist.draw(), artist.draw()) == 0
    assert FAILED in artist.warnings
