import pytest
from hypothesis import given
from hypothesis import strategies as st

from longbrush_agent.contract.prompt.chunks import cut_into_chunks
from longbrush_agent.contract.prompt.parse import parse_prompt
from longbrush_agent.contract.prompt.tags import LoraTag
from tests.support.shared import shared, shared_json


def rounded(runs):
    return [(text, round(weight, 9)) for text, weight in runs]


def per_call(text, steps, **options):
    return [parse_prompt(text, steps, **options).parts[0].at_call(n).text for n in range(steps)]


def test_emphasis_agrees_with_a1111():
    for case in shared_json("prompts.json")["attention"]:
        prompt = parse_prompt(case["prompt"])
        if case["runs"] is None:  # A1111 raises
            assert "not a number" in prompt.messages("warning")[0]
        else:
            assert rounded(prompt.runs) == rounded(case["runs"]), case["prompt"]


def test_schedules_agree_with_a1111():
    for case in shared_json("prompts.json")["scheduling"]:
        steps = case.get("hires_steps", case["steps"])
        # As a negative, which has no AND stage to take a closing :0.5 for its weight.
        first = {"negative": True, "first_steps": case["steps"] * ("hires_steps" in case)}
        stretches = parse_prompt(case["prompt"], steps, **first).parts[0].stretches
        assert [[s.last_step, s.text] for s in stretches] == case["schedule"], case["prompt"]
        assert per_call(case["prompt"], steps, **first) == case["per_step"]


def test_and_and_comments_agree_with_a1111():
    cases = shared_json("prompts.json")
    for case in cases["and"]:
        assert [[part.text, part.weight] for part in parse_prompt(case["prompt"]).parts] == case[
            "parts"
        ]
    for case in cases["comments"]:
        assert parse_prompt(case["prompt"]).text == case["result"]


def test_chunks_agree_with_a1111():
    from transformers import CLIPTokenizer

    tokenizer = CLIPTokenizer.from_pretrained(shared("configs/sd15/tokenizer"))
    for case in shared_json("prompts.json")["chunking"]:
        runs = parse_prompt(case["prompt"]).runs
        chunks = cut_into_chunks(
            runs, lambda text: tokenizer.encode(text, add_special_tokens=False), {}
        )
        expected = [rounded(zip(c["ids"], c["weights"], strict=True)) for c in case["chunks"]]
        assert [rounded(slot[:2] for slot in chunk) for chunk in chunks] == expected, case["name"]


def test_everything_at_once():
    prompt = parse_prompt(
        r"a ((tall:2) [oak]) \(1\) BREAK [sun:moon:2] <lora:ink:0.5> AND owl:0.5 # hm", 4
    )
    first, second = prompt.parts
    assert rounded(first.at_call(3).runs) == [
        ("a ", 1), ("tall", 2.2), (" ", 1.1), ("oak (1)", 1), ("BREAK", -1), ("moon", 1)
    ]  # fmt: skip
    assert (first.at_call(2).runs[-1][0], second.text, second.weight) == ("sun", " owl", 0.5)
    assert (prompt.loras, prompt.messages("warning")) == ((LoraTag("ink", 0.5, 0.5),), [])


@pytest.mark.parametrize(
    ("typed", "tag"),
    [
        ("<lora:ink>", ("ink", 1, 1)),
        ("<lyco:ink v1.5:-0.4>", ("ink v1.5", -0.4, -0.4)),
        ("<lora:ink:0.2:0.7:4>", ("ink", 0.7, 0.2, 4)),
        ("<LoRA:ink:unet=0.7>", ("ink", 0.7, 1)),
        ("lora:ink_v2-a:0.35", ("ink_v2-a", 0.35, 0.35)),
        ("lora:my ink:.35", ("my ink", 0.35, 0.35)),
        ("lora:ink", ("ink", 1, 1)),
        ("<lora:ink:0.35", ("ink", 0.35, 0.35)),
        ("&lt;lora:ink:0.35&gt;", ("ink", 0.35, 0.35)),
    ],
)
def test_lora_tags(typed, tag):
    prompt = parse_prompt(f"flora: rich, {typed}, fox")
    assert (prompt.loras, prompt.text) == ((LoraTag(*tag),), "flora: rich, , fox")


@pytest.mark.parametrize(
    ("typed", "kind", "marked", "told"),
    [
        ("<lora:a> an (open one", "warning", "(", "never closed"),
        ("shut) here", "warning", ")", "closes no bracket"),
        ("# c\na [fog:1.3]", "warning", "[fog:1.3]", "never starts"),
        ("a poster, 16:9", "warning", ":9", "whole prompt's weight"),
        ("(aspect 16:9)", "warning", "9", "read as a weight"),
        ("wall in #ff0000 paint", "warning", "#ff0000", "comment"),
        ("a | b [c:d:2]", "warning", "|", "plain text"),
        ("(a BREAK b)", "warning", " BREAK ", "inside brackets"),
        ("<hypernet:old:1>", "warning", "<hypernet:old:1>", "leaves it out"),
        ("<lora:ink:strong>", "error", "<lora:ink:strong>", "has strong"),
        ("<lora:ink:1:lbw=1,0>", "error", "<lora:ink:1:lbw=1,0>", "lbw"),
        ("lora:ink:0,8", "error", "lora:ink:0,8", "has 0,8"),
        ("(" * 5000, "error", "(", "nested"),
    ],
)
def test_a_mistake_is_marked_where_it_was_typed(typed, kind, marked, told):
    (span,) = [span for span in parse_prompt(typed).spans if span.message]
    assert (span.kind, typed[span.start : span.end]) == (kind, marked)
    assert told in span.message


@pytest.mark.parametrize(
    ("typed", "tags", "left"),
    [
        ("lora:ink:0.8lora:b:0.5", [("ink", 0.8), ("b", 0.5)], ""),
        ("lora:ink:0.35masterpiece", [("ink", 0.35)], "masterpiece"),
        ("lora:ink:1,1girl", [("ink", 1)], ",1girl"),
        ("lora:ink (best quality:1.2)", [("ink", 1)], " (best quality:1.2)"),
        ("lora:80s_film:0.5.", [("80s_film", 0.5)], "."),
        ("(Lora:1.2) and Flora:2", [], "(Lora:1.2) and Flora:2"),
    ],
)
def test_bare_tags_among_other_words(typed, tags, left):
    prompt = parse_prompt(typed)
    assert ([tag[:2] for tag in prompt.loras], prompt.text) == (tags, left)


def test_tags_and_and_are_text_in_the_negative_but_schedules_work():
    prompt = parse_prompt("<lora:ink:1> AND [a|b]", 2, negative=True)
    assert (prompt.loras, prompt.parts[0].stretches[1].text) == ((), "<lora:ink:1> AND b")
    assert "negative" in prompt.messages("warning")[0]


def test_an_escaped_hash_is_kept():
    assert parse_prompt(r"in \#ff0000 paint").runs == (("in #ff0000 paint", 1.0),)


def test_an_embedding_takes_its_slots_and_is_never_split():
    def tokenize(text):
        return [len(word) for word in text.split()]

    chunks = cut_into_chunks([("aa aa embedding:Soft softer", 1.2)], tokenize, {"soft": 3}, room=4)
    assert [[(s.token, s.embedding) for s in chunk] for chunk in chunks] == [
        [(2, None), (2, None)],
        [(0, "soft"), (1, "soft"), (2, "soft"), (6, None)],
    ]
    assert {slot.weight for chunk in chunks for slot in chunk} == {1.2}


pieces = [*"()[]:|\\#<>\n .,", "1", "0.5", "a", " AND ", " BREAK ", "lora:", "🌸"]


@given(st.lists(st.sampled_from(pieces), max_size=30).map("".join), st.booleans())
def test_any_text_parses_with_spans_inside_it(typed, negative):
    prompt = parse_prompt(typed, 6, negative=negative)
    assert all(0 <= span.start < span.end <= len(typed) for span in prompt.spans)
    assert all(part.at_call(call).runs for part in prompt.parts for call in range(8))
