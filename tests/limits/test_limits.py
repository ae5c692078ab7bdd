"""Past each limit in docs/limits.md the refusal is clear, under caps on memory and CPU time."""

import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest

from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.framing import MARKER, pack
from tests.support.parsers import gguf_bytes, safetensors_bytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

CAPS = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
"""
COMMAND = "import runpy; runpy.run_module('longbrush', run_name='__main__')"
# A host that says what is in a file, and then zeros for ever.
LINK = """
import sys, types
from longbrush.core.hosts.connector import greeting
from longbrush.core.hosts.link import Link
from longbrush_agent.contract.errors import LongbrushError
said = open(sys.argv[1], "rb")
read = lambda size: said.read(size) or bytes(size)
stream = types.SimpleNamespace(read=read, write=len, close=lambda: None)
try:
    Link("pod", stream, greeting("a" * 16))
except LongbrushError as error:
    print(error)
"""


@pytest.fixture
def capped(tmp_path):
    def capped(*arguments, program=COMMAND):
        """All that the user is told."""
        # Each thread's arena and buffers count against the cap, whether used or not.
        lean = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
        done = subprocess.run(
            [sys.executable, "-c", CAPS + program, *map(str, arguments)],
            env=os.environ | lean | {"LONGBRUSH_HOME": str(tmp_path / "desk")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode in (0, 1), f"It was killed by signal {-done.returncode}."
        assert "Traceback" not in done.stderr, done.stderr
        assert "unexpected" not in done.stderr, done.stderr
        return done.stderr + done.stdout

    return capped


def cycle(count):
    return f"[{'|'.join(map(str, range(count)))}]"


PLANS = {
    "length": (["a" * 20_001], "Keep it to 20,000"),
    "brackets": (["(" * 20_000], "nested more than 100 deep"),
    "schedules": (["[" * 9000 + "a" + "]" * 9000], "nested more than 100 deep"),
    "braces": (["{a|" * 4000 + "}" * 4000], "nested more than 32 deep"),
    "texts": (
        [cycle(31) + cycle(37) + "(a)" * 6000, "--steps", 1000, "--sampler", "Heun"],
        "over 100 different texts",
    ),
    "texts in parts": (
        [" AND ".join(f"[{n}|b]" for n in range(1500)), "--steps", 1000, "--sampler", "Heun"],
        "over 100 different texts",
    ),
    "growth": (["${a=xx}" + "${a=!${a}${a}}" * 60 + "${a}"], "grows past 20,000"),
    "variable": (["${a=${a}}${a}"], "more than 128 deep"),
    "side": (["a", "--size", "8200x64"], "from 32 to 8192"),
    "area": (["a", "--size", "4104x4096"], "area to 4096x4096"),
    "steps": (["[a|b]", "--steps", 10**9], "from 1 to 1,000"),
    "pictures": (["a", "--seeds", 10**7 + 1], "to 10,000,000"),
    "combinations": (["{a|b}" * 40, "--combinations"], "more than 100,000 ways"),
    "sweep": (["a", "--sweep", "seed=1-999999999"], "500"),
}


@pytest.mark.parametrize("limit", PLANS)
def test_a_plan(capped, limit):
    arguments, told = PLANS[limit]
    assert told in capped("bulk", "submit", "--dry-run", "--prompt", *arguments)


@pytest.mark.parametrize(
    ("files", "told"),
    [
        (lambda: {f"w{n}.txt": f"__w{n + 1}__" for n in range(40)}, "more than 32 files deep"),
        (lambda: {f"w{n}.txt": f"__w{n + 1}__ " * 9 for n in range(30)}, "grows past 20,000"),
        (lambda: {"w0.txt": "a" * 16_000_001}, "pass 16,000,000 characters"),
        (lambda: {"w0.txt": "a" * 32_000_001}, "is over 32"),
        (
            lambda: {
                "w.yaml": "w0: &w0 [a]\n"
                + "".join(f"w{n + 1}: &w{n + 1} {{a: *w{n}, b: *w{n}}}\n" for n in range(40))
            },
            "more than 1,000,000 entries",
        ),
        (lambda: {"w0.txt": f"__{'{a|b}' * 40}__"}, "built in more than 10,000 ways"),
        (lambda: {"w0.txt": "__{w0}__"}, "go more than 128 deep"),
    ],
    ids=["depth", "growth", "characters", "file", "aliases", "names", "loop"],
)
def test_wildcards(capped, tmp_path, files, told):
    (folder := tmp_path / "wild").mkdir()
    capped("wildcards", "add", folder)
    for name, text in files().items():
        (folder / name).write_text(text)
    assert told in capped("bulk", "submit", "--dry-run", "--prompt", "__w0__")


@pytest.mark.parametrize(
    ("name", "start", "piece", "told"),
    [
        ("a.txt", "", "a", "Line 1: It has over 262,144 characters"),
        ("a.jsonl", '"a"\n{"prompt": "', "a", "Line 2: It has over 262,144 characters"),
        ("a.json", '{"prompt": ', "[", "Line 1: That is not JSON (it is too large)"),
        ("a.csv", 'prompt\n"', "a\n", "Line 2: It has over 262,144 characters"),
        ("a.csv", "prompt\n", '"a\n",', "Line 2: It has over 262,144 characters"),
        ("a.jsonl", "", '{"prompt": "a", "n_iter": 4000000}\n', "passes 10,000,000 pictures"),
    ],
)
def test_a_job_file(capped, tmp_path, name, start, piece, told):
    (path := tmp_path / name).write_text(start + piece * (5_000_000 // len(piece)))
    assert told in capped("bulk", "submit", "--dry-run", path)


def write_png(path, side, *chunks):
    size = struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    parts = [b"IHDR" + size, *chunks, b"IDAT" + zlib.compress(b"\0\0"), b"IEND"]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in parts)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def packed_text_of_2_gb():
    packer = zlib.compressobj()
    first, later = (
        packer.compress(b"a" * 2**20) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    return first + later * 2047


def test_a_pictures_size(capped, tmp_path):
    path = write_png(tmp_path / "a.png", 60_000)
    assert "over 67 megapixels" in capped("inspect", path)
    assert "over 67 megapixels" in capped("export", path, "--to", tmp_path / "out")
    assert "it is too large" in capped("datasets", "show", tmp_path)
    write_png(path, 8193)
    assert "8193x8193 it is too large" in capped("datasets", "show", tmp_path)
    os.truncate(path, 10**9 + 1)
    assert "over 1 GB" in capped("inspect", path)


def test_metadata(capped, tmp_path):
    path = write_png(tmp_path / "a.png", 1, b"zTXtparameters\0\0" + packed_text_of_2_gb())
    assert "8 MB" in capped("inspect", path)
    settings = "".join(f", Key {n}: 1" for n in range(100_000))
    write_png(path, 1, f"tEXtparameters\0a\nSteps: 1, Seed: 1{settings}".encode())
    assert "over 500 settings" in capped("inspect", path)
    (path := tmp_path / "a.txt").touch()
    os.truncate(path, 2 << 30)
    assert "over 2 MB" in capped("inspect", path)


def header_of_a_long_shape(path):
    shape = b"257," * 24_000_000
    path.write_bytes(safetensors_bytes(b'{"a":{"data_offsets":[0,0],"shape":[%b1]}}' % shape))


def zipped_pickle(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a/data.pkl", b"N" * 100_000_001)


def padded(start):
    def write(path):
        path.write_bytes(start)
        os.truncate(path, 2 << 30)

    return write


MODELS = {
    "safetensors": padded(struct.pack("<Q", 100_000_001) + b"{"),
    "gguf": padded(gguf_bytes({"a": struct.pack("<IIQ", 9, 0, 99_000_000)})),
    "pickle": padded(b"\x80\x04\x8e" + struct.pack("<Q", 1 << 40)),
    "zip": zipped_pickle,
    "instructions": lambda path: path.write_bytes(b"\x80\x02" + b"N" * 3_000_000),
    "shape": header_of_a_long_shape,
}


@pytest.mark.parametrize("form", MODELS)
def test_a_models_header(capped, tmp_path, form):
    MODELS[form](path := tmp_path / "a.safetensors")
    assert "has a header that is too large" in capped("models", "add", path)
    path.unlink()


def claiming_four_billion_jobs():
    frame = pack(p.Welcome(1, "", 1))[4:].replace(b"jobs\x90", b"jobs\xdd\xff\xff\xff\xff")
    return MARKER + len(frame).to_bytes(4, "big") + frame


@pytest.mark.parametrize(
    ("said", "told"),
    [
        (b"", "over a megabyte of text at login"),
        (MARKER + (2**28 + 1).to_bytes(4, "big"), "a message of 268,435,457 bytes"),
        (MARKER + (2**28).to_bytes(4, "big"), "a malformed message"),
        (claiming_four_billion_jobs(), "a malformed message"),
    ],
    ids=["banner", "frame", "largest frame", "list"],
)
def test_a_message(capped, tmp_path, said, told):
    (path := tmp_path / "said").write_bytes(said)
    assert told in capped(path, program=LINK)


def test_an_ssh_line(capped):
    assert "too long" in capped("hosts", "add", "pod", "a" * 4001)


def test_a_dataset(capped, tmp_path):
    (folder := tmp_path / "set").mkdir()
    write_png(folder / "a.png", 1)
    (folder / "a.txt").write_text("a" * 9000)
    for size, told in ((9000, "cut to its first 2,000"), (2 << 30, "a.txt is over 32.0 MB")):
        os.truncate(folder / "a.txt", size)
        answer = capped("datasets", "show", folder, "--json").splitlines()[-1]
        assert told in json.loads(answer)["warnings"][0]
    for number in range(2000):
        (folder / f"{number}.png").touch()
    assert "more than the 2,000 pictures" in capped("datasets", "show", folder)
