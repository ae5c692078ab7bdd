"""Each parser reads back what was written for it, and keeps its rules on any input."""

import csv
import io
import json
import math
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longbrush.core.bulk.jobfile import read_rows
from longbrush.core.hosts.sshline import parse_ssh_line
from longbrush.core.library.metadata.generation import GenerationMetadata
from longbrush.core.library.metadata.infotext import read_infotext, write_infotext
from longbrush_agent.contract import framing
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.probe.header import read_header
from longbrush_agent.contract.prompt.expand import Expansion, every_combination
from longbrush_agent.contract.prompt.parse import parse_prompt
from tests.support import parsers

WORDS = st.text("abcé猫", min_size=1, max_size=4)
AWKWARD = st.text("ab é猫🌸,;:\"'\\{}[]\n", min_size=1, max_size=12).map(str.strip).filter(bool)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=25).map("".join)


@st.composite
def damaged(draw, wholes):
    data = bytearray(draw(wholes))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data) - 1))
        data[at] = draw(st.sampled_from(b'-09"[{\\\0\x7f\xdd\xff'))
    return bytes(data)


BUILT = ("__${x}__", "__{a|b}__", "__@a(x=b)__", "${x?=", "%{", "...$$", "a", "~")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parsed")


@given(made_of(*"()[]:|\\#<>\n a1", "0.5", " AND ", " BREAK ", "lora:", ":1.5)", "[a|b]"))
def test_each_character_of_a_run_was_typed_where_it_says(typed):
    parsers.check_prompt(typed)


@given(WORDS, st.lists(st.sampled_from([0.5, 0.8, 1.25, 2]), max_size=8))
def test_nested_weights_multiply(word, weights):
    typed = "(" * len(weights) + word + "".join(f":{weight})" for weight in weights)
    assert parse_prompt(typed).runs == ((word, pytest.approx(math.prod(weights))),)


@given(made_of(*"{}|[]#\\\n\fx", "__a__", "__b__", "2$$", "0::", "${x=", "${x=!", "${x}", *BUILT))
def test_the_gathered_wildcards_give_the_same_words(text):
    parsers.check_wildcards(text)


@given(st.lists(st.lists(WORDS, min_size=2, max_size=3), min_size=1, max_size=3))
def test_choices_and_wildcards_fall_in_every_way_once(groups):
    expected = [""]
    for group in groups:
        expected = [f"{start}{word} " for start in expected for word in group]
    lines = {f"w{number}": group for number, group in enumerate(groups)}
    choices = "".join(f"{{{'|'.join(group)}}} " for group in groups)
    for typed in (choices, "".join(f"__{name}__ " for name in lines)):
        assert [
            Expansion(lines, pick).expand(typed).chars for pick in every_combination()
        ] == expected


@given(AWKWARD, AWKWARD, AWKWARD, st.integers(1, 1000), st.integers(0, 2**64 - 1))
def test_parameter_text_is_read_back(prompt, negative, note, steps, seed):
    stated = {"prompt": prompt, "negative_prompt": negative, "steps": steps, "seed": seed}
    facts = GenerationMetadata(**stated, tool="ComfyUI", settings={"Note": note, "App": "ComfyUI"})
    assert read_infotext(write_infotext(facts)) == facts


SHAPES = st.dictionaries(AWKWARD, st.lists(st.integers(0, 3), max_size=3).map(tuple), max_size=4)
METADATA = st.dictionaries(AWKWARD, AWKWARD, max_size=2)


def safetensors_of(shapes, metadata):
    header, end = {"__metadata__": metadata}, 0
    for name, shape in shapes.items():
        offsets = [end, end := end + math.prod(shape)]
        header[name] = {"dtype": "U8", "shape": shape, "data_offsets": offsets}
    return parsers.safetensors_bytes(header, bytes(end))


@given(SHAPES, METADATA, st.integers(0, 9999))
def test_a_header_is_read_back_and_a_file_cut_anywhere_is_refused(folder, shapes, metadata, cut):
    (path := folder / "a.safetensors").write_bytes(data := safetensors_of(shapes, metadata))
    assert read_header(path)[:3] == ("safetensors", shapes, metadata)
    path.write_bytes(data[: cut % len(data)])
    with pytest.raises(LongbrushError, match=r"cut short|is empty"):
        read_header(path)


@given(damaged(st.builds(safetensors_of, SHAPES, METADATA) | st.just(parsers.gguf_bytes({}))))
def test_a_damaged_header_is_sound_or_refused(folder, data):
    parsers.check_header(data, folder / "a.safetensors")


@given(WORDS, st.integers(1, 65535), st.text("ab /.;$é", min_size=1), st.randoms())
def test_an_ssh_line_means_the_same_in_any_order(user, port, key, dice):
    parts = [f"{user}@pod.example", f"-p {port}", f"-i {shlex.quote(key)}", "-L 1:a:2"]
    dice.shuffle(parts)
    line = parse_ssh_line(" ".join(["ssh", *parts]))
    assert (line.host, line.identity_files) == ("pod.example", [key])
    assert line.options == {"user": user, "port": str(port)}


@given(made_of("ssh ", "-p", "-o", "Port=", "ssh://", *" -@:[]'\"`;$a1"))
def test_no_ssh_line_gives_an_odd_host_or_port(text):
    parsers.check_ssh_line(text)


@given(
    st.lists(st.fixed_dictionaries({"prompt": AWKWARD, "negative": AWKWARD}), max_size=4),
    st.sampled_from([",", ";", "\t", "lines", "list"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_jobs_are_read_back_from_each_layout(folder, jobs, layout, encoding):
    text, path = io.StringIO(), folder / ("jobs.csv" if len(layout) == 1 else "jobs.json")
    if layout == "lines":
        text.writelines(json.dumps(job, ensure_ascii=False) + "\n" for job in jobs)
    elif layout == "list":
        json.dump(jobs, text, indent=1)
    else:
        (writer := csv.DictWriter(text, ["prompt", "negative"], delimiter=layout)).writeheader()
        writer.writerows(jobs)
    path.write_bytes(text.getvalue().encode(encoding))
    assert [row.values for row in read_rows(path)] == jobs


MESSAGES = st.lists(
    st.builds(p.Piece, st.binary()) | st.builds(p.StoredHashes, st.just(("a" * 64,))), min_size=1
)


@given(damaged(MESSAGES.map(lambda messages: b"".join(map(framing.pack, messages)))))
def test_a_damaged_stream_gives_its_own_frames_or_ends(data):
    parsers.check_framing(data)
