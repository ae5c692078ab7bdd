"""A1111's parameter text, as tools write it and as it arrives on the clipboard."""

import html
import json
import textwrap

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from longbrush.core.library.metadata.generation import A1111, GenerationMetadata, LoraUse
from longbrush.core.library.metadata.infotext import read_infotext, write_infotext
from longbrush.core.library.metadata.read import read_file, read_parameters
from longbrush_agent.contract.errors import LongbrushError
from tests.support.metadata import INFOTEXT, SETTINGS

RICH = (
    "a (red:1.2) café <lora:ink:0.6>\nNegative prompt: blurry, grey\n"
    f'{SETTINGS}, Lora hashes: "ink: 0123456789ab", Clip skip: 2, Version: v1.10.1'
)
BODY, _, LAST = RICH.rpartition("\n")
PASTES = {
    "CRLF": RICH.replace("\n", "\r\n"),
    "CR": RICH.replace("\n", "\r"),
    "blank lines": "\n\n" + RICH.replace("\n", "\n\n") + "\n \n",
    "indented": textwrap.indent(RICH, "    "),
    "one line": RICH.replace("\n", " "),
    "no-break spaces": "\ufeff" + RICH.replace(": ", ":\xa0"),
    "from a terminal": f"{BODY}\n\x1b[32m{LAST}\x1b[0m\0",
    "fenced": f"```text\n{RICH}\n```",
    "quoted mail": textwrap.indent(RICH, "> "),
    "web page": "<p>" + html.escape(RICH).replace("\n", "<br>") + "</p>",
    "PNG Info's heading": f"parameters\n\n{RICH}",
    "bold": "**Prompt:** " + RICH.replace("Negative prompt:", "**Negative prompt:**"),
    "spreadsheet cell": '"' + RICH.replace('"', '""') + '"',
    "curly quotes": RICH.replace('"ink: 0123456789ab"', "“ink: 0123456789ab”"),
    "one setting a line": f"{BODY}\n" + LAST.replace(", ", "\n"),
    "letter case": RICH.replace("CFG scale", "CFG Scale").replace("e prompt", "e Prompt"),
    "another order": f"{BODY}\n" + ", ".join(reversed(LAST.split(", "))),
} | {f"wrapped at {n}": f"{BODY}\n{textwrap.fill(LAST, n)}" for n in range(20, 100, 7)}


def test_every_part_is_read():
    assert read_parameters(RICH) == GenerationMetadata(
        "a (red:1.2) café <lora:ink:0.6>",
        "blurry, grey",
        42,
        20,
        7.0,
        "Euler a",
        "practice",
        size=(512, 768),
        loras=(LoraUse("ink", 0.6, "0123456789ab"),),
        clip_skip=2,
        tool=A1111,
        settings={"Version": "v1.10.1"},
    )


@pytest.mark.parametrize("way", PASTES)
def test_a_paste_gives_the_same_however_it_travelled(way):
    assert read_parameters(PASTES[way]) == read_parameters(RICH)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_text_file_in_any_editors_encoding(saved, encoding):
    path = saved(PASTES["CRLF"].encode(encoding), "recipe.TXT")
    facts = read_file(path)
    assert replace(facts, warnings=()) == read_parameters(RICH)
    doubts = ["recipe.TXT is not all Unicode" in each for each in facts.warnings]
    assert doubts == ([True] if encoding == "cp1252" else [])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a cat", "not parameter text"),
        (b"\r\n", "is empty"),
        (b'{"steps": 20,\n}', "JSON is broken on line 2"),
        (b"x" * (3 << 20), "over 2 MB"),
    ],
    ids=len,
)
def test_another_text_file_is_refused(saved, data, cause):
    with pytest.raises(LongbrushError, match=cause):
        read_file(saved(data, "notes.txt"))


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        "a cat",
        "model: tall, size: large, style: gothic",
        "stone steps: 20 of them",
        "(steps:1.2), (seed:0.8), garden",
        '{"scene": "a harbour", "style": "ink"}',
        "{red|blue} kite",
    ],
)
def test_an_ordinary_prompt_is_not_parameter_text(prompt):
    assert read_parameters(prompt) is None


def test_settings_within_a_prompt_and_lines_after_the_settings():
    facts = read_infotext(f"Steps: 1, Seed: 2\n{INFOTEXT}\nTemplate: a {{red|blue}} kite")
    assert (facts.prompt, facts.steps) == ("Steps: 1, Seed: 2\na red kite", 20)
    assert facts.settings == {"Template": "a {red|blue} kite"}


def test_commas_within_quotes_and_brackets_part_nothing():
    listed = [{"type": "lora", "weight": 0.5, "modelVersionId": 7, "modelName": "Ink, Steps: 9]"}]
    more = f'Hires prompt: "a, \\"b\\"\\nSeed: 1", Civitai resources: {json.dumps(listed)}, Eta: 2'
    facts = read_infotext(f"{INFOTEXT}, {more}")
    assert (facts.seed, facts.steps, facts.tool) == (42, 20, "Civitai")
    assert facts.settings == {"Hires prompt": 'a, "b"\nSeed: 1', "Eta": "2"}
    assert facts.loras == (LoraUse("Ink, Steps: 9]", 0.5, civitai_version=7),)


@pytest.mark.parametrize(
    ("typed", "seed"), [("0", 0), ("-1", None), (2**53 + 1, 2**53 + 1), (2**64 - 1, 2**64 - 1)]
)
def test_seeds_keep_every_digit(typed, seed):
    facts = read_infotext(f"Steps: 1, Seed: {typed}")
    assert (facts.seed, facts.warnings) == (seed, ())


def test_a_value_that_makes_no_sense_is_named_and_not_guessed():
    facts = read_infotext("Steps: 20, CFG scale: nan, Seed: 6.95E+18, Size: big")
    assert (facts.cfg, facts.seed, facts.size, len(facts.warnings)) == (None, None, None, 3)
    assert "seed, 6.95E+18," in facts.warnings[1]


def test_a_decimal_comma():
    assert read_infotext("Steps: 20, CFG scale: 7,5, Seed: 1").cfg == 7.5


def test_loras_as_older_extensions_and_fooocus_list_them():
    extension = "AddNet Model 1: ink(0123456789ab), AddNet Weight A 1: 0.7, AddNet Weight B 1: 0.2"
    fooocus = 'Lora hashes: "moss: abcdef0123", Lora weights: "moss: 0.4"'
    assert read_infotext(f"{INFOTEXT}, {extension}, {fooocus}").loras == (
        LoraUse("moss", 0.4, "abcdef0123"),
        LoraUse("ink", 0.7, "0123456789ab", 0.2),
    )


ANY_TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=40)
PROMPTS = ANY_TEXT.map(str.strip)
NAMES = PROMPTS.filter(lambda name: name not in ("", "None"))


@given(
    st.builds(
        GenerationMetadata,
        prompt=PROMPTS,
        negative_prompt=PROMPTS,
        seed=st.integers(0, 2**64 - 1),
        steps=st.integers(1, 1000),
        cfg=st.integers(0, 3000).map(lambda hundredths: hundredths / 100),
        sampler=NAMES,
        model=NAMES,
        size=st.tuples(st.integers(1, 9999), st.integers(1, 9999)),
        settings=st.dictionaries(st.sampled_from(["Hires prompt", "X/Y", "A-1 b"]), NAMES),
        tool=st.just("ComfyUI"),
    )
)
def test_what_is_written_is_read_back(facts):
    expected = msgspec.structs.replace(facts, settings=facts.settings | {"App": "ComfyUI"})
    assert read_infotext(write_infotext(facts)) == expected


PIECES = [
    *("Steps: ", "Seed: ", "Size: ", "Model: ", "Negative prompt:", "Lora hashes: ", "Hashes: "),
    *("Civitai resources: ", "AddNet Model 1: ", "<lora:", "```", "&#0;", "&#xd800;", "\\ud800"),
    *'"\\[]{}():,>\n\r\0\ud800 1²٣x',
    ", ",
    "9" * 5000,
]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["", f"{SETTINGS}, "]))
def test_any_paste_gives_storable_facts_or_none(text, start):
    facts = read_parameters(start + text)
    assert (
        facts is None
        or msgspec.json.decode(msgspec.json.encode(facts), type=GenerationMetadata) == facts
    )
