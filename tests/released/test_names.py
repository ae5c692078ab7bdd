"""Every module, public name and signature of the first release still works."""

import ast
import functools
import importlib
import inspect
import re
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest

import longbrush
import longbrush_agent
from longbrush_agent.contract.aliases import RenamedMember
from tests.released.surface import assigned_attributes, parameters, stored_value

LINE = re.compile(r"( +)(\w+)(?:\((.*)\))?(?: is (.+))?")
PACKAGES = (longbrush, longbrush_agent)


@pytest.fixture(autouse=True)
def _without_skypilot(monkeypatch):
    """One module runs only in SkyPilot's own environment."""
    monkeypatch.setitem(sys.modules, "sky", mock.Mock())


@functools.cache
def attributes_of(owner):
    """Return the names that instances of the class are given."""
    ours = [each for each in owner.__mro__ if each.__module__.startswith("longbrush")]
    trees = [ast.parse(textwrap.dedent(inspect.getsource(each))) for each in ours]
    declared = [name for each in ours for name in inspect.get_annotations(each)]
    return {*declared, *(name for tree in trees for name in assigned_attributes(tree))}


def has_attribute(owner, name):
    alias = inspect.getattr_static(owner, name, None)
    name = alias.new if isinstance(alias, RenamedMember) else name
    return inspect.isclass(owner) and name in attributes_of(owner)


def accepts_old_calls(old, new):
    def positional(words):
        return [word.rstrip("=") for word in words if word[0] not in ".*"]

    kept = {word.rstrip("=").lstrip(".") for word in old}
    return (
        positional(new)[: len(positional(old))] == positional(old)
        and all(
            {word, f"{word}=", word.lstrip("."), f"{word.lstrip('.')}="} & {*new} for word in old
        )
        and all(w[0] == "*" or w[-1] == "=" or w.lstrip(".") in kept for w in new)
    )


def broken_in(module_name, lines):
    owners = [importlib.import_module(module_name)]
    parent, _, leaf = module_name.rpartition(".")
    if parent and getattr(__import__(parent, fromlist=[leaf]), leaf) is not owners[0]:
        yield "is another module when imported from its package"
    for line in lines:
        indent, name, old, value = LINE.fullmatch(line).groups()
        owner = owners[len(indent) - 1]
        owners[len(indent) :] = [thing := getattr(owner, name, None)]
        if not hasattr(owner, name) and not has_attribute(owner, name):
            yield f"{line} is gone from {owner}"
        elif value and stored_value(thing) != value:
            yield f"{line} is stored as {stored_value(thing)}"
        elif old is not None and not accepts_old_calls(old.split(), parameters(thing) or []):
            yield f"{line} takes {parameters(thing)}"


def test_every_released_module_name_and_signature_resolves():
    listing = Path(__file__).with_name("surface.txt").read_text("utf-8")
    modules = [block.splitlines() for block in re.split(r"\n(?=\S)", listing)]
    assert len(modules) > 400
    broken = [f"{name}:{fault}" for name, *lines in modules for fault in broken_in(name, lines)]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("new", "is_accepted"),
    [
        ("a b= .c", True),
        ("a= b= d= .c= **more", True),
        ("b= a .c", False),
        ("a b .c", False),
        ("a b= .c .d", False),
        ("a .b= .c", False),
        ("a b=", False),
    ],
)
def test_a_changed_signature_is_noticed(new, is_accepted):
    assert accepts_old_calls(["a", "b=", ".c"], new.split()) == is_accepted


def test_a_renamed_member_can_be_read_set_and_overridden():
    class Base:
        def load(self):
            return "base"

    class Ours(Base):
        def load(self):
            return "ours"

    RenamedMember("fit", "load").add_to(Base)
    RenamedMember("easel", "runner").add_to(Base)

    class Theirs(Ours):
        def fit(self):
            return f"theirs, then {super().fit()}"

    assert Ours().fit() == "ours"
    assert Theirs().load() == Theirs().fit() == "theirs, then ours"
    (ours := Ours()).easel = 5
    assert (ours.runner, ours.easel) == (5, 5)


def test_old_names_survive_a_reload_and_a_star_import():
    program = """
        import importlib, longbrush_agent
        importlib.reload(longbrush_agent)
        from longbrush_agent.contract.recipe import *
        assert Source is SourceImage
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)


def test_the_pipelines_released_attributes_can_be_set():
    from longbrush_agent.worker.engine.kit import Kit

    kit, refiner, effect = Kit(mock.Mock(), mock.MagicMock()), mock.Mock(), mock.Mock()
    kit.refiner, kit.lora_effects, kit.lora_warnings = refiner, (effect,), ("odd",)
    assert (kit.refiner, kit.lora_effects, kit.lora_warnings) == (refiner, (effect,), ("odd",))
    assert kit.models == [kit.model, refiner]


def test_no_old_name_has_a_new_meaning():
    for package in PACKAGES:
        folder = Path(package.__file__).parent
        for old in package.MODULES:
            path = folder / old.replace(".", "/")
            assert not (path.with_suffix(".py").exists() or (path / "__init__.py").exists()), old
        for module_name, names in package.NAMES.items():
            module = importlib.import_module(f"{package.__name__}.{module_name}")
            for name in names:
                owner, _, old = name.rpartition(".")
                if owner:
                    source = inspect.getsource(getattr(module, owner))
                    assert not re.search(rf"^    def {old}\(|\bself\.{old}\b", source, re.M), name
                else:
                    assert old not in vars(module), name


def test_no_two_classes_share_a_name():
    files = [path for each in PACKAGES for path in Path(each.__file__).parent.rglob("*.py")]
    names = [
        n for path in files for n in re.findall(r"^class (\w+)", path.read_text("utf-8"), re.M)
    ]
    assert [name for name, count in Counter(names).items() if count > 1] == []
