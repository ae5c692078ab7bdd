import itertools

import pytest
import torch
from diffusers import UNet2DConditionModel

from longbrush.core.home import PRACTICE_FOLDER
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.samplers import SAMPLERS, SCHEDULES
from longbrush_agent.worker.engine import preview
from tests.support.engine import Artist, stock
from tests.support.models import UNET, VAE, edit_json, edit_weights, practice_copy
from tests.support.pictures import FILLS, INKS, PAPERS, describe, difference

KARRAS = {"use_karras_sigmas": True}
SDE = {"algorithm_type": "sde-dpmsolver++", "use_exponential_sigmas": True}


def test_the_practice_model_is_small_and_draws_what_it_is_asked(artist):
    assert sum(path.stat().st_size for path in PRACTICE_FOLDER.rglob("*")) < 5_000_000
    prompts = ["{} {} on {}".format(*words) for words in itertools.product(INKS, FILLS, PAPERS)]
    assert [describe(artist.draw(prompt=prompt)) for prompt in prompts] == prompts


@pytest.mark.parametrize(
    ("sampler", "schedule", "scheduler", "flags"),
    [
        ("Euler", "Uniform", "EulerDiscreteScheduler", {}),
        ("Euler", "Karras", "EulerDiscreteScheduler", KARRAS),
        ("Euler a", "Uniform", "EulerAncestralDiscreteScheduler", {}),
        ("Heun", "Uniform", "HeunDiscreteScheduler", {}),
        ("DPM++ 2M", "Karras", "DPMSolverMultistepScheduler", KARRAS),
        ("DPM++ 2M SDE", "Exponential", "DPMSolverMultistepScheduler", SDE),
    ],
)
def test_samplers_match_stock_diffusers(artist, sampler, schedule, scheduler, flags):
    ours = artist.draw(sampler=sampler, schedule=schedule, negative="red")
    assert difference(ours, stock(PRACTICE_FOLDER, scheduler, flags, negative_prompt="red")) < 1


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_any_picture_of_a_batch_can_be_redone_alone(artist, sampler):
    batch = [drawing.pixels for drawing in artist.drawings(range(10, 14), sampler=sampler)]
    assert artist.batch_sizes() == [4]
    assert difference(batch[2], artist.draw(12, sampler=sampler)) < 0.1
    assert difference(batch[2], batch[3]) > 1


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_one_step_is_enough_for_a_picture(artist, schedule):
    assert describe(artist.draw(steps=1, schedule=schedule)).startswith("blue")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"negative": "red", "width": 96}, {"negative_prompt": "red", "width": 96}),
        ({"cfg": 1.0}, {"guidance_scale": 1.0}),
    ],
)
def test_sdxl_matches_its_stock_pipeline(tiny_sdxl, ours, theirs):
    picture = Artist(tiny_sdxl).draw(**ours)
    assert difference(picture, stock(tiny_sdxl, **theirs)) < 0.1
    assert difference(picture, stock(tiny_sdxl, **theirs, prompt="something else")) > 0.3


def test_v_prediction_matches_stock(tmp_path):
    folder = practice_copy(tmp_path / "v")
    edit_json(folder / "scheduler" / "scheduler_config.json", prediction_type="v_prediction")
    assert difference(Artist(folder).draw(), stock(folder)) < 1


def test_the_end_of_a_long_prompt_counts(artist, tiny_sdxl):
    filler = "a " * 75
    assert describe(artist.draw(prompt=filler + "green square on white")).startswith("green")
    large = Artist(tiny_sdxl)
    assert difference(large.draw(prompt=filler + "red"), large.draw(prompt=filler + "blue")) > 0


def test_the_model_stays_loaded(artist):
    artist.draw()
    artist.draw(prompt="red circle")
    assert [moment.stage for moment in artist.moments].count("Loading the model") == 1


def test_a_watcher_stops_the_drawing_within_a_step(artist, monkeypatch):
    calls, forward = [], UNet2DConditionModel.forward
    monkeypatch.setattr(
        UNet2DConditionModel, "forward", lambda *a, **k: calls.append(1) or forward(*a, **k)
    )

    class Moments(list):
        def append(self, moment):
            if moment.step == 3:
                raise InterruptedError

    artist.moments = Moments()
    with pytest.raises(InterruptedError):
        artist.draw()
    assert len(calls) == 3


@pytest.mark.parametrize(("decode_up_to", "side"), [(64 * 64, 64), (0, 8)])
def test_a_preview_has_the_pictures_colours(artist, monkeypatch, decode_up_to, side):
    monkeypatch.setattr(preview, "DECODE_UP_TO_PIXELS", decode_up_to)
    for channel, ink in enumerate(("red", "green", "blue")):
        artist.draw(prompt=f"{ink} square on white")
        with torch.no_grad():
            pixels = [moment for moment in artist.moments if moment.preview][-1].preview()
        assert pixels.shape == (side, side, 3)
        assert pixels[side // 2, side // 2].argmax() == channel


@pytest.mark.parametrize(
    ("file", "tensor"), [(UNET, "conv_out.bias"), (VAE, "decoder.conv_out.bias")]
)
def test_nans_are_a_failure_and_never_a_picture(tmp_path, file, tensor):
    folder = practice_copy(tmp_path / "spoilt")
    edit_weights(folder / file, lambda tensors: tensors[tensor].fill_(float("nan")))
    with pytest.raises(LongbrushError, match="NaNs instead of a picture at seed 1"):
        next(Artist(folder).drawings())


def test_missing_tensors_are_not_filled_with_noise(tmp_path):
    folder = practice_copy(tmp_path / "holed")
    edit_weights(folder / UNET, lambda tensors: tensors.pop("conv_in.weight"))
    with pytest.raises(LongbrushError, match="unet cannot be loaded"):
        Artist(folder).draw()


def test_half_precision_variants_load(tmp_path, artist):
    folder = practice_copy(tmp_path / "variant")
    for weights in list(folder.glob("*/*.safetensors")):
        weights.rename(weights.with_suffix(".fp16.safetensors"))
    assert difference(Artist(folder).draw(), artist.draw()) == 0
