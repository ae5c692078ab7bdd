"""The Python API, as docs/api.md describes it."""

import re
from pathlib import Path

import pytest
import typer

from longbrush import api
from longbrush.cli.generate import app
from longbrush.core.recipes.request import Flags
from tests.support.pictures import describe, record_of


@pytest.fixture(autouse=True)
def _in_the_warm_home(warm_desk, monkeypatch):
    monkeypatch.setenv("LONGBRUSH_HOME", str(warm_desk.home.root))


def test_the_manuals_example_runs_and_agrees_with_the_commands(warm_desk, capsys):
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names := {})
    drawn = [line.rsplit(" ", 1) for line in capsys.readouterr().out.splitlines()[:4]]
    assert [seed for _, seed in drawn] == ["1", "2", "3", "4"]
    assert describe(Path(drawn[0][0])) == "red circle on black"
    result = names["result"]
    assert (result.state, result.done, result.total, result.warnings) == ("done", 10, 10, [])
    paths = [str(image.path) for image in result.images]
    assert paths == [each["path"] for each in warm_desk.ok("jobs", "wait", result.job)["images"]]
    found = api.search(f"job:{result.job}", order="oldest", limit=2)
    assert (found.total, len(found), found[0].prompt) == (10, 2, "blue square on white")


def test_keywords_reach_the_recipe_and_warnings_are_returned():
    (first,) = api.generate("red circle", model="practice", size=(64, 64), steps=2).images
    flags = {"init": first.path, "strength": 0.5, "clip_skip": 2, "cfg": 1, "negative": "blue"}
    result = api.generate("red circle", model="practice", steps=2, **flags)
    recipe = record_of(result.images[0].path)["recipe"]
    assert (recipe["source"]["strength"], recipe["clip_skip"], recipe["cfg"]) == (0.5, 2, 1)
    assert any("negative prompt" in each for each in result.warnings)


def test_a_cancelled_job_keeps_what_it_had_drawn():
    job = api.submit("red circle", model="practice", count=5000)
    assert job.state == "active"
    result = api.cancel(job.job[:8])
    assert (result.state, len(result.images)) == ("cancelled", result.done)
    assert api.wait(job).done == result.done < 5000


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        ({"stepz": 3}, "bad_value", "no setting called stepz"),
        ({"steps": "many"}, "bad_value", "steps cannot be 'many'"),
        ({"style": "night"}, "bad_value", "style cannot be 'night'"),
        ({"strength": 0.5}, "bad_value", "--strength has no effect without --init"),
        ({"size": "big"}, "bad_size", "not a width and a height"),
        ({"host": "nowhere"}, "unknown_host", "no machine called nowhere"),
    ],
)
def test_a_mistake_raises_the_command_lines_error(flags, code, said):
    with pytest.raises(api.LongbrushError) as caught:
        api.generate("red circle", **flags)
    assert (caught.value.code, said in caught.value.message) == (code, True)
    assert caught.value.remedy


def test_every_flag_of_generate_is_a_keyword():
    options = typer.main.get_command(app).commands["generate"].params[1:]
    flags = {each.opts[0].lstrip("-").replace("-", "_") for each in options}
    assert flags - {"host", "detach", "password_stdin", "json"} == set(Flags.__annotations__)
