"""Hires fix: two passes in one recipe."""

import pytest

from longbrush.core.recipes.request import InitImage
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.recipe import Variation
from tests.support.card import Card
from tests.support.engine import Artist
from tests.support.pictures import difference


def test_it_equals_a_hires_pass_over_the_plain_picture(artist, tmp_path):
    usual = {"steps": 4, "prompt": "[blue:red:1.5] square on white"}
    varied = {"variations": (Variation(5, 0.3),)}
    artist.draw(**usual, **varied).save(tmp_path / "first.png")
    start = InitImage(tmp_path / "first.png", "hires", 0.5, scale=1.5, first_steps=4)
    apart = artist.draw(**usual | {"steps": 3}, size=None, start=start)
    together = artist.draw(**usual, **varied, hires=1.5, hires_strength=0.5, hires_steps=3)
    assert (together.size, difference(apart, together)) == ((96, 96), 0)


def test_a_batch_has_one_count_of_steps_and_finishes_once(artist):
    usual = {"steps": 3, "hires": 1.5, "hires_steps": 2}
    batch = list(artist.drawings(range(1, 3), **usual))
    drawn = [each for each in artist.moments if each.preview]
    assert [(it.count, it.step, it.steps) for it in drawn] == [(2, n, 5) for n in range(1, 6)]
    steps = [each.step for each in artist.moments if each.stage == "Drawing"]
    assert steps == sorted(steps)
    assert [each.stage for each in artist.moments].count("Finishing") == 1
    assert [each.position for each in batch] == [0, 1]
    assert difference(batch[1].picture, artist.draw(2, **usual)) < 0.5


@pytest.mark.parametrize(
    "wrong",
    [
        {"hires": 0.5},
        {"hires": float("nan")},
        {"hires": 8, "size": (1024, 1024)},
        {"hires": 2, "hires_strength": 1.5},
        {"hires": 2, "hires_steps": -1},
    ],
)
def test_what_cannot_be_drawn_is_refused_before_the_first_pass(artist, wrong):
    with pytest.raises(LongbrushError, match="hires fix"):
        artist.draw(**wrong)
    assert not artist.moments


def test_a_transformer_draws_both_passes_on_a_simulated_card(tiny, monkeypatch):
    monkeypatch.setenv("LONGBRUSH_TUNING", "0")
    with Card():
        artist = Artist(tiny("flux2_klein"), "cuda:0", steps=2, cfg=1, hires=1.5)
        assert [each.picture.size for each in artist.drawings(range(1, 3))] == [(96, 96)] * 2
