"""The JSON of each tool, in the shapes that the samples lack."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longbrush.core.library.metadata.generation import GenerationMetadata, LoraUse
from longbrush.core.library.metadata.read import read_parameters
from tests.support.metadata import commented, graph, node, png, sampler

BASICS = {"seed": 42, "steps": 20}
SIZE = {"width": 512, "height": 768}
INK = LoraUse("ink", 0.5)
API = BASICS | SIZE | {"prompt": "a red kite", "negative_prompt": "blurry", "cfg_scale": 7}
INVOKEAI = BASICS | SIZE | {"positive_prompt": "a red kite", "negative_prompt": "blurry"}
INVOKEAI |= {"cfg_scale": 7, "clip_skip": 1, "loras": [{"model": {"name": "ink"}, "weight": 0.5}]}
INVOKEAI_2 = BASICS | SIZE | {"prompt": [{"prompt": "a red kite [blurry]"}], "cfg_scale": 7}
FOOOCUS = {"prompt": "a red kite", "negative_prompt": "blurry", "seed": "42", "steps": 20}
FOOOCUS |= {"guidance_scale": 7, "resolution": "(512, 768)", "base_model": "practice"}
FOOOCUS |= {"loras": [["ink", 0.5]]}
NOVELAI = BASICS | SIZE | {"prompt": "a red kite", "uc": "blurry", "scale": 7}
SWARMUI = BASICS | SIZE | {"prompt": "a red kite", "negativeprompt": "blurry", "cfgscale": 7}
SWARMUI |= {"loras": ["ink"], "loraweights": ["0.5"]}
CIVITAI = BASICS | {"prompt": "a red kite", "negativePrompt": "blurry", "cfgScale": 7}
ENLARGED = graph(sampler=sampler(seed=1, steps=5)) | {"extraMetadata": json.dumps(CIVITAI)}
DREAM = '"a red kite [blurry]" -s 20 -S 42 -W 512 -H 768 -C 7.0 -A k_lms'


def placed(number, kind, values, mode=0, **links):
    inputs = [{"name": name, "link": link, "type": name} for name, link in links.items()]
    layout = {"id": number, "type": kind, "mode": mode, "widgets_values": values}
    return layout | {"inputs": inputs, "outputs": [{"type": "model"}]}


SAMPLING = [42, "fixed", 20, 7, "euler", "normal", 1]
WORKFLOW = {
    "nodes": [
        placed(1, "CheckpointLoaderSimple", ["practice"]),
        placed(2, "LoraLoader", ["ink", 0.5, 0.5], model=1),
        placed(3, "LoraLoader", ["bypassed", 1, 1], mode=4, model=2),
        placed(4, "CLIPTextEncode", ["blurry"]),
        placed(5, "CLIPTextEncode", ["a red kite"]),
        placed(6, "EmptyLatentImage", [512, 768, 1]),
        placed(7, "KSampler", SAMPLING, model=3, positive=5, negative=4, latent_image=6),
    ],
    "links": [[number, number, 0] for number in range(1, 7)],
}
DOCUMENTS = [
    (API, "A1111", ()),
    (INVOKEAI, "InvokeAI", (INK,)),
    ({"model_weights": "practice", "image": INVOKEAI_2}, "InvokeAI", ()),
    (FOOOCUS, "Fooocus", (INK,)),
    (NOVELAI, "NovelAI", ()),
    ({"sui_image_params": SWARMUI}, "SwarmUI", (INK,)),
    (ENLARGED, "Civitai", ()),
    (graph(), "ComfyUI", ()),
    ({"prompt": graph(), "workflow": {}}, "ComfyUI", ()),
    (WORKFLOW, "ComfyUI", (INK,)),
]


def assert_the_kite(facts):
    assert (facts.prompt, facts.negative_prompt) == ("a red kite", "blurry")
    assert (facts.seed, facts.steps, facts.cfg, facts.size) == (42, 20, 7, (512, 768))


@pytest.mark.parametrize(("document", "tool", "loras"), DOCUMENTS)
def test_a_layout_is_known_in_a_file_and_when_pasted(read, document, tool, loras):
    text = json.dumps(document, indent=2)
    for facts in (read(png(parameters=text)), read(commented("jpeg", text)), read_parameters(text)):
        assert_the_kite(facts)
        assert (facts.tool, facts.loras, facts.warnings) == (tool, loras, ())


def test_invokeais_own_ways(read):
    assert_the_kite(read(png(Dream=DREAM)))
    assert read(png(invokeai_metadata=INVOKEAI)).clip_skip == 2


def test_broken_json_is_not_taken_for_a_prompt(read):
    facts = read(png(parameters=json.dumps(FOOOCUS)[:-9]))
    assert facts.prompt is None
    assert "parameters metadata is damaged" in facts.warnings[0]


def test_values_are_followed_through_the_nodes_that_hold_them(read):
    nodes = graph(
        sampler=sampler(seed=("seed",), positive=("guide",), negative=("guide",)),
        seed=node("Seed (rgthree)", seed=42),
        guide=node("ControlNetApplyAdvanced", positive=("yes",), negative=("no",), strength=1),
        yes=node("CLIPTextEncode", text=("joined",)),
        joined=node("StringConcatenate", string_a=("words",), string_b="kite", delimiter=" "),
        words=node("PrimitiveString", value="a red"),
    )
    nodes["yes"]["is_changed"] = [float("nan")]
    facts = read(png(prompt=nodes))
    assert_the_kite(facts)
    assert facts.settings == {"Other nodes": "ControlNetApplyAdvanced"}


def test_a_prompt_that_a_custom_node_computes_is_unknown(read):
    writer = node("Storyteller", text="Describe a kite", temperature=1)
    facts = read(png(prompt=graph(yes=node("CLIPTextEncode", text=("x",)), x=writer)))
    assert (facts.prompt, facts.seed) == (None, 42)
    assert "positive prompt comes from a custom node" in facts.warnings[0]


def test_the_first_pass_that_led_to_the_saved_picture_is_chosen(read):
    later = sampler(seed=2, latent_image=("larger",), denoise=0.4)
    nodes = {"unused": sampler(seed=1), "later": later} | graph(
        larger=node("LatentUpscale", samples=("sampler",), width=1024, height=1536),
        decode=node("VAEDecode", samples=("later",)),
    )
    facts = read(png(prompt=nodes))
    assert_the_kite(facts)
    assert facts.settings["Later passes"] == "1"


def test_only_loras_that_are_linked_and_switched_on_count(read):
    rows = {"lora_1": {"on": True, "lora": "moss", "strength": 2}}
    rows["lora_2"] = {"on": False, "lora": "off", "strength": 1}
    nodes = graph(
        loose=node("LoraLoader", lora_name="loose", model=("model",)),
        a=node("LoraLoader", lora_name="ink", strength_model=1, strength_clip=0, model=("model",)),
        b=node("Power Lora Loader (rgthree)", model=("a",), **rows),
        sampler=sampler(model=("b",)),
    )
    assert read(png(prompt=nodes)).loras == (LoraUse("ink", 1, None, 0), LoraUse("moss", 2))


def test_a_graph_with_countless_paths_is_given_up(read):
    links = {
        n: dict.fromkeys(("conditioning_1", "conditioning_2"), (f"{n + 1}",)) for n in range(60)
    }
    fan = {f"{n}": node("ConditioningCombine", **inputs) for n, inputs in links.items()}
    facts = read(png(prompt=graph(sampler=sampler(positive=("0",)), **fan)))
    assert "too tangled" in facts.warnings[0]


def test_json_nested_beyond_reason(read):
    assert "damaged" in read(png(prompt='{"a":' * 100_000)).warnings[0]


def places_in(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield (*path, key)
        yield from places_in(member, (*path, key)) if isinstance(member, dict | list) else ()


LINKS = st.sampled_from([*graph(), "absent"]).map(lambda name: [name, 0])
ODD = st.sampled_from([10**400, -1, 0, 1e308, "\ud800", "\0", "²", "{", "[", "", None, True])
VALUES = st.recursive(
    ODD | LINKS | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("name"), inner),
    max_leaves=4,
)


@pytest.mark.parametrize("document", [each[0] for each in DOCUMENTS])
@given(data=st.data())
def test_any_value_in_any_place_gives_storable_facts_or_none(document, data):
    document = json.loads(json.dumps(document))
    for _ in range(2):
        holder, (*path, key) = document, data.draw(st.sampled_from(list(places_in(document))))
        for step in path:
            holder = holder[step]
        holder[key] = data.draw(VALUES)
    facts = read_parameters(json.dumps(document))
    assert (
        facts is None
        or msgspec.json.decode(msgspec.json.encode(facts), type=GenerationMetadata) == facts
    )
