"""Job files as people save them, and the plans that are made from files, prompts and pictures."""

import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from longbrush.core.bulk import estimate, jobfile
from longbrush.core.bulk.planner import plan_bulk
from longbrush.core.bulk.request import BulkRequest, SpotRequest
from longbrush.core.clouds.timings import time_job
from longbrush.core.jobs.queueing import store_job
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.grid import parse_axis
from longbrush.core.recipes.request import Request
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import MAX_COUNT
from longbrush_agent.contract.protocol import Device
from tests.support.loras import write_lora

JOBS = [
    {"prompt": "café, red circle", "steps": 7, "cfg_scale": 2.5, "seed": 10},
    {"prompt": "blue square", "steps": 9, "cfg_scale": 3, "seed": 20},
]
LINES = "\n".join(json.dumps(job, ensure_ascii=False) for job in JOBS)
CSV = 'prompt,steps,cfg_scale,seed\n"café, red circle",7,2.5,10\nblue square,9,3,20\n'


@pytest.fixture
def plan(desk):
    def plan(request=None, **wish):
        return plan_bulk(desk.studio.library, BulkRequest(request or Request(""), **wish))

    return plan


@pytest.fixture
def of_file(plan, tmp_path):
    def of_file(content, name="jobs.jsonl", request=None):
        data = content if isinstance(content, bytes) else content.encode()
        (path := tmp_path / name).write_bytes(data)
        return plan(request, file=path)

    return of_file


def every(bulk):
    return bulk.samples(bulk.count)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.txt", f"\n{LINES}\n\n".replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.jsonl", LINES.encode("utf-16")),
        ("a.jsonl", LINES.encode("utf-16-le")),
        ("a.JSON", json.dumps(JOBS)),
        ("a.json", json.dumps(JOBS, indent=2)),
        ("a.json", "[\n" + LINES.replace("\n", ",\n") + ",\n]\x1a"),
        ("a.json", "\n".join(json.dumps(job, indent=1) for job in JOBS)),
        ("a.csv", CSV),
        ("a.txt", CSV.replace("\n", "\r")),
        ("a.csv", CSV.encode("cp1252")),
        ("a.csv", "sep=;\nPrompt; Steps;CFG Scale;Seed;\ncafé, red circle;7.0;2,5;10;\n;;;;\n"
         "blue square;9;3;20;"),
        ("a.txt", "prompt\tsteps\tcfg\tseed\ncafé, red circle\t7\t2.5\t10\nblue square\t9\t3\t20"
         .encode("utf-16")),
        ("a.txt", '--prompt "café, red circle" --steps 7 --cfg_scale 2.5 --seed 10\n'
         "--prompt blue square --steps 9 --cfg_scale 3 --seed 20"),
    ],
)  # fmt: skip
def test_every_way_of_saving_gives_the_same_pictures(of_file, name, content):
    bulk = of_file(content, name)
    assert [(r.prompt, r.steps, r.cfg, r.seed) for r in every(bulk)] == [
        ("café, red circle", 7, 2.5, 10),
        ("blue square", 9, 3, 20),
    ]
    guesses = [True] if content == CSV.encode("cp1252") else []
    assert ["Windows-1252" in each for each in bulk.draft.warnings] == guesses


def test_a_prompt_a_line_may_start_with_brackets_and_takes_the_given_settings(of_file):
    text = "{red|red} circle\n\n# later\n[blue:green:0.5] square\n"
    bulk = of_file(text, "a.txt", Request("", steps=5, seed=100, count=2))
    assert [(r.prompt, r.seed, r.steps) for r in every(bulk)] == [
        ("red circle", 100, 5),
        ("red circle", 101, 5),
        ("[blue:green:0.5] square", 102, 5),
        ("[blue:green:0.5] square", 103, 5),
    ]
    assert "comments" in bulk.draft.warnings[0]


def test_a_whole_txt2img_job_is_honoured_and_what_is_not_is_named(desk, of_file, tmp_path):
    desk.ok("models", "add", write_lora(tmp_path / "ink.safetensors"))
    job = {"prompt": "red circle <lora:ink:0.35>", "negative_prompt": "blue", "seed": 5}
    job |= {"sampler_name": "Euler a", "sampler_index": "Euler", "width": 64, "height": 96}
    job |= {"batch_size": 2, "n_iter": 3, "tiling": False, "hr_scale": 2, "send_images": True}
    job |= {"override_settings": {"CLIP_stop_at_last_layers": 2}, "restore_faces": True, "setps": 4}
    bulk = of_file(f'{{"prompt": "x"}}\n{json.dumps(job)}\n{json.dumps(job)}')
    last = every(bulk)[-1]
    assert (bulk.count, last.seed, last.sampler, last.clip_skip) == (13, 10, "Euler a", 2)
    assert (last.height, last.negative, last.loras[0].weight) == (96, "blue", 0.35)
    said = [text for text in bulk.draft.warnings if "no effect" in text]
    assert [text.split()[:3] for text in said] == [
        ["Line", "2:", n] for n in ("restore_faces", "setps")
    ]
    assert said[1].endswith("Did you mean steps?")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl", f'{LINES}\n{{"prompt": "x"\n{LINES}', "Line 3: That is not JSON"),
        ("a.json", '[\n {\n  "prompt": "x",\n  "steps": ten\n }\n]', "Line 4: That is not JSON"),
        ("a.json", f"[{json.dumps(JOBS[0])},", "may be cut short"),
        ("a.json", '[{"prompt": "x"}, {"steps": 2}]', "Line 1, job 2: It has no prompt"),
        ("a.jsonl", f'{LINES}\n\n{{"prompt": "<lora:gone:1>"}}', "Line 4: The LoRA gone is not"),
        ("a.jsonl", '{"prompt": "x", "width": 65, "height": 64}', "Line 1: .*multiples of"),
        ("a.jsonl", '{"prompt": "x", "cfg_scale": NaN}', "Line 1: cfg_scale must be a number"),
        ("a.jsonl", '{"prompt": "x", "n_iter": 99999999}', "Line 1: The number of pictures"),
        ("a.csv", 'prompt,seed\n"two\nlines",1\nx,1.23E+09', "Line 4: seed must be a whole"),
        ("a.csv", "prompt,seed\nred, round,1", "Line 2: It has more cells"),
        ("a.csv", 'prompt,seed\nx,1\n"open,2\ny,3', "Line 3: Its quotes"),
        ("a.csv", "red circle,1", "must name the columns"),
        ("a.csv", b"PK\x03\x04rest", "a workbook"),
        ("a.txt", "x" * 300_000, "Line 1: It has over"),
        ("a.txt", "\n \n", "holds no job"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_line_is_named_and_nothing_is_left(desk, of_file, name, content, said):
    with pytest.raises(LongbrushError, match=said):
        of_file(content, name)
    assert list(desk.home.plan_archives.iterdir()) == []


def test_several_bad_lines_are_told_at_once(of_file):
    with pytest.raises(LongbrushError, match=r"(?s)Line 1: steps.*Line 3: There is no sampler"):
        of_file('{"prompt": "a", "steps": "x"}\n{"prompt": "b"}\n{"prompt": "c", "sampler": "Z"}')


def test_a_list_on_one_line_is_read_in_pieces(of_file, monkeypatch):
    monkeypatch.setattr(jobfile, "MAX_ROW_CHARS", 64)
    bulk = of_file(json.dumps([{"prompt": f"p{n}", "seed": n} for n in range(700)]), "a.json")
    assert [(r.prompt, r.seed) for r in every(bulk)] == [(f"p{n}", n) for n in range(700)]


PIECES = [*'{}[]",;:\n\t#\\ ', "prompt", '"prompt"', "steps", "--", "5", "null", "é", "\0"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from(["a.json", "a.csv", "a.txt"])
)
def test_any_file_is_planned_or_refused(of_file, pieces, name):
    try:
        assert every(of_file("".join(pieces), name))
    except LongbrushError as error:
        assert error.problem.message


def test_ten_million_pictures_are_those_that_generate_would_draw(desk, plan, tmp_path):
    (tmp_path / "wild").mkdir()
    (tmp_path / "wild" / "ink.txt").write_text("red\ngreen\nblue\n")
    desk.ok("wildcards", "add", tmp_path / "wild")
    request = Request("__ink__ {circle|square}", seed=7, count=MAX_COUNT)
    bulk, job = plan(request), draft_job(desk.studio.library, request).job
    for index in (0, 1, 12_345, MAX_COUNT - 1):
        assert bulk.draft.job.recipe_at(index) == job.recipe_at(index)
    assert bulk.draft.job.manifests[0].size < 1000
    with pytest.raises(LongbrushError, match="passes 10,000,000"):
        plan(Request("x", count=MAX_COUNT, axes=(parse_axis("cfg=2,3"),)))


def test_combinations_and_sweeps_multiply_and_share_their_seeds(desk, plan, tmp_path):
    desk.ok("models", "add", write_lora(tmp_path / "ink.safetensors"))
    axes = parse_axis("weight:ink=0.5,1"), parse_axis("steps=4,6")
    bulk = plan(
        Request("{red|{blue|green}} {circle|square}", count=2, axes=axes), combinations=True
    )
    found = {
        (r.prompt.split(" <")[0].strip(","), r.loras[0].weight, r.steps, r.seed)
        for r in every(bulk)
    }
    assert bulk.count == len(found) == 6 * 2 * 2 * 2
    assert len({seed for *_, seed in found}) == 2
    assert {prompt for prompt, *_ in found} == {
        f"{ink} {shape}" for ink in ("red", "blue", "green") for shape in ("circle", "square")
    }
    proofs = bulk.proofs(3).job
    assert len(proofs.plan.recipes) == 3
    assert len(proofs.manifests) == 2  # the model and the LoRA


def test_only_the_folios_that_a_job_still_needs_are_kept(desk, plan):
    unused, used = plan(Request("a", seed=1)), plan(Request("b", seed=1))
    store_job(desk.studio.library, used.draft, "local")
    for path in desk.home.plan_archives.iterdir():
        os.utime(path, (1, 1))
    kept = {each.draft.job.plan.folio for each in (used, plan(Request("c")))}
    assert {path.name for path in desk.home.plan_archives.iterdir()} == kept
    assert unused.draft.job.plan.folio not in kept


@pytest.mark.parametrize(("count", "pays"), [(1000, False), (1_000_000, True)])
def test_the_estimate_says_when_spot_does_not_pay(desk, plan, count, pays):
    desk.ok("hosts", "add", "pod", "ssh me@pod.invalid")
    with desk.studio.hosts.editing("pod") as host:
        host.dollars_per_hour = 0.69
    bulk = plan(Request("x", size=(512, 512), steps=15, count=count))
    card = Device("cuda:0", "NVIDIA GeForce RTX 4090", 24 << 30)
    here = estimate.estimate_on_host(desk.studio, bulk, "pod", [card], None)
    there = estimate.estimate_on_lanes(
        desk.studio, bulk, "pod", SpotRequest("vast", "RTX4090", 20, 0.25, 500)
    )
    assert here.dollars == pytest.approx(here.seconds / 3600 * 0.69)
    assert (
        estimate.estimate_on_host(desk.studio, bulk, "pod", [card] * 2, None).seconds
        == here.seconds / 2
    )
    assert ("Spot does not pay" not in estimate.verdict(here, there, 500)) == pays
    assert (there.option.dollars < here.dollars) == pays
    assert there.option.dollars > here.seconds / 3600 * 0.25 + there.extras > there.extras > 0


def test_among_combinations_the_seed_makes_a_choice_marked_random(plan):
    def prompts(seed):
        bulk = plan(Request("{red|blue} {~a|b|c|d|e|f|g}", seed=seed), combinations=True)
        return tuple(recipe.prompt for recipe in every(bulk))

    assert prompts(1) == prompts(1) != prompts(2)
    assert [prompt.split()[0] for prompt in prompts(1)] == ["red", "blue"]


def test_boards_differ_at_their_start_and_say_what_they_hold(desk, plan, of_file):
    def store(bulk):
        return store_job(desk.studio.library, bulk.draft, "local").job.plan.board

    fox = Request('a (red:1.2) "fox" in the deep snow of a very long winter night')
    assert store(plan(fox)) == "Bulk 1: a red fox in the deep snow of a very"
    assert store(plan(fox, board="Foxes")) == "Foxes"
    assert store(of_file(LINES, "shop_signs.jsonl")) == "Bulk 2: shop signs"
    assert store(plan(Request("..."))) == "Bulk 3"


def test_a_machine_is_estimated_by_its_best_timing_of_the_same_model(desk, plan):
    studio, bulk = desk.studio, plan(Request("red circle", count=100, steps=10))

    def after_drawing(count, busy_s, is_warm, **settings):
        job = draft_job(studio.library, Request("x", count=count, steps=10, **settings)).job
        studio.clouds.speeds.record_timing("local", *time_job(job, busy_s, is_warm))
        found = estimate.estimate_on_host(studio, bulk, "local", (), None)
        return found.seconds and round(found.seconds), "errs high" in found.basis

    assert after_drawing(8, 1, True, speed="fast") == (None, False)
    assert after_drawing(2, 60, False) == (3000, True)
    assert after_drawing(4, 8, True) == (200, False)
    assert after_drawing(8, 99, False) == after_drawing(1, 5, True) == (200, False)
    assert after_drawing(15, 15, True) == (100, False)
