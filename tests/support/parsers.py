"""What must hold for any input of each parser. The property tests and the fuzzer share these."""

import contextlib
import io
import json
import math
import struct

import msgspec

from longbrush.core.bulk.jobfile import read_rows
from longbrush.core.bulk.txt2img import as_request
from longbrush.core.hosts.sshline import USED_OPTIONS, parse_ssh_line
from longbrush.core.library.metadata.generation import GenerationMetadata
from longbrush.core.library.metadata.infotext import write_infotext
from longbrush.core.library.metadata.read import read_parameters
from longbrush.core.recipes.request import Request
from longbrush_agent.contract import framing
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.probe.file import probe_file
from longbrush_agent.contract.probe.header import read_header
from longbrush_agent.contract.prompt.expand import Expansion, WildcardCollector, by_seed
from longbrush_agent.contract.prompt.parse import parse_prompt
from longbrush_agent.contract.prompt.template import parse_template
from longbrush_agent.contract.recipe import MAX_PROMPT_CHARS

STEPS = 6
_MESSAGES = [msgspec.msgpack.Decoder(kinds) for kinds in (p.ToDesktop, p.ToDaemon)]


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def gguf_bytes(settings):
    """With one tensor, `a`. A setting is text, or the bytes of its type and value."""

    def text(words):
        return struct.pack("<Q", len(words)) + words.encode()

    start = b"GGUF" + struct.pack("<IQQ", 3, 1, len(settings))
    for name, value in settings.items():
        start += text(name) + (value if isinstance(value, bytes) else b"\x08\0\0\0" + text(value))
    return start + text("a") + struct.pack("<IQIQ", 1, 2, 0, 0) + bytes(40)


def _inside(spans, typed):
    assert all(0 <= span.start < span.end <= len(typed) for span in spans)


def check_prompt(typed):
    for negative in (False, True):
        prompt = parse_prompt(typed, STEPS, negative=negative)
        _inside(prompt.spans, typed)
        for part in prompt.parts:
            ends = [stretch.last_step for stretch in part.stretches]
            assert ends == sorted(set(ends))
            assert ends[-1] == STEPS
            for stretch in part.stretches:
                words = "".join(run[0] for run in stretch.runs)
                assert len(words) == len(stretch.origins)
                origins = zip(words, stretch.origins, strict=True)
                assert all(char in (typed[at], "\n") for char, at in origins)
                is_finite = all(math.isfinite(run[1]) for run in stretch.runs)
                assert is_finite or prompt.messages("error")


def check_wildcards(text):
    """The prompt, and after each form feed the lines of the wildcards a, b and c."""
    typed, *files = text.split("\f")
    known = {name: tuple(file.split("\n")) for name, file in zip("abc", files, strict=False)}
    _inside(parse_template(typed).spans, typed)
    try:
        (gathering := WildcardCollector(lambda name: known.get(name, ()))).add([typed])
        drawn = (expansion := Expansion(known, by_seed(1))).expand(typed)
    except LongbrushError as error:
        assert error.problem.code in ("bad_prompt", "bad_wildcard")
        return
    _inside(expansion.spans, typed)
    assert len(drawn.chars) == len(drawn.origins) <= MAX_PROMPT_CHARS
    # A host has only the lines that were gathered, and must come to the same words.
    assert Expansion(gathering.lines, by_seed(1)).expand(typed).chars == drawn.chars
    assert drawn.chars == typed or "{" in typed or "__" in typed


def check_parameters(text):
    if facts := read_parameters(text):
        assert msgspec.json.decode(msgspec.json.encode(facts), type=GenerationMetadata) == facts
        write_infotext(facts).encode()


def check_header(data, path):
    path.write_bytes(data)
    try:
        header = read_header(path)
        assert 0 <= header.data_start <= len(data)
        assert all(type(n) is int and n >= 0 for shape in header.shapes.values() for n in shape)
        msgspec.json.encode(header)  # it is text that the library can store
        probe_file(path)
    except LongbrushError as error:
        assert error.problem.code in ("bad_model", "unsupported_model")


def check_ssh_line(text):
    try:
        line = parse_ssh_line(text)
    except LongbrushError as error:
        assert error.problem.code == "bad_ssh_line"
        return
    assert line.host
    assert not set(line.host) & set(" \t\n;|&$`'\"<>()/\\")
    assert not line.host.startswith("-")
    assert line.options.keys() <= USED_OPTIONS
    assert 0 < int(line.options.get("port", 22)) < 65536


def check_job_file(data, path):
    path.write_bytes(data)
    places = []
    try:
        for row in read_rows(path):
            places.append((row.line, row.item))
            with contextlib.suppress(LongbrushError):
                request = as_request(row.values or {}, Request(""), lambda name: None)
                assert isinstance(request.prompt, str)
                assert request.count >= 1
    except LongbrushError as error:
        assert error.problem.code == "bad_file"
    assert places == sorted(set(places))
    assert all(1 <= line <= 1 + data.count(b"\n") + data.count(b"\r") for line, _ in places)


def check_framing(data):
    """However a stream is cut up, it gives the same frames, and each decodes or is refused."""

    def frames_of(piece):
        stream, found = io.BytesIO(data), []
        reader = framing.FrameReader(lambda size: stream.read(min(size, piece)))
        with contextlib.suppress(EOFError, LongbrushError):
            while True:
                found.append(reader.next_frame())
        return found

    frames = frames_of(1 << 20)
    assert frames == frames_of(7)
    assert data.startswith(b"".join(len(frame).to_bytes(4, "big") + frame for frame in frames))
    for frame in frames:
        for decoder in _MESSAGES:
            with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                decoder.decode(frame)
