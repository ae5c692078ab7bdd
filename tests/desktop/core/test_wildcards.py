import codecs
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longbrush.core.library.prompts.styles import Style, Styles
from longbrush.core.library.prompts.wildcards import Wildcards
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.prompting.dynamic import PromptCompiler
from longbrush.core.recipes.request import Request
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import MAX_LISTED, decode_job
from longbrush_agent.contract.prompt.expand import expand
from tests.support.makings import add_lora, add_wildcards

SAVED = {
    "clean": lambda text: text.encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "blank rows": lambda text: f"\n{text}\n  \n".encode(),
}
STYLES = 'name,prompt,negative_prompt\nCafé,"warm, {prompt}",cold\nInk,ink wash,\n'
READ = [Style("Café", "warm, {prompt}", "cold"), Style("Ink", "ink wash")]


@pytest.fixture
def library(desk):
    return desk.studio.library


def outcomes(text, **lines):
    return Counter(expand(text, "", lines, seed)[0] for seed in range(300))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{a|b|}", {"a", "b", ""}),
        ("{a|{b|c}}", {"a", "b", "c"}),
        ("{2$$a|b}", {"a,b", "b,a"}),
        ("{1-2$$ and $$a|b}", {"a", "b", "a and b", "b and a"}),
        ("{0::a|b}", {"b"}),
        ("${x=!{a|b}}${x} ${x}", {"a a", "b b"}),
        ("${x:plain}", {"plain"}),
        ("{[a|b]|c}", {"[a|b]", "c"}),
        ("__Hue__ {2$$__hue__}", {f"{a} {b}" for a in ("x", "y") for b in ("x,y", "y,x")}),
    ],
)
def test_choices(text, expected):
    assert set(outcomes(text, hue=("x", "y"))) == expected


@pytest.mark.parametrize(
    "text", ["50% off $5", "a {b", "<lora:my__x:1>", "{glass}", "__unknown__", "a # {b|c}", ">_<"]
)
def test_what_is_no_choice_stays(text):
    assert set(outcomes(text)) == {text}


def test_weights_sway_a_choice_and_a_seed_keeps_its_words():
    assert 250 < outcomes("{9::a|b}")["a"] < 290
    assert [expand("{a|b|c}", "", {}, seed)[0] for seed in range(4)] == ["c", "a", "c", "a"]


@given(st.text("{}|$_:=!-12ab[]#\\\n🌸", max_size=40), st.integers(0, 9))
def test_any_text_expands_or_is_refused(text, seed):
    try:
        assert len(expand(text, "", {"a": ("b",)}, seed)[0]) <= 20_000
    except LongbrushError as error:
        assert error.problem.code == "bad_prompt"


@pytest.mark.parametrize("way", SAVED)
def test_wildcards_and_styles_as_people_save_them(library, tmp_path, way):
    (tmp_path / "cards").mkdir()
    (tmp_path / "cards" / "Drink.TXT").write_bytes(SAVED[way]("café\n# a note\ntea\n"))
    wildcards = Wildcards(library.database)
    listed, warnings = wildcards.add(str(tmp_path / "cards"))
    assert listed == [("drink", 2)]
    assert wildcards.catalog().lines("drink") == ("café", "tea")
    (tmp_path / "styles.csv").write_bytes(SAVED[way](STYLES))
    styles, more = Styles(library.database).import_csv(tmp_path / "styles.csv")
    assert styles == READ
    assert len(warnings) == len(more) == (way == "windows-1252")


@pytest.mark.parametrize(
    "text",
    [
        "NAME;Prompt;Negative Prompt\nCafé;warm, {prompt};cold\n;;\nInk;ink wash\n",
        "sep=\t\nMy styles\nname\tprompt\tnegative\nCafé\twarm, {prompt}\tcold\nInk\tink wash\t\n",
        'negative_prompt,name,text\nx,ink,old\ncold, Café, "warm, {prompt}"\n,Ink,ink wash\n,#a,b',
    ],
)
def test_styles_from_spreadsheets(library, tmp_path, text):
    (tmp_path / "styles.csv").write_text(text, "utf-8")
    styles = Styles(library.database)
    assert (styles.import_csv(tmp_path / "styles.csv")[1], styles.all()) == ([], READ)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a,b\nc,d\n", "no header"),
        (b'name,prompt\nok,fine\nink,"open\nnext,row\n', "line 3 is never closed"),
        (b"PK\x03\x04....", "workbook"),
    ],
)
def test_a_bad_styles_file_names_its_cause_and_changes_nothing(library, tmp_path, data, cause):
    (tmp_path / "styles.csv").write_bytes(data)
    with pytest.raises(LongbrushError, match=cause):
        Styles(library.database).import_csv(tmp_path / "styles.csv")
    assert Styles(library.database).all() == []


def test_styles_survive_export_and_apply_in_order_before_choices(library, tmp_path):
    styles = Styles(library.database)
    for style in (*READ, Style("Sum", '=1\n"two" {x|x}')):
        styles.save(style)
    styles.export_csv(tmp_path / "out.csv", replace=False)
    assert styles.import_csv(tmp_path / "out.csv") == (styles.all(), [])
    script = PromptCompiler(library).compile("fox # note", "dull", ["INK", "café", "sum"])
    assert script.expand(0, []) == ('warm, fox # note\n, ink wash, =1\n"two" x', "dull, cold")
    with pytest.raises(LongbrushError, match="Did you mean Ink"):
        PromptCompiler(library).compile("fox", "", ["inc"])


def test_subfolders_globs_and_yaml(library, tmp_path):
    files = {
        "zoo/cats.txt": "lynx",
        "zoo/dogs.txt": "pug",
        "sky.yaml": "day:\n  wet: [rain, no, ~]",
    }
    add_wildcards(library, tmp_path, files)
    lines = Wildcards(library.database).catalog().lines
    assert [*map(lines, ("cats", "zoo/*", "day/wet"))] == [
        ("lynx",),
        ("lynx", "pug"),
        ("no", "rain"),
    ]


def test_a_wildcard_that_refers_to_itself_is_refused_by_name(desk, tmp_path):
    for name, text in {"hen": "fine\n__egg__", "egg": "a __hen__", "ok": "__absent__"}.items():
        (tmp_path / f"{name}.txt").write_text(text)
    warnings = " ".join(desk.ok("wildcards", "add", tmp_path)["warnings"])
    assert "__egg__ refers to itself" in warnings
    assert "__absent__, which __ok__ uses" in warnings
    assert "__hen__ refers to itself, through __egg__" in desk.refused("prompt", "__hen__")
    assert "__hen__ refers to itself" in desk.refused("generate", "__hen__")


@pytest.mark.parametrize("count", [8, MAX_LISTED + 1])
def test_a_job_freezes_its_wildcards_and_each_seed_chooses(library, tmp_path, count):
    add_wildcards(library, tmp_path, {"look.txt": "plain\ninky <lora:ink:0.5>"})
    add_lora(library, tmp_path, "ink")
    script = PromptCompiler(library).compile("a __look__ {fox|owl}")
    job = draft_job(library, Request("a __look__ {fox|owl}", seed=40, count=count)).job
    add_wildcards(library, tmp_path, {"look.txt": "edited since"})
    recipes = [*map(decode_job(msgspec.json.encode(job)).plan.recipe_at, range(8))]
    assert [each.prompt for each in recipes] == [script.expand(40 + i, [])[0] for i in range(8)]
    assert {("inky" in r.prompt, *(x.weight for x in r.loras)) for r in recipes} == {
        (True, 0.5),
        (False,),
    }
    assert len(job.manifests) == 2


def test_the_commands(desk, tmp_path):
    (tmp_path / "hue.txt").write_text("(red:1.2)\n(blue:1.2)")
    (tmp_path / "styles.csv").write_text(STYLES, "utf-8")
    desk.ok("wildcards", "add", tmp_path)
    assert len(desk.ok("styles", "import", tmp_path / "styles.csv")["styles"]) == 2
    answer = desk.ok("prompt", "__hue__ kite", "--style", "ink", "--seed", 0, "--count", 2)
    assert answer["text"] == "(red:1.2) kite, ink wash"
    assert answer["runs"] == [["red", 1.2], [" kite, ink wash", 1.0]]
    assert answer["expansions"][1]["text"].startswith("(blue")
    assert "--force" in desk.refused("styles", "export", tmp_path / "styles.csv")
    desk.ok("styles", "remove", "INK")
    desk.ok("wildcards", "remove", tmp_path)
    assert [each["name"] for each in desk.ok("styles", "list")["styles"]] == ["Café"]
    assert "none of your wildcard folders" in desk.ok("prompt", "__hue__")["warnings"][0]
