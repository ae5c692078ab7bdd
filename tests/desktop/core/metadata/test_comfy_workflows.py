"""Workflows as ComfyUI's editor saves them."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longbrush.core.library.metadata.generation import GenerationMetadata, LoraUse
from longbrush.core.library.metadata.read import read_file, read_parameters
from longbrush_agent.contract.errors import LongbrushError
from tests.support.metadata import png

KITE = ("a red kite", "blurry")
MUTED, BYPASSED = 2, 4
SAMPLING = [42, "randomize", 20, 7, "euler", "normal", 1]
SOCKETS = {
    "model": "MODEL",
    "clip": "CLIP",
    "positive": "CONDITIONING",
    "negative": "CONDITIONING",
    "latent_image": "LATENT",
    "sigmas": "SIGMAS",
    "sampler": "SAMPLER",
    "lora_stack": "LORA_STACK",
    "images": "IMAGE",
    "source": "*",
    "on_true": "*",
    "on_false": "*",
}
INPUTS = -10


def placed(kind, values=(), gives="", mode=0, more=None, **links):
    """A link is a node's id, or that and a slot. Inputs that are not sockets are widgets."""
    outputs = [{"type": each} for each in gives.split()]
    node = {"type": kind, "mode": mode, "widgets_values": list(values), "outputs": outputs}
    return node | {"wires": links} | (more or {})


def wired(nodes):
    listed, links = [], []
    for key, node in nodes.items():
        inputs = []
        for name, origin in node["wires"].items():
            slot = {"type": SOCKETS[name]} if name in SOCKETS else {"type": "STRING", "widget": {}}
            inputs.append(slot | {"name": name, "link": None if origin is None else len(links) + 1})
            links.append([len(links) + 1, *(origin if isinstance(origin, tuple) else (origin, 0))])
        listed.append(
            {k: v for k, v in node.items() if k != "wires"} | {"id": key, "inputs": inputs}
        )
    return {"nodes": listed, "links": links}


def subgraph(name, inputs, nodes, output):
    body = wired(nodes)
    links = [*body["links"], [999, output, 0]]
    return body | {
        "id": name,
        "links": [dict(zip(("id", "origin_id", "origin_slot"), x, strict=True)) for x in links],
        "inputs": [
            {"name": each, "linkIds": [x[0] for x in links if x[1:] == [INPUTS, at]]}
            for at, each in enumerate(inputs)
        ],
        "outputs": [{"linkIds": [999]}],
    }


def encoder(words, **links):
    return placed("CLIPTextEncode", [words], "CONDITIONING", clip=("model", 1), **links)


def sampler(values=SAMPLING, kind="KSampler", **changes):
    links = {"model": "model", "positive": "yes", "negative": "no", "latent_image": "empty"}
    return placed(kind, values, "LATENT", **links | changes)


def nodes(**changes):
    return {
        "model": placed("CheckpointLoaderSimple", ["practice"], "MODEL CLIP VAE"),
        "yes": encoder("a red kite"),
        "no": encoder("blurry"),
        "empty": placed("EmptyLatentImage", [512, 768, 1], "LATENT"),
        "sampler": sampler(),
    } | changes


def workflow(*subgraphs, **changes):
    saved = wired(nodes(save=placed("SaveImage", images="sampler")) | changes)
    return saved | {"definitions": {"subgraphs": list(subgraphs)}}


def facts_of(saved):
    return read_parameters(json.dumps(saved))


def prompts(facts):
    return facts.prompt, facts.negative_prompt


def test_each_slot_of_a_bypassed_node_passes_through():
    links = {"positive": "yes", "negative": "no"}
    pair = placed("ControlNetApplyAdvanced", [1], "CONDITIONING CONDITIONING", BYPASSED, **links)
    facts = facts_of(workflow(x=pair, sampler=sampler(positive=("x", 0), negative=("x", 1))))
    assert (prompts(facts), facts.warnings, facts.settings) == (KITE, (), {})


def test_a_bypassed_node_hands_on_an_input_of_the_right_type():
    lora = placed("LoraLoader", ["ink", 1, 1], "MODEL", BYPASSED, clip="no", model="model")
    facts = facts_of(workflow(x=lora, sampler=sampler(model="x")))
    assert (facts.model, facts.loras) == ("practice", ())


@pytest.mark.parametrize(
    "source",
    [
        placed("PrimitiveString", ["an owl"], "STRING", MUTED),
        placed("PrimitiveString", ["an owl"], "STRING", BYPASSED),
        placed("StringConcatenate", ["an", "", " "], "STRING", BYPASSED, string_b="owl"),
    ],
)
def test_a_widget_keeps_its_own_value_when_nothing_reaches_it(source):
    owl = placed("PrimitiveString", ["owl"], "STRING")
    saved = workflow(x=source, owl=owl, yes=encoder("a red kite", text="x"))
    assert facts_of(saved).prompt == "a red kite"


def test_a_muted_encoder_leaves_its_prompt_unknown():
    facts = facts_of(workflow(no=encoder("blurry") | {"mode": MUTED}))
    assert prompts(facts) == ("a red kite", None)
    assert "no negative input connected" in facts.warnings[0]


@pytest.mark.parametrize(
    "way",
    [
        placed("PrimitiveNode", ["an owl"], "STRING"),
        placed("Text Box", ["an owl"], "STRING"),
        placed("Reroute", gives="*", source="owl"),
        placed("GetNode", ["bird"], "STRING"),
        placed("PreviewAny", [None, None], "STRING", source="owl"),
        placed("ComfySwitchNode", [False], "*", on_true="model", on_false="owl"),
    ],
)
def test_a_link_replaces_a_widgets_value(way):
    owl = placed("PrimitiveStringMultiline", ["an owl"], "STRING")
    setter = placed("SetNode", ["bird"], "*", source="owl")
    facts = facts_of(workflow(yes=encoder("stale", text="x"), x=way, owl=owl, setter=setter))
    assert (facts.prompt, facts.warnings, facts.settings) == ("an owl", (), {})


@pytest.mark.parametrize(
    "source",
    [
        placed("GetNode", ["never set"], "STRING"),
        placed("Storyteller", ["Describe a kite", 0.7], "STRING"),
        placed("Load Text File", ["prompts.txt"], "STRING"),
    ],
)
def test_a_widgets_old_value_does_not_stand_in_for_a_link_that_cannot_be_read(source):
    facts = facts_of(workflow(yes=encoder("stale", text="x"), x=source))
    assert facts.prompt is None
    assert source["type"] in facts.warnings[0]


def test_links_that_are_made_everywhere_count():
    saved = workflow(sampler=sampler(model=None), seed=placed("PrimitiveInt", [7, "fixed"], "INT"))
    links = [
        {"downstream": "sampler", "downstream_slot": slot, "upstream": name, "upstream_slot": 0}
        for name, slot in (("model", 0), ("seed", 4))
    ]
    facts = facts_of(saved | {"extra": {"ue_links": links}})
    assert (facts.model, facts.seed) == ("practice", 7)


def test_comments_are_dropped_and_choices_are_pointed_out():
    facts = facts_of(workflow(yes=encoder("a /* big */{red|blue} kite // test\nat /* dusk")))
    assert facts.prompt == "a {red|blue} kite \nat /* dusk"
    assert "which of the choices" in facts.warnings[0]


def test_nodes_outside_the_table_are_read_by_their_slots():
    facts = facts_of(
        workflow(
            model=placed("UnetLoaderGGUF", ["video.gguf"], "MODEL"),
            yes=placed("TextEncodeVideo", ["an owl", 4], "CONDITIONING", clip="model"),
            empty=placed("EmptyLTXVLatentVideo", [768, 512, 97, 1], "LATENT"),
            sigmas=placed("LTXVScheduler", [30, 2.05, 0.95, True, 0.1], "SIGMAS"),
            how=placed("KSamplerSelect", ["euler"], "SAMPLER"),
            sampler=sampler([True, 9, "fixed", 3], "SamplerCustom", sigmas="sigmas", sampler="how"),
        )
    )
    assert (facts.model, facts.prompt, facts.size) == ("video.gguf", "an owl", (768, 512))
    assert (facts.steps, facts.seed, facts.cfg, facts.warnings) == (30, 9, 3, ())


def test_a_custom_samplers_values_are_unknown_unless_the_file_names_them():
    values = [0.5, 9, "fixed", 30]
    facts = facts_of(workflow(sampler=sampler(values, "Shark")))
    assert (prompts(facts), facts.seed, facts.steps) == (KITE, None, None)
    assert "does not name the values of the node Shark" in facts.warnings[0]
    stale = {"widgets_values_named": {"eta": 0.5, "seed": 1, "fixed": "fixed", "steps": 30}}
    for named in (
        sampler(values, "Shark", more=stale),
        sampler(values, "Shark", eta=None, seed=None, steps=None),
        sampler([], "Shark", more={"widgets_values": {"seed": 9, "steps": 30}}),
    ):
        facts = facts_of(workflow(sampler=named))
        assert (facts.seed, facts.steps) == (9, 30)


def test_an_early_samplers_values_line_up():
    facts = facts_of(workflow(sampler=sampler([42, True, 20, 7, "euler", "normal", 1])))
    assert (facts.seed, facts.steps, facts.cfg) == (42, 20, 7)


ROWS = [{"on": on, "lora": name, "strength": 0.5} for on, name in ((False, "x"), (True, "ink.pt"))]


@pytest.mark.parametrize(
    ("values", "loras"),
    [
        (["Off", "moss.pt", 1, 1, "On", "ink.pt", 0.5, 0.5], (LoraUse("ink.pt", 0.5),)),
        (["ink.pt", 0.5, "None", 1], (LoraUse("ink.pt", 0.5),)),
        ([{}, {"type": "header"}, *ROWS, ""], (LoraUse("ink.pt", 0.5),)),
        (["simple", 1, "ink.pt", 0.5, 1, 1], ()),
    ],
)
def test_rows_of_loras_are_read_where_their_shape_is_plain(values, loras):
    stack = placed("LoRA Stack", values, "MODEL", model="model")
    facts = facts_of(workflow(x=stack, sampler=sampler(model="x")))
    assert facts.loras == loras
    assert [warning[:21] for warning in facts.warnings] == (
        [] if loras else ["A LoRA may be missing"]
    )


DRAW = subgraph(
    "draw",
    ["model", "words", "seed"],
    nodes(
        model=placed("Reroute", source=(INPUTS, 0)),
        yes=encoder("inside", text=(INPUTS, 1)),
        sampler=sampler(seed=(INPUTS, 2)),
    ),
    "sampler",
)


def proxies(*places):
    return {"properties": {"proxyWidgets": [list(place) for place in places]}}


@pytest.mark.parametrize(
    ("instance", "expected"),
    [
        (placed("draw", model="model"), ("inside", 42)),
        (placed("draw", ["outside", 7], model="model"), ("outside", 7)),
        (placed("draw", ["outside", 7], model="model", words="owl"), ("an owl", 7)),
        (
            placed(
                "draw",
                [7, None, "outside"],
                more=proxies(("-1", "seed"), ("sampler", "steps"), ("-1", "words")),
                model="model",
            ),
            ("outside", 7),
        ),
    ],
)
def test_a_subgraph_takes_a_link_then_its_nodes_value_then_its_own(instance, expected):
    owl = placed("PrimitiveString", ["an owl"], "STRING")
    facts = facts_of(workflow(DRAW, sampler=instance, owl=owl))
    assert (facts.prompt, facts.seed) == expected
    assert (facts.model, facts.steps, facts.size, facts.warnings) == (
        "practice",
        20,
        (512, 768),
        (),
    )


def nested():
    inner = placed("draw", ["middle", 7], model=(INPUTS, 1), words=(INPUTS, 0))
    outer = subgraph("outer", ["text", "model"], {"inner": inner}, "inner")
    unused = placed("outer", ["unused"], model="model")
    return workflow(DRAW, outer, unused=unused, sampler=placed("outer", ["top"], model="model"))


def test_each_use_of_a_nested_subgraph_has_its_own_values():
    facts = facts_of(nested())
    assert (facts.prompt, facts.seed, facts.model, facts.warnings) == ("top", 7, "practice", ())


def test_a_bypassed_subgraph_does_not_run():
    later = placed("draw", ["later", 7], "LATENT", BYPASSED, latent_image="sampler")
    facts = facts_of(workflow(DRAW, later=later, save=placed("SaveImage", images="later")))
    assert (facts.seed, facts.settings, facts.warnings) == (42, {}, ())


def grouped(values, version="1.17.0"):
    members = wired({0: encoder("as grouped"), 1: sampler()})["nodes"]
    group = {"nodes": members, "links": [[0, 0, 1, 1], [None, 0, 1, 0]], "external": []}
    links = {"clip": ("model", 1), "model": "model", "negative": "no", "latent_image": "empty"}
    saved = workflow(sampler=placed("workflow>Draw", values, "LATENT", **links))
    return saved | {"extra": {"groupNodes": {"Draw": group}, "frontendVersion": version}}


def test_a_group_node_gives_its_values_to_its_members():
    facts = facts_of(grouped(["an owl", 7, *SAMPLING[1:]]))
    assert (prompts(facts), facts.seed, facts.steps) == (("an owl", "blurry"), 7, 20)
    assert (facts.model, facts.size, facts.warnings) == ("practice", (512, 768), ())


@pytest.mark.parametrize(
    "saved", [grouped(["an owl", 7, 20]), grouped(["an owl", 7, *SAMPLING[1:]], "1.37.11")]
)
def test_a_group_nodes_doubtful_values_are_unknown(saved):
    facts = facts_of(saved)
    assert (prompts(facts), facts.seed) == ((None, "blurry"), None)
    assert "no value that is certain" in facts.warnings[0]


def holding(name, inner, count):
    return subgraph(name, [], {at: placed(inner) for at in range(count)}, 0)


@pytest.mark.parametrize(
    ("endless", "cause"),
    [
        (workflow(holding("a", "a", 1), x=placed("a")), "nests subgraphs"),
        (workflow(*(holding(f"{n}", f"{n + 1}", 9) for n in range(15)), x=placed("0")), "tangled"),
        (workflow(yes=placed("Reroute", source="yes")), "tangled"),
        (workflow(**{f"{n}": placed("Note") for n in range(5000)}), "over 5,000 nodes"),
    ],
)
def test_an_endless_workflow_is_given_up(read, endless, cause):
    assert cause in read(png(workflow=endless)).warnings[0]


def places_in(value):
    for key, member in list(value.items() if isinstance(value, dict) else enumerate(value)):
        yield value, key
        yield from places_in(member) if isinstance(member, dict | list) else ()


ODD = [None, True, -10, 1, 4, 1.5, 10**400, "\ud800", "²", "draw", "sampler", [], [[]], {}, [{}]]


@pytest.mark.parametrize("saved", [nested(), grouped(["an owl", *SAMPLING])])
@given(data=st.data())
def test_any_value_in_any_place_gives_storable_facts_or_none(saved, data):
    saved = json.loads(json.dumps(saved))
    for _ in range(3):
        places = list(places_in(saved))
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        holder[key] = json.loads(json.dumps(data.draw(st.sampled_from(ODD))))
    facts = facts_of(saved)
    assert (
        facts is None
        or msgspec.json.decode(msgspec.json.encode(facts), type=GenerationMetadata) == facts
    )


def test_a_workflow_past_the_limit_is_refused_with_the_cause(tmp_path):
    nodes = {str(key): {"class_type": "Note", "inputs": {}} for key in range(5001)}
    (path := tmp_path / "workflow.json").write_text(json.dumps(nodes))
    with pytest.raises(LongbrushError, match="over 5,000 nodes"):
        read_file(path)
