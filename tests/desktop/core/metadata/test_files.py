"""Where the metadata lies in a file, and files that are not what they should be."""

import os
import random
import struct
import zlib
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from longbrush.core.library.metadata.exif import write_exif
from longbrush.core.library.metadata.read import read_file, read_picture
from longbrush_agent.contract.errors import LongbrushError
from tests.support.metadata import (
    INFOTEXT,
    SETTINGS,
    WORLDLY,
    chunk,
    commented,
    encoded,
    graph,
    heic,
    hiding,
    own_png,
    png,
    text_chunk,
    xmp,
)
from tests.support.models import recipe
from tests.support.sparse import pad_with_hole

TEXT = f"{WORLDLY}\n{SETTINGS}"
UTF8 = TEXT.encode()
XMP = xmp(exif_UserComment=TEXT)


def extended_jpeg(packet, parts=(1, 0)):
    """With the packet in two further segments, and a first one that names them."""
    digest, half = b"A" * 32, len(packet) // 2
    main = b'<rdf:RDF><rdf:Description xmpNote:HasExtendedXMP="%s"/></rdf:RDF>' % digest
    data = encoded("jpeg", xmp=main)
    for part in parts:
        body = b"http://ns.adobe.com/xmp/extension/\0" + digest
        body += struct.pack(">II", len(packet), part * half)
        body += packet[half:] if part else packet[:half]
        at = data.index(b"\xff\xdb")
        data = data[:at] + struct.pack(">HH", 0xFFE1, len(body) + 2) + body + data[at:]
    return data


GIF_XMP = b"!\xff\x0bXMP DataXMP" + XMP + bytes([1, *range(255, -1, -1), 0])
PLACES = {
    "iTXt": png(parameters=TEXT),
    "UTF-8 in tEXt": png(chunk(b"tEXt", b"parameters\0" + UTF8)),
    "zTXt": png(chunk(b"zTXt", b"parameters\0\0" + zlib.compress(UTF8))),
    "packed iTXt": png(chunk(b"iTXt", b"parameters\0\1\0en\0Name\0" + zlib.compress(UTF8))),
    "after the pixels": png()[:-12] + text_chunk("parameters", TEXT) + png()[-12:],
    "eXIf": commented("png", TEXT),
    "JPEG": commented("jpeg", TEXT),
    "little-endian": commented("jpeg", b"UNICODE\0" + TEXT.encode("utf-16-le")),
    "byte-order mark": commented("jpeg", b"UNICODE\0" + TEXT.encode("utf-16")),
    "UTF-8 as UNICODE": commented("jpeg", b"UNICODE\0" + UTF8),
    "UTF-8 as ASCII": commented("jpeg", b"ASCII\0\0\0" + UTF8),
    "no prefix": commented("jpeg", UTF8),
    "JPEG comment": encoded("jpeg", comment=UTF8),
    "WebP": commented("webp", TEXT),
    "AVIF": commented("avif", TEXT),
    "GIF": encoded("gif", comment=UTF8),
    "HEIC": heic(exif=write_exif(TEXT, None)),
    "TIFF": encoded("tiff", tiffinfo={0x010E: UTF8}),
    "XMP in PNG": png(text_chunk("XML:com.adobe.xmp", XMP.decode())),
    "XMP in hex": png(
        text_chunk("Raw profile type xmp", f"\nxmp\n {len(XMP)}\n{XMP.hex(' ', 36)}\n")
    ),
    "XMP in JPEG": encoded("jpeg", xmp=XMP),
    "extended XMP": extended_jpeg(XMP),
    "XMP in WebP": encoded("webp", xmp=xmp(dc_description=TEXT)),
    "XMP in AVIF": encoded("avif", xmp=XMP),
    "XMP in HEIC": heic(xmp=XMP),
    "XMP in TIFF": encoded("tiff", tiffinfo={700: XMP}),
    "XMP in GIF": encoded("gif")[:-1] + GIF_XMP + b";",
    "XMP attribute": encoded(
        "jpeg",
        xmp=f"<rdf:RDF><rdf:Description sd:parameters={quoteattr(TEXT)}/></rdf:RDF>".encode(),
    ),
    "alpha": encoded("png", hiding(TEXT)),
    "alpha, not packed": encoded("png", hiding(TEXT, packed=False)),
    "colours": encoded("png", hiding(TEXT, "RGB")),
    "alpha of a WebP": encoded("webp", hiding(TEXT), lossless=True),
}
WHOLE = [*PLACES.values(), own_png(recipe()), png(prompt=graph())]


@pytest.mark.parametrize("place", PLACES)
def test_text_in_any_script_is_found_wherever_tools_put_it(read, place):
    facts = read(PLACES[place])
    assert (facts.prompt, facts.seed, facts.warnings) == (WORLDLY, 42, ())
    assert (facts.width, facts.height) in ((48, 32), (64, 64))


@pytest.mark.parametrize(
    "data",
    [
        encoded("webp", xmp=XMP[:-40]),
        encoded("webp", xmp=b'<!DOCTYPE x [<!ENTITY a "b">]>' + XMP.replace(b"caf", b"&a;")),
        encoded("webp", xmp=f'<!DOCTYPE x [<!ENTITY a "b">]>{XMP.decode()}'.encode("utf-16-le")),
        extended_jpeg(XMP, parts=[0]),
    ],
    ids=["cut short", "entities", "entities in UTF-16", "a missing segment"],
)
def test_xmp_that_is_damaged_or_declares_entities_is_a_warning(read, data):
    facts = read(data)
    assert (facts.prompt, "XMP data is damaged" in facts.warnings[0]) == (None, True)


def test_a_photographers_xmp_is_not_a_prompt_and_hides_no_parameters(read):
    caption = text_chunk("XML:com.adobe.xmp", xmp(dc_description="Our kite").decode())
    assert (read(png(caption)).tool, read(png(caption)).warnings) == (None, ())
    assert read(png(caption, parameters=INFOTEXT)).prompt == "a red kite"


def test_real_latin_1_stays_latin_1(read):
    body = f"parameters\0café\n{SETTINGS}".encode("latin-1")
    assert read(png(chunk(b"tEXt", body))).prompt == "café"


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le"])
def test_a_prompt_whose_zero_bytes_fall_on_the_other_side(read, encoding):
    body = f"{'一' * 300}\n{SETTINGS}".encode(encoding)
    assert read(commented("jpeg", b"UNICODE\0" + body)).prompt == "一" * 300


def test_a_camera_or_an_editors_comment_is_not_a_prompt(read):
    facts = read(commented("jpeg", "Created with an editor", _0112=6))
    assert (facts.tool, facts.prompt, facts.width, facts.height) == (None, None, 32, 48)


def test_pixels_are_left_alone_unless_they_hide_text(read, monkeypatch):
    plain = [png(picture=Image.new("RGBA", (64, 64), "red")), encoded("jpeg"), encoded("webp")]
    monkeypatch.delattr(Image, "open")
    assert [read(data).tool for data in plain] == [None] * 3
    assert read(PLACES["iTXt"]).seed == 42
    assert read(PLACES["alpha"], pixels=False).tool is None


def test_text_after_many_chunks_of_pixels(read):
    noise = Image.frombytes("RGB", (600, 600), random.Random(1).randbytes(600 * 600 * 3))
    data = encoded("png", noise)
    assert data.count(b"IDAT") > 10
    assert read(data[:-12] + text_chunk("parameters", TEXT) + data[-12:]).prompt == WORLDLY
    with pytest.raises(LongbrushError, match="damaged"):
        read(data[: len(data) // 2].ljust(len(data), b"\0"))  # a download that was interrupted


def test_longbrushs_record_outranks_a_prompt_that_looks_like_settings(read):
    drawn = recipe(prompt=INFOTEXT, negative=" x ", seed=2**63 - 1)
    facts = read(own_png(drawn))
    assert (facts.recipe, facts.prompt, facts.seed) == (drawn, INFOTEXT, 2**63 - 1)


@pytest.mark.parametrize("record", ["{", '{"format": 2, "recipe": {"new": 1}}'])
def test_an_unknown_record_leaves_the_plain_settings(read, record):
    facts = read(png(parameters=INFOTEXT, longbrush=record))
    assert (facts.seed, facts.recipe) == (42, None)
    assert "newer version" in facts.warnings[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"<html>Not found</html>", "it is not a PNG, JPEG"),
        (png()[:20] + b"\xff" + png()[21:], "its header is damaged"),
        (png()[:33] + png()[-12:], "it holds no picture"),
        (png()[:33] + chunk(b"IDAT", b"not zlib") + png()[-12:], "its pixels are damaged"),
        (png(*[chunk(b"teSt", b"")] * 60_000), "over 50,000 parts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_picture_is_refused_with_the_cause(read, data, cause):
    with pytest.raises(LongbrushError, match=rf"picture\.png cannot be read: .*{cause}"):
        read(data)


@pytest.mark.parametrize("place", ["iTXt", "JPEG", "WebP", "AVIF", "HEIC", "GIF"])
def test_a_file_cut_short_anywhere_is_refused(read, place):
    for length in range(0, len(PLACES[place]) - 1, 3):
        with pytest.raises(LongbrushError):
            read(PLACES[place][:length])


def test_a_recipe_is_salvaged_from_a_file_cut_short(saved):
    facts = read_file(saved(PLACES["iTXt"][:-30]))
    assert facts.prompt == WORLDLY
    assert "cut short" in facts.warnings[0]


def test_paths_that_are_not_pictures(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        pad_with_hole(file, 2 * 10**9)
    causes = {"huge.png": "over 1 GB", "absent.png": "Check that it is there"}
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.png")
        causes |= {"pipe.png": "not a file", "": "not a file"}
    for name, cause in causes.items():
        with pytest.raises(LongbrushError, match=cause):
            read_picture(tmp_path / name)


def test_a_picture_that_claims_to_be_vast_is_not_decoded(read):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 100_000, 100_000, 8, 6, 0, 0, 0))
    facts = read(PLACES["iTXt"][:8] + header + PLACES["iTXt"][33:], pixels=True)
    assert facts.seed == 42
    assert "at 100000x100000 it is over" in facts.warnings[0]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (chunk(b"zTXt", b"notes\0\0" + zlib.compress(bytes(40 << 20))), "beyond 8 MB"),
        (text_chunk("notes", "x" * (9 << 20)), "beyond 8 MB"),
        (chunk(b"zTXt", b"notes\0\0not zlib"), "metadata is damaged"),
        (text_chunk("notes", "x")[:-1] + b"?", "metadata is damaged"),
        (chunk(b"eXIf", b"MM\0*\xff\xff\xff\xff"), "EXIF data is damaged"),
    ],
    ids=["unpacks hugely", "huge", "not zlib", "checksum", "EXIF"],
)
def test_one_bad_text_costs_neither_the_picture_nor_the_others(read, bad, said):
    facts = read(png(bad, parameters=INFOTEXT), pixels=True)
    (warning,) = facts.warnings
    assert (facts.seed, said in warning) == (42, True)


def test_damaged_hidden_text_is_a_warning(read):
    picture = hiding(TEXT)
    picture.paste((0, 0, 0, 255), (5, 0, 64, 64))
    assert "hidden in the pixels is damaged" in read(encoded("png", picture)).warnings[0]


@given(st.sampled_from(WHOLE), st.randoms(use_true_random=True), st.sampled_from([None, True]))
def test_any_damage_gives_facts_or_a_reason(read, whole, chance, pixels):
    data = bytearray(whole)
    for _ in range(chance.randint(1, 4)):
        at, count = chance.randrange(len(data)), chance.randint(1, 4)
        data[at : at + chance.choice([0, count, count])] = chance.randbytes(count)
    try:
        assert read(data, pixels=pixels).width > 0
    except LongbrushError as error:
        assert "cannot be read: it" in str(error)
