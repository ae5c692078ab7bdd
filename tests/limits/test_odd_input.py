"""Particular inputs that a parser could crash on, or misread in silence."""

import io
import os
import pickle
import zipfile

import pytest
from PIL import Image

from longbrush.core.bulk.jobfile import read_rows
from longbrush.core.bulk.txt2img import as_request
from longbrush.core.recipes.request import Request
from longbrush.core.text import decode_text
from longbrush.core.training.importing import from_folder
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.probe.header import read_header
from longbrush_agent.contract.prompt.expand import Expansion, every_combination, min_combinations
from longbrush_agent.contract.prompt.parse import parse_prompt
from tests.support.parsers import gguf_bytes, safetensors_bytes


def zipped(mark, offset, patch):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", b"\x80\x02N.")
    at = (data := file.getvalue()).index(mark) + offset
    return data[:at] + patch + data[at + len(patch) :]


DAMAGED = {
    "deflate": zipped(b"a/data.pkl", 10, b"\xff"),
    "password": zipped(b"PK\1\2", 8, b"\1"),
    "bzip2": zipped(b"PK\1\2", 10, b"\x0c"),
    "before the start": zipped(b"PK\5\6", 16, b"\xff"),
    "shape": safetensors_bytes({"a": {"shape": [-1], "data_offsets": [0, 0]}}),
    "offset": safetensors_bytes({"a": {"shape": [1], "data_offsets": [0, -9]}}),
    "alignment": gguf_bytes({"general.alignment": "0"}),
    "regrouped": gguf_bytes({"comfy.gguf.orig_shape.a": '["a"]'}),
}


@pytest.mark.parametrize("fault", DAMAGED)
def test_a_damaged_header_is_named(tmp_path, fault):
    (path := tmp_path / "a.ckpt").write_bytes(DAMAGED[fault])
    with pytest.raises(LongbrushError, match="is damaged"):
        read_header(path)


def test_half_a_character_in_a_header_is_replaced(tmp_path):
    (path := tmp_path / "a").write_bytes(pickle.dumps("b\ud83c"))
    assert read_header(path).shapes == {"b?": ()}


def test_weights_that_multiply_to_infinity_are_an_error():
    assert "too large" in parse_prompt("(" * 60 + "a" + ":999999)" * 60).messages("error")[0]


def test_a_hundred_texts_are_allowed_and_no_more():
    for count in (100, 101):
        prompt = parse_prompt(f"[{'|'.join(map(str, range(count)))}]", 200)
        assert bool(prompt.messages("error")) == (count > 100)


@pytest.mark.parametrize(
    "typed",
    [
        "{a|b}__w__",
        "{0$$a|b}",
        "{0::a|b}",
        "{0-2$$a|b}",
        "${x={a|b}}",
        "{2$$__w__}__no__",
        "{~a|b}__@w__",
        "{@__w__}",
        "__{w|no}__",
        "%{{a|b}...$$__w__}",
    ],
)
def test_the_quick_count_of_combinations_is_never_too_high(typed):
    lines = {"w": ("a", "b", "c")}
    assert min_combinations(typed, lines) <= len(
        [Expansion(lines, x).expand(typed) for x in every_combination()]
    )


def test_a_long_cell_within_the_limit_and_a_number_with_an_exponent(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "prompt,cfg,comments\n" + f"a,3E+00,{'b' * 200_000}\n" * 2
    )
    assert [as_request(row.values, Request(""), print).cfg for row in read_rows(path)] == [3, 3]


@pytest.mark.parametrize("text", ["a", "red fox", "рыжая кошка", "青い髪, 猫"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_mark(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("text", "caption", "said"),
    [
        ("green triangle\ron white", "green triangle on white", ""),
        ("cafe\u0301", "café", ""),
        ("green triangle\0\0\0", "green triangle", ""),
        ("green\0 triangle", "", "binary data"),
        ("a" + "猫" * 9000, "a" + "猫" * 1999, "is cut"),
        ("ab" + "猫" * 9000, "ab" + "猫" * 1998, "is cut"),
        (None, "", "is a pipe"),
    ],
    ids=range(7),
)
def test_a_caption_is_read_rightly_or_named(tmp_path, text, caption, said):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    if text is not None:
        (tmp_path / "a.txt").write_bytes(text.encode())
    elif hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "a.txt")
    else:
        pytest.skip("needs named pipes")
    dataset = from_folder(tmp_path)
    assert dataset.items[0].caption == caption
    assert [said in fault for fault in dataset.faults] == [True] * bool(said)
