from pathlib import Path

import pytest
from PIL import Image

from longbrush.core.recipes.contact_sheet import make_sheet
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.grid import parse_axis, with_lora_sweep
from longbrush.core.recipes.request import Request
from longbrush_agent.contract.errors import LongbrushError
from tests.support.makings import add_lora
from tests.support.pictures import record_of


def plan_of(library, *axes, **settings):
    request = Request("red circle", axes=tuple(map(parse_axis, axes)), **settings)
    return draft_job(library, request).job.plan


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("cfg=3, 5.5,", ("3", "5.5")),
        ("CFG scale=3,5; 7", ("3.5", "7")),
        ("steps=10-30 (+10)", ("10", "20", "30")),
        ("weight:ink=-1-1 [3]", ("-1", "0", "1")),
        ("weight=0-0.3 (0.1)", ("0", "0.1", "0.2", "0.3")),
        ('replace=red, "a, b", ""', ("red", "a, b", "")),
    ],
)
def test_values(text, values):
    assert parse_axis(text).values == values


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        (["colour=1"], "not a setting"),
        (["steps=1.5"], "whole numbers"),
        (["cfg=3", "cfg=4"], "Both sides"),
        (["seed=1-30", "steps=1-30"], "900 cells"),
        (["cfg=3,99"], "In the cell for CFG 99"),
        (["replace=owl,fox"], "nothing to replace"),
        (["weight=0,1"], "no LoRA"),
    ],
)
def test_a_bad_grid_is_refused_whole(desk, axes, cause):
    with pytest.raises(LongbrushError, match=cause):
        plan_of(desk.studio.library, *axes)


def test_cells_share_one_seed_and_a_lora_is_merged_once_for_each_weight(desk, tmp_path):
    library = desk.studio.library
    ink = add_lora(library, tmp_path, "ink", triggers=("sumi",))
    plan = plan_of(library, "weight:ink=0.5,1", "cfg=2,3")
    cells = [(plan.cell_of(i), r.loras[0].weight, r.cfg) for i, r in enumerate(plan.recipes)]
    assert cells == [((0, 0), 0.5, 2), ((0, 1), 0.5, 3), ((1, 0), 1, 2), ((1, 1), 1, 3)]
    assert len({each.seed for each in plan.recipes}) == 1
    sweep = draft_job(library, with_lora_sweep(Request("fox"), "INK", [ink])).job.plan
    assert [each.loras[0].weight for each in sweep.recipes] == [0, 0.25, 0.5, 0.75, 1, 1.25]
    assert sweep.recipe.prompt.startswith("fox, sumi <lora:")


def test_each_cell_is_an_ordinary_picture_and_has_its_place_on_the_sheet(warm_desk):
    usual = ("--model", "practice", "--seed", 3)
    grid = ("--x", "replace=red,blue,緑", "--y", "size=64x64,64x72")
    answer = warm_desk.ok("generate", "red circle on white", *usual, *grid)
    alone = warm_desk.ok("generate", "blue circle on white", *usual)["images"][0]
    assert record_of(answer["images"][1]["path"])["recipe"] == record_of(alone["path"])["recipe"]
    library = warm_desk.studio.library
    sheet = make_sheet(library, library.jobs.find(answer["job"]))
    assert (str(sheet.path), sheet.title) == (answer["sheet"], "Replace words by Size")
    with Image.open(sheet.path) as page:
        assert page.crop((0, 0, page.width, sheet.cells[0][0][1])).getextrema()[0][0] < 100
        for (left, top, width, height), picture in sheet.cells:
            with Image.open(picture.path) as cell:
                own = cell.getpixel((cell.width // 2, cell.height // 2))
            shown = page.getpixel((left + width // 2, top + height // 2))
            assert shown == pytest.approx(own, abs=40)
    whole = sheet.path.read_bytes()
    Path(answer["images"][0]["path"]).unlink()
    assert Path(warm_desk.ok("sheet", answer["job"])["sheet"]).read_bytes() == whole
    sheet.path.unlink()
    assert "lacks 1 of its 6" in warm_desk.ok("sheet", answer["job"])["warnings"][-1]
