"""List a release's modules, public names and signatures, in the form of `surface.txt`.

Run it with that release's `desktop` and `remote_agent` folders as arguments and on PYTHONPATH.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import sys
from pathlib import Path
from unittest import mock

import msgspec

_PREFIXES = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def parameters(thing):
    """Return the parameters of a function or constructor as words, or None if it has none of ours.

    `name=` has a default, `name/` is positional only, and `.name` is keyword only.
    """
    if inspect.isclass(thing):
        has_fields = dataclasses.is_dataclass(thing) or hasattr(thing, "_fields")
        is_ours = getattr(thing.__init__, "__module__", "") or ""
        if not (has_fields or issubclass(thing, msgspec.Struct) or is_ours.startswith("longbrush")):
            return None
    elif not (inspect.isroutine(thing) and inspect.isfunction(inspect.unwrap(_function(thing)))):
        return None
    return [
        ("." if each.kind is each.KEYWORD_ONLY else _PREFIXES.get(each.kind, ""))
        + each.name
        + ("/" if each.kind is each.POSITIONAL_ONLY else "")
        + ("" if each.default is each.empty else "=")
        for each in inspect.signature(thing).parameters.values()
    ]


def _function(thing):
    return getattr(thing, "__func__", thing)


def stored_value(thing):
    """Return what stands for an enum member or a message in files and on the wire."""
    if isinstance(thing, enum.Enum):
        return repr(thing.value)
    if inspect.isclass(thing) and issubclass(thing, msgspec.Struct):
        tag = thing.__struct_config__.tag
        return tag and repr(tag)
    return None


def assigned_attributes(node):
    """Return the names that a class's code assigns on `self`."""
    return {
        each.attr
        for each in ast.walk(node)
        if isinstance(each, ast.Attribute)
        and isinstance(each.ctx, ast.Store)
        and getattr(each.value, "id", "") == "self"
    }


def _defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from (
                    (n.id, node) for n in getattr(target, "elts", [target]) if hasattr(n, "id")
                )


def _lines(owner, body, indent, attributes=()):
    for name, node in (dict.fromkeys(sorted(attributes)) | dict(_defined(body))).items():
        if not name.startswith("_"):
            thing = getattr(owner, name, None)
            words = parameters(thing) if isinstance(node, ast.FunctionDef | ast.ClassDef) else None
            value = stored_value(thing) if inspect.isclass(thing) or indent > 1 else None
            call = "" if words is None else f"({' '.join(words)})"
            yield " " * indent + name + call + (f" is {value}" if value else "")
            if isinstance(node, ast.ClassDef):
                yield from _lines(thing, node.body, indent + 1, assigned_attributes(node))


if __name__ == "__main__":
    sys.modules["sky"] = mock.Mock()  # one module runs only in SkyPilot's own environment
    for root in map(Path, sys.argv[1:]):
        for path in sorted(root.rglob("*.py")):
            name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            body = ast.parse(path.read_text("utf-8")).body
            print(name, *_lines(importlib.import_module(name), body, 1), sep="\n")
