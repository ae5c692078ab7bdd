"""Fuzzes one parser with atheris: python -m tests.fuzz PARSER [libFuzzer's options, or a file].

An input that breaks a rule of tests/support/parsers.py is saved in the current folder.
"""

import io
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["longbrush", "longbrush_agent"]):
    from longbrush_agent.contract import framing
    from longbrush_agent.contract import protocol as p
    from tests.support import parsers

JOB, HASH = "a" * 16, "b" * 64
SUFFIXES = (".csv", ".jsonl", ".txt")


def of_text(check):
    return lambda data, folder: check(data.decode(errors="surrogateescape"))


def model_files():
    tensor = {"dtype": "F16", "shape": [2, 2], "data_offsets": [0, 8]}
    for name in ("emb_params", "lora_unet_mid.lora_down.weight", "input_blocks.0.0.weight"):
        yield parsers.safetensors_bytes({"__metadata__": {"a": "é"}, name: tensor}, bytes(8))
    yield parsers.gguf_bytes({"general.alignment": "32", "comfy.gguf.orig_shape.a": "[1, 2]"})
    yield (pickled := pickle.dumps({"emb_params": [1, b"x"]}, 4))
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", pickled)
    yield file.getvalue()


def frames():
    status = p.JobStatus(JOB, 0, p.HostJobState.DONE, warnings=("a",))
    yield framing.pack(p.Welcome(1, "x", 1, jobs=(status,))) + framing.pack(p.StoredHashes((HASH,)))
    yield framing.pack(p.Result(JOB, 0, "image/png", HASH, b"x"))
    yield framing.pack(p.Submit(JOB, b"{}", [(0, 1)])) + framing.pack(p.FilesWanted({HASH: 1}))


# Regular expressions and msgspec show the fuzzer no coverage, so the seeds spell out the syntax.
TARGETS = {
    "prompt": (
        of_text(parsers.check_prompt),
        [b"a (b:1.2) [c] \\( BREAK [d:e:0.5] [f|g] AND h :0.5 <lora:i:1:te=2:dyn=4> # j\nk"],
    ),
    "wildcards": (
        of_text(parsers.check_wildcards),
        [b"{1-2$$ and $$3::a|__a__|[b|c]} ${x=!{2$$__b__}} ${x} ${y:z} #c\f__b__\n{d|e}\ff\n${x}"],
    ),
    "parameters": (
        of_text(parsers.check_parameters),
        [
            b"a <lora:b:1>\nNegative prompt: c\nSteps: 2, Sampler: Euler, CFG scale: 7, Seed: 1, "
            b'Size: 8x8, Model: m [01234567], Lora hashes: "b: 01", Hashes: {"lora:b": "01"}, '
            b'Civitai resources: [{"type": "lora", "weight": 1}], AddNet Model 1: d(01)',
            b'{"prompt": "a", "steps": 2, "uc": "b", "seed": 1, "width": 8, "height": 8}',
            b'{"sui_image_params": {"prompt": "a", "loras": ["b"], "loraweights": ["1"]}}',
            b'{"1": {"class_type": "KSampler", "inputs": {"seed": 1, "positive": ["2", 0]}}, '
            b'"2": {"class_type": "CLIPTextEncode", "inputs": {"text": "a"}}}',
        ],
    ),
    "header": (
        lambda data, folder: parsers.check_header(data, folder / "model.safetensors"),
        model_files(),
    ),
    "ssh": (
        of_text(parsers.check_ssh_line),
        [b'$ ssh -p 22 -i "C:\\a b" -J c@d -o Port=2 -4v -F e -- f@[::1]:2 g', b"ssh://a@b:2/"],
    ),
    "jobs": (
        lambda data, folder: parsers.check_job_file(
            data[1:], folder / f"jobs{SUFFIXES[sum(data[:1]) % 3]}"
        ),
        [
            b'\0sep=;\nprompt;steps;cfg;size;style\r\n"a\n""b";2.0;2,5;8x8;c\n',
            b'\1[{"prompt": "a", "n_iter": 2, "width": 8, "height": 8, "styles": ["b"],\n'
            b'"override_settings": {"sd_vae": "c"}, "subseed_strength": 0.5}, "d"]',
            b'\2# a\nb\n--prompt "c d" --steps 2 --size 8x8\n',
        ],
    ),
    "framing": (lambda data, folder: parsers.check_framing(data), frames()),
}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"Name a parser: {', '.join(TARGETS)}.")
    (check, seeds), options = TARGETS[sys.argv[1]], sys.argv[2:]
    folder = Path(tempfile.mkdtemp(prefix="longbrush-fuzz-"))
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    if all(option.startswith("-") for option in options):
        options.append(str(corpus))
    usual = ["-seed=1", "-max_total_time=40", "-timeout=5", "-rss_limit_mb=1024"]
    if sys.platform == "linux":  # libFuzzer looks at memory only once a second
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    atheris.Setup([sys.argv[0], *usual, *options], lambda data: check(data, folder))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
