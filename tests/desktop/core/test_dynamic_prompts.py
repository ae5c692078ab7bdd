"""Dynamic Prompts' syntax and files, against its package and against the first release."""

import json
import os
import random
import subprocess
import sys
from collections import Counter

import msgspec
import pytest
from dynamicprompts.wildcards import WildcardManager

from longbrush.core.library.prompts import wildcard_files
from longbrush.core.library.prompts.wildcards import Wildcards
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.prompting.dynamic import PromptCompiler
from longbrush.core.recipes.request import Request
from longbrush_agent.contract.plan import MAX_LISTED, decode_job
from longbrush_agent.contract.prompt.expand import every_combination
from tests.support.makings import add_lora, add_wildcards
from tests.support.oracle import package_texts, words
from tests.support.released import released_environment

FILES = {
    "hue.txt": "# a note\nred\n{sea|sky} blue",
    "toy.txt": "a felt ${beast:bear}",
    "pair.txt": "${own?=!{jay|wren}}${own} and ${own}",
    "kinds.txt": "yawl\nketch",
    "boats/yawl/rig.txt": "mizzen",
    "boats/ketch/rig.txt": "gaff\nlug",
    "birds/gulls, terns.txt": "skua",
    "birds/sea/auks.yaml": "- puffin\n- guillemot",
    "lists.json": '{"sky": ["dusk", "2::dawn"], "far": {"isle": "skerry"}}',
    "lists.yaml": """
tree: [9::oak, 1::elm, 0::ash]
bush: [{weight: 3, text: gorse}, {content: broom}]
base: &base {moss: [damp], fern: [dry]}
glen: {<<: *base, fern: [wet]}
frames: ["a print of ..., framed", "… in oils"]
scene:
  - |
    # Usage: __scene(beast=owl)__
    ${beast:hare}, # the subject
    __sky__
""",
}
NAMES = ["hue", "toy", "pair", "tree", "bush", "sky", "far/isle", "auks", "rig", "scene"]
NAMES += ["glen/*", "birds/**", "boats/*/rig"]
NAMES += ["birds/gulls, terns", "h?e", "[ht]ue", "/far//isle", "boats/{yawl|ketch}/rig"]
NAMES += ["boats/${boat:yawl}/rig", "toy(beast=owl)", "scene(size=big, beast={cat|__sky__})"]


@pytest.fixture
def writer(desk, tmp_path):
    add_wildcards(desk.studio.library, tmp_path, FILES)
    return PromptCompiler(desk.studio.library)


def every_text(writer, template):
    script, warnings = writer.compile(template), []
    texts = [script.expand_with(pick, warnings)[0] for pick in every_combination()]
    assert [*script.warnings, *warnings] == []
    return texts


def random_piece(chance, depth):
    kind = chance.choice(
        ["word", "wildcard", "use", "lines"] + ["choice", "choice", "wrap"] * depth
    )
    if kind == "word":
        return chance.choice(["fox", "(old owl:1.2)", "[a:b:0.5]", "桜"])
    if kind == "wildcard":
        return f"__{chance.choice(['', '!'])}{chance.choice(NAMES)}__"
    if kind == "use":
        return chance.choice(["${beast:newt}", "${ own :none}", "${boat:punt}"])
    if kind == "lines":
        name = chance.choice(["hue", "auks", "rig", "glen/*"])
        return f"{{{chance.choice(['', '2$$', '0-2$$ or $$'])}__{name}__}}"
    if kind == "wrap":
        wrapper = chance.choice(["__frames__", "{big|small} .... ink"])
        return f"%{{{wrapper}$${random_piece(chance, depth - 1)}}}"
    options = [
        f"{chance.choice(['', '', '2::', '.5::'])}n{number} {random_piece(chance, depth - 1)}"
        for number in range(chance.randint(1, 3))
    ]
    heads = ["", "", "!", "2$$", "1-2$$|$$", "-2$$ & $$", "2-$$"] if depth == 1 else ["", "!"]
    bar = chance.choice(["|", "|", "\n# a note\n|"])
    return f"{{{chance.choice(heads)}{bar.join(options)}}}"


def random_template(seed):
    chance = random.Random(seed)
    settings = ["${boat=!__kinds__}", "${beast={ram|ewe}}", "${own=!{tit|rook}}", "${beast?=elk}"]
    pieces = [chance.choice(settings), random_piece(chance, 0), random_piece(chance, seed % 3)]
    return " ".join(chance.sample(pieces, 3))


def test_the_possible_texts_are_those_of_the_package(writer, tmp_path):
    manager = WildcardManager(tmp_path / "wildcards")
    for template in [*(f"__{name}__" for name in NAMES), *map(random_template, range(120))]:
        ours = set(map(words, every_text(writer, template)))
        assert ours == package_texts(template, manager), template


@pytest.mark.parametrize(
    "template",
    ["{@a|b} {@c|d}", "{@a|b|c} {d|e}", "{@{a|b}|c}", "{@2$$a|b|c}", "__@hue__ {~a|b}", "__~sky__"],
)
def test_samplers_give_the_texts_of_the_package(writer, tmp_path, template):
    ours = {words(writer.compile(template).expand(seed, [])[0]) for seed in range(100)}
    assert ours == package_texts(template, WildcardManager(tmp_path / "wildcards"), in_a_row=6)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("__toy(beast=owl)__", ["a felt owl"]),
        ("${boat=!yawl}__boats/${boat}/rig__", ["mizzen"]),
        ("{\n# a note\n3::oak|1::elm}", ["oak", "elm"]),
        ("%{a woodcut of ..., grainy$$an owl}", ["a woodcut of an owl, grainy"]),
        ("{oak}", ["oak"]),
        # Every combination leaves these two samplers out.
        ("{a|b|c} {@x|y}", ["a x", "b y", "c x"]),
        ("{a|b} {~{x|x}|x}", ["a x", "b x"]),
        # The package fails on these, or loses something.
        ("${a=x}${a} ${a=y}${a} ${a?=z}${a}", ["x y y"]),
        ("${beast=owl}__toy(beast=big ${beast})__", ["a felt big owl"]),
        ("__toy(beast=(owl:1.2), grey)__", ["a felt (owl:1.2), grey"]),
        ("{1$$__toy(beast=owl)__}", ["a felt owl"]),
        ("__pair__: ${own}", ["jay and jay: jay", "wren and wren: wren"]),
        ("{2$$__bush__}", ["gorse,broom", "broom,gorse"]),
        ("${5|10} 50%{a|a}", ["$5 50%a", "$5 50%a", "$10 50%a", "$10 50%a"]),
        ("o__o, __far/isle__", ["o__o, skerry"]),
    ],
)
def test_every_combination(writer, template, expected):
    assert every_text(writer, template) == expected


@pytest.mark.parametrize(
    "text",
    [
        '{"scene": "a quay", "light": {}}',
        "[a::10] [2::0.5] <lora:v2::1> <lora:my__ink__v2:1>",
        "^__^ -__- @__@, http://example.org, up // down, $$ 5",
        r"\{a} \__hue\__",
    ],
)
def test_other_syntax_stays_without_a_warning(writer, text):
    assert every_text(writer, text) == [text]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{% for a in b %}", "Jinja"),
        ("{a｜b}", "full-width"),
        ("{{ choice('a', 'b') }}", "Jinja"),
        ("{{{masterpiece}}}", "NovelAI"),
        ("{two$$a|b}", "This $$"),
        ("{-1::a|b}", "This ::"),
        ("{a::2|b}", "This ::"),
        ("{0::a|0::b}", "weight of 0"),
        ("${a+=b}", "not a variable"),
        ("%{a ... b}", "not a wrap"),
        ("%{a$$b}", "has no ..."),
        ("a b}", "closes nothing"),
        ("__hue", "not part of a wildcard"),
        ("hue__", "not part of a wildcard"),
        ("__ hue __", "not part of a wildcard"),
        ("__toy(owl)__", "not part of a wildcard"),
        ("{a|b} // a note", "Start a comment with #"),
        ("__boats/${boat}/rig__", "__boats/boat/rig__ is in none"),
    ],
)
def test_what_is_not_understood_is_a_warning_in_a_prompt_and_in_a_line(desk, tmp_path, text, cause):
    add_wildcards(desk.studio.library, tmp_path, {"odd.txt": text.replace("#", "")})
    for typed in (text, "__odd__"):
        script = PromptCompiler(desk.studio.library).compile(typed)
        script.expand(0, warnings := list(script.warnings))
        assert cause in " ".join(warnings)


def test_weights_in_files_sway_a_seed(writer):
    for name, heavy, odds in (
        ("tree", "oak", 0.9),
        ("bush", "gorse", 0.75),
        ("sky", "dawn", 2 / 3),
    ):
        for script in map(writer.compile, (f"__{name}__", f"{{1$$__{name}*__}}")):
            drawn = Counter(script.expand(seed, [])[0] for seed in range(1000))
            assert (len(drawn), drawn[heavy] / 1000) == (2, pytest.approx(odds, abs=0.05))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "a:\n- ok\n- {b|c}", "entry 2 of a is left out"),
        ("a.yaml", "a: [ok, {weight: heavy, text: b}]", "entry 2 of a is left out"),
        ("a.yaml", "a: [lost]\na: [ok]", '"a" twice'),
        ("a.yaml", "a: [{weight: 2.5e0, text: ok, tall}]", '"tall", which is left out'),
        ("a.json", '{"a": ["ok", "\\ud800"]}', "entry 2 of a is left out"),
        ("a.json", '{"a": [true, "ok"]}', "entry 1 of a is left out"),
        ("a.json", '{"a": [], "a": "ok"}', '"a" twice'),
    ],
)
def test_a_bad_entry_is_named_and_the_rest_is_read(desk, tmp_path, name, text, cause):
    add_wildcards(library := desk.studio.library, tmp_path, {name: text})
    script = PromptCompiler(library).compile("__a__")
    assert script.expand(0, [])[0] == "ok"
    assert cause in script.warnings[0]
    assert Wildcards(library.database).catalog().listing() == ([("a", 1)], [*script.warnings])


def test_damaged_json_is_named_with_its_line(desk, tmp_path):
    (tmp_path / "a.json").write_text('{"a":\n["ok",]}')
    (warning,) = desk.ok("wildcards", "add", tmp_path)["warnings"]
    assert "a.json is not valid JSON" in warning and "line 2" in warning


def test_a_doubtful_encoding_is_told_whenever_the_file_is_used(desk, tmp_path, monkeypatch):
    def doubting(path, code, warn):
        warn(f"{path.name} is in doubt.")
        return path.read_text()

    monkeypatch.setattr(wildcard_files, "read_text", doubting)
    library = desk.studio.library
    add_wildcards(library, tmp_path, {"a.txt": "__b__", "c.json": '{"b": "x"}', "d.txt": "y"})
    wildcards = Wildcards(library.database)
    told = [f"{name} is in doubt." for name in ("a.txt", "c.json", "d.txt")]
    assert wildcards.catalog().listing()[1] == told
    assert sorted(PromptCompiler(library, wildcards).compile("__a__").warnings) == told[:2]


def test_a_bulk_render_counts_every_combination(writer, desk):
    prompt = "${boat=!__kinds__}${boat} __boats/${boat}/rig__ __tree__ {@a|b} {~c|d}"
    assert (
        desk.ok("bulk", "submit", "--dry-run", "--combinations", "--prompt", prompt)["count"] == 6
    )


def test_a_large_job_carries_all_that_built_names_can_reach(writer, desk, tmp_path):
    library = desk.studio.library
    add_lora(library, tmp_path, "ink")
    texts = "${boat=!__kinds__}{a} __tree__ %{... <lora:ink:1>$${@b|c}}", "__boats/${boat}/rig__"
    job = draft_job(library, Request(*texts, seed=7, count=MAX_LISTED + 1)).job
    recipes = [*map(decode_job(msgspec.json.encode(job)).recipe_at, range(40))]
    script = writer.compile(*texts)
    assert [(r.prompt, r.negative) for r in recipes] == [
        script.expand(7 + n, []) for n in range(40)
    ]
    assert {each.negative for each in recipes} == {"mizzen", "gaff", "lug"}
    assert {lora.name for each in recipes for lora in each.loras} == {"ink"}


_DRAW_AS_RELEASED = """
import json, sys, msgspec
from longbrush_agent.contract.plan import Job, TemplatePlan
from longbrush_agent.contract.recipe import Recipe
recipe, lines, templates = json.load(sys.stdin)
for text in templates:
    own = msgspec.convert(recipe | {"prompt": text, "negative": "${x:none} {p|q}"}, Recipe)
    job = Job("0" * 16, "0" * 16, TemplatePlan(own, 1000, lines), ())
    drawn = [(each.prompt, each.negative) for each in map(job.recipe_at, range(20))]
    print(msgspec.json.encode([msgspec.json.encode(job).decode(), drawn]).decode())
"""


def test_a_plan_of_the_first_release_gives_the_same_texts(desk, tmp_path):
    pieces = ["__hue__", "{2$$__hue__}", "{__hue__}", "{1-2$$ and $$a|3::b| c}", "{0-$$a|b}"]
    pieces += ["{glass}", "{{a|b}}", "{2$$a}", "{\n# note\na # too\n|[b|c]\n}", "${x=!{a|b}}"]
    pieces += ["${x={c|__hue__}}", "${x:{d|e}}", "my__{a|b}__v2,", "5%{a|b}", "__gone__"]
    chance = random.Random(0)
    templates = [" ".join(chance.sample(pieces, 4)) for _ in range(150)]
    templates = [each for each in templates if "${x=" not in each.partition("${x:")[2]]
    recipe = msgspec.to_builtins(draft_job(desk.studio.library, Request("a")).job.plan.recipe)
    lines = {"hue": ["red", "{sea|sky} {blue}", "tan"]}
    released = subprocess.check_output(
        [sys.executable, "-c", _DRAW_AS_RELEASED],
        input=json.dumps([recipe | {"seed": 5}, lines, templates]).encode(),
        env=os.environ | released_environment(tmp_path / "released"),
    ).splitlines()
    assert len(released) == len(templates)
    for job, drawn in map(json.loads, released):
        now = map(decode_job(job).recipe_at, range(20))
        assert [[each.prompt, each.negative] for each in now] == drawn
