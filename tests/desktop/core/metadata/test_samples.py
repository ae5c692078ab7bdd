"""Pictures that the other tools really wrote."""

import pytest

from longbrush.core.library.metadata.read import read_picture
from tests.support.shared import DATA, shared, shared_json

NAMES = sorted(p.name for p in (DATA / "images").glob("*") if p.suffix != ".json") or ["none"]
SAME = ("tool", "prompt", "negative_prompt", "seed", "steps", "cfg", "sampler", "model")


@pytest.mark.parametrize("pixels", [None, True])
@pytest.mark.parametrize("name", NAMES)
def test_a_sample_gives_its_expected_values(name, pixels):
    expected = shared_json("images/expected.json")["images"][name]
    facts = read_picture(shared(f"images/{name}"), pixels=pixels)
    found = {key: getattr(facts, key) for key in (*SAME, "model_hash", "clip_skip")}
    found |= {"scheduler": facts.schedule, "size": facts.size and list(facts.size)}
    found["pixel_size"] = [facts.width, facts.height]
    assert found == {key: expected[key] for key in found}
    loras = [
        [x.name, x.weight, x.weight if x.text_weight is None else x.text_weight]
        for x in facts.loras
    ]
    assert sorted(loras) == sorted(expected.get("loras", []))
    assert facts.warnings == ()
