import json

import msgspec
import pytest

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.picture import OutboxName, parameters_text
from longbrush_agent.contract.plan import Plan, decode_job
from longbrush_agent.contract.recipe import MAX_SEED, ModelRef
from tests.support.models import job, recipe


def test_picture_i_has_seed_plus_i():
    assert Plan(recipe(seed=7), 10_000_000).recipe_at(9_999_999) == recipe(seed=10_000_006)


def test_an_unknown_recipe_field_is_an_error():
    body = json.loads(msgspec.json.encode(job(1)))
    body["plan"]["recipe"]["controlnet"] = "pose"
    with pytest.raises(LongbrushError, match="controlnet"):
        decode_job(json.dumps(body))


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", "a\\b", "a/b\n", "C:x", ""])
def test_a_model_file_cannot_lie_outside_its_folder(path):
    body = json.loads(msgspec.json.encode(job(1)))
    body["manifests"][0]["files"][0]["path"] = path
    with pytest.raises(LongbrushError):
        decode_job(json.dumps(body))


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"width": 70}, "multiples of 8. Try 72x64"),
        ({"height": 0}, "from 32 to 8192"),
        ({"width": 8192, "height": 8192}, "area"),
        ({"steps": 0}, "steps cannot be 0"),
        ({"cfg": float("nan")}, "CFG cannot be nan"),
        ({"seed": MAX_SEED}, "seed cannot be"),
        ({"prompt": "\udcff"}, "not text"),
        ({"negative": "x" * 30_000}, "30,000 characters"),
    ],
)
def test_what_cannot_be_drawn_is_refused(changes, told):
    with pytest.raises(LongbrushError, match=told):
        Plan(recipe(**changes), 2).check()


def test_the_parameters_text_is_laid_out_as_in_a1111():
    model = ModelRef("ink, v2", "sd15", "0123456789" + "f" * 54)
    assert parameters_text(recipe(model, prompt="a\nb", negative="c", height=96, cfg=3.5)) == (
        "a\nb\nNegative prompt: c\nSteps: 15, Sampler: Euler, Schedule type: Uniform, "
        'CFG scale: 3.5, Seed: 1, Size: 64x96, Model hash: 0123456789, Model: "ink, v2", '
        "RNG: CPU, Version: Longbrush"
    )


def test_an_outbox_name_describes_its_file():
    text = f"{'a' * 16}.12.{'b' * 64}.png"
    assert OutboxName.parse(text) == OutboxName("a" * 16, 12, "b" * 64, "image/png")
    assert str(OutboxName.parse(text)) == text
    assert OutboxName.parse(f".{text}.part") is None
