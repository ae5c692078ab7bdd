"""What the grammar means for a picture, on the practice model."""

import torch

from longbrush.core.home import PRACTICE_FOLDER
from tests.support.engine import PROMPT, pipeline, stock, watch_passes
from tests.support.pictures import describe, difference


def test_weights_tip_a_mix_of_two_colours(artist):
    def red_over_blue(prompt, seed):
        red, _, blue = artist.draw(seed, prompt=f"{prompt} square on white").getpixel((32, 32))
        return red - blue

    for seed in (1, 2, 3):
        assert red_over_blue("(red:1.5) [blue]", seed) > 30
        assert red_over_blue("[red] (blue:1.5)", seed) < -30
    assert difference(artist.draw(prompt=f"({PROMPT}:1.0) # a note"), artist.draw()) == 0


def test_weights_are_applied_as_a1111_applies_them(artist):
    pipe = pipeline(PRACTICE_FOLDER)
    with torch.no_grad():
        states = pipe.text_encoder(
            pipe.tokenizer([PROMPT], padding="max_length", return_tensors="pt").input_ids
        )[0]
    weighted = states.clone()
    weighted[0, 2] *= 1.5
    expected = stock(pipe, prompt=None, prompt_embeds=weighted * states.mean() / weighted.mean())
    assert (
        difference(artist.draw(prompt="blue (square:1.5) on white"), expected)
        < 0.02
        < difference(artist.draw(), expected)
    )


def test_the_end_of_a_long_prompt_counts_and_break_starts_a_chunk(artist):
    filler = "a " * 75
    assert describe(artist.draw(prompt=filler + "green square on white")).startswith("green")
    assert (
        difference(artist.draw(prompt=filler + "red"), artist.draw(prompt=filler + "BREAK red"))
        == 0
    )


def test_the_text_changes_at_the_call_that_a1111_changes_it(artist, monkeypatch):
    seen = watch_passes(monkeypatch)

    def pattern(prompt, **options):
        seen.clear()
        artist.draw(prompt=prompt, cfg=1, **options)
        return "".join("ab"[not each.texts.equal(seen[0].texts)] for each in seen)

    assert pattern("[red:blue:0.5]", steps=6) == "aaaabb"
    assert pattern("[red|blue]", steps=5) == "aabab"
    assert pattern("[red:blue:0.5]", steps=4, sampler="Heun") == "aaaaabb"


def test_and_adds_up_weighted_predictions(artist):
    assert (
        difference(artist.draw(prompt=f"{PROMPT} AND {PROMPT}:0.5", cfg=2), artist.draw(cfg=3))
        < 0.02
    )
    assert (
        describe(artist.draw(prompt="green AND triangle AND on black", cfg=1.5))
        == "green triangle on black"
    )
