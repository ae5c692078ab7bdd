import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from longbrush.core.home import PRACTICE_FOLDER
from longbrush.core.jobs.queueing import store_job
from longbrush.core.library.models.known import CheckpointOverrides
from longbrush.core.library.prompts.history import PromptHistory
from longbrush.core.library.prompts.styles import Style, Styles
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.prompting import edits
from longbrush.core.recipes.prompting.completion import PromptCompleter
from longbrush.core.recipes.prompting.review import PromptQuery, PromptReviewer
from longbrush.core.recipes.prompting.tokens import token_counter_for
from longbrush.core.recipes.request import Request
from longbrush_agent.contract.plan import Manifest, ModelFile
from tests.support.makings import add_embedding, add_lora, add_wildcards
from tests.support.shared import shared


@pytest.fixture
def library(desk, tmp_path):
    library = desk.studio.library
    add_lora(library, tmp_path, "ink", triggers=("sumi (style)", "wet brush"), weight=0.7)
    add_lora(library, tmp_path, "big_oil", for_sdxl=True)
    add_embedding(library, tmp_path, "softlight", 3)
    add_embedding(library, tmp_path, "wide", 1, width=1024)
    add_wildcards(library, tmp_path, {"hue.txt": "red", "bad.txt": "(open", "me.txt": "__me__"})
    add_wildcards(library, tmp_path, {"odd.txt": "2$$a"})
    return library


def review(library, text, negative="", styles=(), model=None):
    question = PromptQuery(text, negative, styles, model or library.models.practice())
    return PromptReviewer(library).review(question)


def single_file(library, config=None, family="sd15"):
    files, choices = (
        Manifest((ModelFile("main.ckpt", 1, "0" * 64),)),
        CheckpointOverrides(config=config),
    )
    model = msgspec.structs.replace(library.models.practice(), families=(family,))
    return msgspec.structs.replace(
        model, files=files, choices=choices, seen_variant=next(iter(model.family.variants))
    )


@pytest.mark.parametrize(
    ("text", "marked", "reason"),
    [
        ("🌸 桜 (red kite", "(", "never closed"),
        ("a [fog:1.3] b", "[fog:1.3]", "never starts"),
        ("a <lora:inc:1>", "<lora:inc:1>", "Did you mean ink?"),
        ("<lora:big_oil:1>", "<lora:big_oil:1>", "is a LoRA for SDXL"),
        ("{a|b|{c|<lora:gone:1>}}", "<lora:gone:1>", "not in the library"),
        ("{(a|b}", "(", "never closed"),
        ("a {b|c", "{", "never closed"),
        ("a __bad__ b", "__bad__", "never closed"),
        ("a __hues__", "__hues__", "none of your wildcard folders"),
        ("a __me__", "__me__", "refers to itself"),
        ("a ${who}", "${who}", "not set"),
        ("a __{hue|hues}__", "__{hue|hues}__", "__hues__ is in none"),
        ("${k=s}__hue${k}__", "__hue${k}__", "__hues__ is in none"),
        ("a __hue(dark)__", "__hue", "not part of a wildcard"),
        ("a __odd__", "__odd__", 'in the line "2$$a": This $$ is read as text'),
        ("a wide road", "wide", "does not fit"),
    ],
)
def test_a_mistake_is_marked_where_it_was_typed(library, text, marked, reason):
    found = [span for span in review(library, text).prompt.spans if span.message]
    assert [text[span.start : span.end] for span in found] == [marked]
    assert reason in found[0].message


def test_a_sound_prompt_has_marks_and_weights_and_no_mistakes(library):
    text = "{(a:1.3)|b} __hue__ softlight <lora:ink:{0.2|1}> # wide"
    reviewed = review(library, text)
    assert reviewed.messages() == []
    assert reviewed.prompt.weights == ((2, 3, 1.3),)
    marks = {(text[span.start : span.end], span.kind) for span in reviewed.prompt.spans}
    assert {("__hue__", "choice"), ("softlight", "lora"), ("1.3", "number")} <= marks
    assert [seed for seed, _, _ in reviewed.expansions] == [0, 1, 2, 3]


def test_what_has_no_place_in_the_text_is_still_said(library):
    assert "no style called 'gone'" in review(library, "a", styles=("gone",)).problem
    assert "20,001 characters" in review(library, "a" * 20_001).problem
    klein = single_file(library, family="flux2_klein")
    assert "takes no weights" in review(library, "(a)", model=klein).messages()[0]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*"(){}[]|:,\\#1 🌸İ\n", "BREAK", "__bad__", "softlight", "${a}"])))
def test_every_place_lies_in_the_text(library, pieces):
    text = "".join(pieces)
    reading = review(library, text).prompt
    assert all(0 <= each[0] < each[1] <= len(text) for each in reading.spans + reading.weights)
    assert all(0 <= at < len(text) for at in reading.tokens.borders)
    assert sum(reading.tokens.chunks) == reading.tokens.total


def test_tokens_are_counted_after_wraps_and_parameters(library, tmp_path):
    add_wildcards(library, tmp_path, {"toy.yaml": "toy: ['3::red ${beast}']"})
    made = review(library, "%{blue ..., red$$__~toy(beast=blue)__}")
    assert made.messages() == []
    assert made.prompt.tokens == review(library, "blue red blue, red").prompt.tokens


def test_tokens_and_chunk_borders(library):
    text = "red " * 60 + ", " + "(blue:1.2) " * 20 + "BREAK 🌸 softlight"
    tokens = review(library, text).prompt.tokens
    assert (tokens.chunks, tokens.label) == ((61, 20, 7), "88/225")
    assert tokens.borders == (text.index("blue"), text.index("🌸"))
    Styles(library.database).save(Style("long", "red " * 74 + "{prompt}"))
    assert review(library, "red blue", styles=("long",)).prompt.tokens.borders == (4,)


def test_the_count_is_a_labelled_estimate_until_the_vocabulary_is_at_hand(library):
    model = single_file(library)
    assert review(library, "red, blue", model=model).prompt.tokens.label == "about 3/75"
    model = single_file(library, str(PRACTICE_FOLDER))
    assert review(library, "red, blue", model=model).prompt.tokens.label == "3/75"


@pytest.mark.parametrize("config", ["practice", "configs/sd15"])
def test_tokens_are_the_engines(library, config):
    from transformers import CLIPTokenizer

    folder = PRACTICE_FOLDER if config == "practice" else shared(config)
    theirs = CLIPTokenizer.from_pretrained(folder / "tokenizer")
    ours = token_counter_for(single_file(library, str(folder)), library.hub_cache)
    text = "Wow!  it's 1920s café,, 桜 🌸 <|endoftext|> red_square\n:3 e\u0301"
    expected = theirs(text, add_special_tokens=False, split_special_tokens=True).input_ids
    assert [token for token, _ in ours.encode(text)] == expected


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("a «red kite, »b", 0.1, "a («red kite»:1.1), b"),
        ("🌸 re«»d kite", -0.1, "🌸 («red»:0.9) kite"),
        ("a («red kite»:1.1)", -0.1, "a «red kite»"),
        ("(a (re«»d) b:1.4)", 0.1, "(a («red»:1.2) b:1.4)"),
        ("(a «red» b:1.4)", 0.1, "(a («red»:1.1) b:1.4)"),
        ("x <lora:i«»nk:0.7>", 0.1, "x «<lora:ink:0.8>»"),
        ("{a|«»b} c", 0.1, "(«{a|b}»:1.1) c"),
        ("«a BREAK b»", 0.1, "«a BREAK b»"),
        ("«»", 0.1, "«»"),
    ],
)
def test_weighing_by_keyboard(before, change, after):
    plain = before.replace("«", "").replace("»", "")
    now = edits.TextSelection(plain, before.index("«"), before.index("»") - 1)
    text, start, end = edits.adjust_weight(now, change)
    assert f"{text[:start]}«{text[start:end]}»{text[end:]}" == after


def test_tags_are_added_once_reweighed_and_removed():
    words = edits.escape_trigger("<lora:ink:0.7> sumi (style), (wet:1.2), fox")
    text = edits.appended("a fox", words)
    assert text == r"a fox <lora:ink:0.7> sumi \(style\), (wet:1.2)"
    assert edits.appended(text, words) == text
    assert edits.appended("a # b", "c") == "a # b\nc"
    assert edits.appended("a", "softlight") == "a, softlight"
    two = "<lora:a:0.2:1>, x, <lora:b>"
    assert edits.with_lora_weight(two, 0.5) == "<lora:a:0.2:0.5>, x, <lora:b:0.5>"
    assert [edits.without_lora(two, n) for n in (0, 1)] == ["x, <lora:b>", "<lora:a:0.2:1>, x"]


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("a <|", "a <lora:ink:0.7>"),
        ("a <lo|", "a <lora:ink:0.7>"),
        ("<lora:OIL|", "<lora:big_oil:1>"),
        ("<lora:i|xx:0.3> b", "<lora:ink:0.3> b"),
        ("🌸 __h|", "🌸 __hue__"),
        ("__@h|", "__@hue__"),
        ("__h|(a=b)__", "__hue(a=b)__"),
        ("${tone=!red} ${t|", "${tone=!red} ${tone}"),
        ("__hue(a=b)__|", None),
        ("a, su|", r"a, sumi \(style\)"),
        ("<lora:ink:1> a we|", "<lora:ink:1> a wet brush"),
        ("a we|", "a well lit"),
        ("(soft|:1.2)", "(softlight:1.2)"),
        ("golden h|", "golden hour"),
        ("桜|", "桜の花びら"),
        *((text, None) for text in ("__hue__|", "# so|", "s|", "so|x", "golden hour|", "wi|")),
    ],
)
def test_completion(library, typed, completed):
    phrases = ["golden hour", "well lit", "桜の花びら"]
    completer = PromptCompleter(library.models.practice(), library.models.all(), ["hue"], phrases)
    text = typed.replace("|", "")
    offers = completer.complete(text, typed.index("|"), is_negative=False).listed
    first = next((text[: o.start] + o.entry.words + text[o.end :] for o in offers), None)
    assert first == completed


def test_history_keeps_prompts_as_typed_and_counts_their_phrases(desk, library):
    for text in (
        "{a|b} Straße, golden hour",
        "100% owl, (golden hour:1.2)",
        "100% owl, (golden hour:1.2)",
    ):
        store_job(library, draft_job(library, Request(text, "dull sky")), "local")
    history = PromptHistory(library.database)
    assert [(each.prompt[:5], each.uses) for each in history.search()] == [
        ("100% ", 2),
        ("{a|b}", 1),
    ]
    assert set(history.phrases()[:2]) == {"golden hour", "dull sky"}
    assert [len(history.search(q)) for q in ("hour STRASSE", "%", "_", '"', "sky")] == [
        1,
        1,
        0,
        0,
        2,
    ]
    (owl,) = desk.ok("history", "owl")["prompts"]
    assert len(desk.ok("history", "--forget", owl["id"])["prompts"]) == 1
    assert "100% owl" not in history.phrases()
