"""One call turns every reader's bytes into text, and a guess is never silent."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longbrush.core.library.prompts.styles import Styles
from longbrush.core.text import decode_text, open_text, read_text

MIXED = "café\nthé\n".encode() + b"a baker\x92s oven\n"


def whole(path, warn):
    return read_text(path, "bad_file", warn)


def streamed(path, warn):
    with open_text(path, "bad_file", warn) as (text, _):
        return text.read()


@pytest.fixture(params=[whole, streamed])
def read(request, tmp_path):
    def read(data):
        (path := tmp_path / "words.txt").write_bytes(data)
        return request.param(path, (warnings := []).append), warnings

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    ["oak\n", "café\nкошка\n猫\n", '<meta charset="cp1252">café', "fox\n" * 50_000 + "café\n"],
    ids=range(4),
)
def test_unicode_is_read_without_a_word(read, text, encoding):
    assert read(text.encode(encoding)) == (text, [])


@pytest.mark.parametrize(
    ("text", "encoding", "title"),
    [
        ("café", "cp1252", "Windows-1252"),
        ("naïve art by Miró, à la baker’s 3×4", "cp1252", "Windows-1252"),
        ("fox\n" * 50_000 + "café\n", "cp1252", "Windows-1252"),
        ("•red\n•blue", "cp1252", "Windows-1252"),
    ],
    ids=range(4),
)
def test_an_older_encoding_is_read_and_named(read, text, encoding, title):
    found, [warning] = read(text.encode(encoding))
    assert found == text
    assert f"words.txt is not all Unicode, and was read as {title}" in warning


@pytest.mark.parametrize(
    "data",
    [MIXED, "café\n".encode() * 50_000 + MIXED, "кошка\n".encode("cp1251"), b"caf\x8e\n"],
    ids=range(4),
)
def test_a_file_that_may_be_misread_is_named(read, data):
    [warning] = read(data)[1]
    assert "words.txt" in warning and "save it as UTF-8" in warning


def test_the_only_accent_may_lie_across_two_blocks(read):
    text = "x" * (2**16 - 1) + "é cafe"
    assert read(text.encode()) == (text, [])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_any_utf_8_is_read_as_that(text):
    assert decode_text(text.encode()) == text


def test_a_doubtful_styles_file_is_named(desk, tmp_path):
    (path := tmp_path / "styles.csv").write_bytes(b"name,prompt\n" + MIXED.replace(b"\n", b",x\n"))
    assert "styles.csv is not all Unicode" in desk.ok("styles", "import", path)["warnings"][0]
    assert len(Styles(desk.studio.library.database).all()) == 3
