"""What other tools have written beside a LoRA, saved as people save it."""

import base64
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from longbrush.core.library.metadata.sidecars import read_sidecars
from tests.support.loras import picture_bytes, write_lora

A1111 = {
    "description": "Ink",
    "activation text": "café ink, (wet paper:1.2)",
    "preferred weight": 0.7,
    "negative text": "photo",
    "notes": "Best at night\nwith fog",
}
CIVITAI = {
    "id": 7,
    "modelId": 3,
    "name": "v2",
    "baseModel": "Pony",
    "trainedWords": ["<lora:ink:1>, sumi-e, ", "wash"],
    "model": {"name": "Ink Wash"},
    "description": "<p>Soft &amp; <b>wet</b></p><img src=x>",
}


@pytest.fixture
def read(models, folder):
    def read(sidecars, **options):
        write_lora(folder / "ink.safetensors", **options)
        for name, content in sidecars.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            (folder / name).write_bytes(data)
        found, warnings = models.add(str(folder))
        return found[0], warnings

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\n\n"])
def test_any_encoding_and_line_ending_reads_the_same(read, encoding, ending):
    text = json.dumps(A1111, indent=1, ensure_ascii=False).replace("\n", ending)
    model, warnings = read({"ink.json": (ending + text + ending).encode(encoding)})
    assert model.prompt_text == "<lora:ink:0.7> café ink, (wet paper:1.2)"
    assert (model.info.notes, model.info.negative) == (A1111["notes"], "photo")
    assert ["Windows-1252" in each for each in warnings] == ([True] if encoding == "cp1252" else [])


def test_letter_case_semicolons_and_a_decimal_comma_change_nothing(read):
    typed = {"Activation Text": "café ink; (wet paper:1.2);", "PREFERRED_WEIGHT": "0,7"}
    model, warnings = read({"INK.JSON": typed, "Ink.Preview.PNG": picture_bytes("red")})
    assert (model.prompt_text, warnings) == ("<lora:ink:0.7> café ink, (wet paper:1.2)", [])
    assert model.info.preview.endswith("Ink.Preview.PNG")


def test_civitai_helpers_file_gives_plain_words(read):
    about = read({"ink.civitai.info": CIVITAI})[0].info
    assert (about.title, about.base, about.triggers) == (
        "Ink Wash · v2",
        "Pony",
        ("sumi-e", "wash"),
    )
    assert about.description == "Soft & wet"
    assert about.page == "https://civitai.com/models/3?modelVersionId=7"


def test_stability_matrixs_file_may_hold_nulls_and_cannot_choose_the_page(read):
    info = {"ModelName": "Ink", "TrainedWords": None, "ModelId": "x", "SourceUrl": "file:///etc"}
    about = read({"ink.cm-info.json": info, "ink.civitai.info": {}})[0].info
    assert (about.title, about.triggers, about.page) == ("Ink", (), "")


def test_the_users_own_words_outrank_a_sites_and_a_weight_of_zero_is_unset(read):
    own = {"activation text": "mine", "preferred weight": 0}
    model, _ = read({"ink.json": own, "ink.civitai.info": CIVITAI})
    assert (model.prompt_text, model.info.base) == ("<lora:ink:1> mine", "Pony")


def test_the_header_gives_triggers_suggestions_and_a_thumbnail(read, models):
    counts = {"10_a": {" ink (medium)": 3, "fog": 1}, "5_b": {"fog": 4}}
    thumbnail = base64.b64encode(picture_bytes("red")).decode()
    metadata = {
        "modelspec.trigger_phrase": "inky",
        "ss_tag_frequency": json.dumps(counts),
        "modelspec.thumbnail": f"data:image/png;base64,{thumbnail}",
    }
    about = read({}, metadata=metadata)[0].info
    assert (about.triggers, about.suggestions) == (("inky",), ("fog", r"ink \(medium\)"))
    assert models.covers.thumbnail(about.preview).startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"notes": "x"\n"more"}', "line 2"),
        (b"[1]", "not a JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"preferred weight": "strong"}', "'strong'"),
        (b'{"preferred weight": NaN}', "'nan'"),
    ],
    ids=range(5),
)
def test_a_bad_sidecar_is_named_and_costs_nothing_else(read, content, cause):
    model, warnings = read({"ink.json": content, "ink.civitai.info": CIVITAI})
    assert model.prompt_text == "<lora:ink:1> sumi-e, wash"
    assert len(warnings) == 1 and "ink.json" in warnings[0] and cause in warnings[0]


_KEYS = st.sampled_from([*A1111, *CIVITAI, "ModelName"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4),
    max_leaves=6,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(_KEYS, _VALUES))
def test_any_json_gives_text_that_can_be_stored(folder, value):
    (path := folder / "any").write_text(json.dumps(value))
    about, _ = read_sidecars(dict.fromkeys((".json", ".cm-info.json", ".civitai.info"), path))
    text = "".join([about.title, about.notes, about.description, *about.triggers])
    assert b"\x1b" not in text.encode()
    assert about.weight is None or abs(about.weight) <= 10
