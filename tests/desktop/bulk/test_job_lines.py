"""Options in a line of a job file, settings with no effect, and jobs that are like earlier ones."""

import json
import random

import pytest

from longbrush.core.bulk import planner
from longbrush.core.bulk.jobfile import read_rows
from longbrush.core.bulk.request import BulkRequest
from longbrush.core.bulk.txt2img import as_request
from longbrush.core.bulk.validation_cache import ValidationCache
from longbrush.core.library.prompts.styles import Style, Styles
from longbrush.core.recipes.request import Request
from longbrush_agent.contract.errors import LongbrushError
from tests.support.loras import write_lora
from tests.support.makings import add_embedding

OVEN = {"prompt": "a baker's oven", "negative_prompt": "a child's toy"}


@pytest.fixture
def values_of(tmp_path):
    def values_of(line):
        (path := tmp_path / "jobs.txt").write_text(line, "utf-8")
        return next(read_rows(path)).values

    return values_of


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("--prompt a baker's oven --negative_prompt a child's toy", OVEN),
        ("--prompt \"a baker's oven\"  --negative_prompt='a child's toy' ", OVEN),
        ("--prompt “a baker's oven” --negative_prompt “a child's toy”", OVEN),
        (r"""--prompt 'a baker'"'"'s oven' --negative_prompt 'a child'\''s' "toy" """, OVEN),
        ("a fox --ar 3:2 --seed 5", {"prompt": "a fox", "ar": "3:2", "seed": "5"}),
        ("a baker's oven --negative_prompt a child's toy", OVEN),
        (r'--prompt miku \(cosplay\), a 12" record', {"prompt": r'miku \(cosplay\), a 12" record'}),
        (r'--prompt "a \"b\" \\(c\) --steps 3"', {"prompt": r'a "b" \(c\) --steps 3'}),
        ('--prompt "OPEN" on a door -- in red', {"prompt": '"OPEN" on a door -- in red'}),
        ('--prompt "--a" --seed -1 --tiling', {"prompt": "--a", "seed": "-1", "tiling": True}),
        ("--prompt a --negative_prompt", {"prompt": "a", "negative_prompt": ""}),
        ("a fox --running fast", {"prompt": "a fox --running fast"}),
    ],
)
def test_prompts_are_not_shell_words(values_of, line, values):
    assert values_of(line) == values


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ('--prompt "a fox --steps 3', "Line 1: Its quotes do not pair up"),
        ("--prompt a --prompt b", "Line 1: It gives prompt twice"),
        ("--prompt a --steps", "steps must be a whole number"),
    ],
)
def test_a_faulty_line_is_named(values_of, line, told):
    with pytest.raises(LongbrushError, match=told):
        as_request(values_of(line), Request(""), print)


def test_a_zero_is_passed_over_only_where_it_changes_nothing():
    idle = {"tiling": "FALSE", "enable_hr": False, "s_churn": "0,0", "s_noise": 1.0, "eta": None}
    idle |= {"seed_resize_from_w": -1, "alwayson_scripts": {}, "script_name": ""}
    felt = {"eta": 0, "s_noise": 0, "setps": 0, "sdxl_crop": False, "s_churn": -1, "tiling": 1}
    for settings, expected in ((idle, []), (felt, list(felt))):
        as_request({"prompt": "a", **settings}, Request(""), (named := []).append)
        assert named == expected


WORDS = ["red", "a circle", "blue_sky", "Bob", "style: oil", "50%", "é", "(red)", "(soft:1.2)"]
WORDS += ["(a:1)", "[b]", "([c])", r"\(d\)", "BREAK", "<lora:ink:0.5>", "glow", "(GLOW:0.5)", ""]
ODD = ["(", "]", "(a:9)", "AND", "#x", "[a:b:30]", "[a|b]", ":2", "(a BREAK b)", "__gone__", "$$"]
ODD += ["{a|b}", "lora:ink", "<x:y>", "embedding:lost", "&lt;x: y&gt;", "\\", "{% x %}", "%{a}"]
WORDS += ["BREAKFAST", ":d", "16:9 wide", "red(glow:1)"]
ODD += ["/* a */", "// a", "16:9", "a::b", "LoRA:ink"]


@pytest.mark.parametrize("family", ["practice", "flux2_klein"])
def test_a_job_like_an_earlier_one_gives_what_a_full_check_gives(
    desk, tiny, tmp_path, monkeypatch, family
):
    library, pick = desk.studio.library, random.Random(1).choice
    model = family if family == "practice" else str(tiny(family))
    words = WORDS if family == "practice" else [each for each in WORDS if "lora" not in each]
    odd = ODD if family == "practice" else []
    desk.ok("models", "add", write_lora(tmp_path / "ink.safetensors"))
    add_embedding(library, tmp_path, "glow", 1)
    Styles(library.database).save(Style("Ink", "ink, {prompt}", "photo"))

    def text():
        return pick([" ", ", "]).join(pick(pick([words] * 9 + [odd or words])) for _ in range(2))

    def job():
        extras = [{}, {"seed": pick([0, "7", 2**40])}, {"styles": "Ink", "id": text()}]
        extras += [{"negative_prompt": text()}, {"cfg_scale": 1, "negative_prompt": pick(" x")}]
        return {"prompt": text(), **pick(extras), **pick([{}, {}, {"n_iter": 2}])}

    jobs = [
        {"prompt": "(a:1)"},
        {"prompt": "(a:2)"},
        {"prompt": "BREAKFAST"},
        *(job() for _ in range(1500)),
    ]
    (path := tmp_path / "jobs.json").write_text(json.dumps(jobs, indent=1))
    wish, like, hits = (
        BulkRequest(Request("", "blur", model, seed=5), file=path),
        ValidationCache.lookup,
        [],
    )
    monkeypatch.setattr(planner, "summarise_warnings", tuple)
    monkeypatch.setattr(
        ValidationCache, "lookup", lambda *them: hits.append(like(*them)) or hits[-1]
    )
    quick = planner.plan_bulk(library, wish)
    monkeypatch.setattr(ValidationCache, "lookup", lambda *_: None)
    full = planner.plan_bulk(library, wish)
    assert sum(map(bool, hits)) > 500
    assert quick.draft.job.plan.folio == full.draft.job.plan.folio
    assert (quick.draft.warnings, quick.work) == (full.draft.warnings, full.work)


@pytest.mark.parametrize(
    "fault",
    [{"seed": -2}, {"seed": 2**63}, {"seed": True}, {"prompt": "a" * 20_001}, {"prompt": "a\0"}],
    ids=range(5),
)
def test_a_fault_after_a_like_job_is_still_found(desk, tmp_path, fault):
    good = {"prompt": "a", "seed": 1}
    (path := tmp_path / "jobs.jsonl").write_text(f"{json.dumps(good)}\n{json.dumps(good | fault)}")
    with pytest.raises(LongbrushError, match="Line 2: "):
        planner.plan_bulk(desk.studio.library, BulkRequest(file=path))


def test_like_jobs_without_seeds_get_different_ones(desk, tmp_path):
    (path := tmp_path / "jobs.txt").write_text("a\nb\nc\n--prompt d --seed -1\n")
    bulk = planner.plan_bulk(desk.studio.library, BulkRequest(file=path))
    assert len({recipe.seed for recipe in bulk.samples(4)}) == 4
