import itertools

import pytest
import torch

from longbrush.core.home import PRACTICE_FOLDER
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.worker.engine import preview
from tests.support.engine import Artist, watch_passes
from tests.support.models import UNET, VAE, edit_weights, practice_copy
from tests.support.pictures import FILLS, INKS, PAPERS, describe, difference


def test_the_practice_model_is_small_and_draws_what_it_is_asked(artist):
    assert sum(path.stat().st_size for path in PRACTICE_FOLDER.rglob("*")) < 5_000_000
    prompts = ["{} {} on {}".format(*words) for words in itertools.product(INKS, FILLS, PAPERS)]
    assert [describe(artist.draw(prompt=prompt)) for prompt in prompts] == prompts


def test_the_model_stays_loaded(artist):
    artist.draw()
    artist.draw(prompt="red circle")
    assert [moment.stage for moment in artist.moments].count("Loading the model") == 1


def test_a_watcher_stops_the_drawing_within_a_step(artist, monkeypatch):
    calls = watch_passes(monkeypatch)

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
    with pytest.raises(LongbrushError, match="unet of holed cannot be loaded"):
        Artist(folder).draw()


def test_half_precision_variants_load(tmp_path, artist):
    folder = practice_copy(tmp_path / "variant")
    for weights in list(folder.glob("*/*.safetensors")):
        weights.rename(weights.with_suffix(".fp16.safetensors"))
    assert difference(Artist(folder).draw(), artist.draw()) == 0
