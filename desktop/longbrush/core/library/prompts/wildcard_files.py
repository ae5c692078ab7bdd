"""Reading one file of wildcards: text with an option on each line, or lists in YAML or JSON."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longbrush.core.text import read_text
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.template import (
    LINE_WEIGHT,
    is_plain,
    parse_template,
    split_weight,
)

MAX_YAML_ENTRIES = 1_000_000  # aliases can make a small file stand for billions
STRUCTURED = (".yaml", ".yml", ".json")
_MAX_FAULTS = 3  # reported for one list
_COMMENT = re.compile(r"^#.*|\s#(\s.*|$)")


@dataclass(frozen=True)
class WildcardList:
    """One wildcard's options. `remarks` are the warnings from reading its file."""

    path: Path
    lines: tuple[str, ...]
    remarks: tuple[str, ...]

    @functools.cached_property
    def warnings(self) -> tuple[str, ...]:
        """The remarks, and the first syntax errors in the lines."""
        faults = (
            f"In {self.path}, in the line {_short(line)}: {span.message}"
            for line in itertools.filterfalse(is_plain, self.lines)
            for span in parse_template(split_weight(line)[1]).spans
            if span.message
        )
        return tuple(dict.fromkeys([*self.remarks, *itertools.islice(faults, _MAX_FAULTS)]))


def read_lists(path: Path) -> dict[str, WildcardList]:
    """Read a file's wildcard lists by key. A text file has one list, whose key is empty."""
    remarks: list[str] = []
    return parse_lists(path, read_text(path, "bad_wildcard", remarks.append), remarks)


def parse_lists(path: Path, text: str, remarks: list[str]) -> dict[str, WildcardList]:
    """Parse the text of the file at `path`. Each list carries the `remarks`, and its own."""
    if path.suffix.lower() not in STRUCTURED:
        return {"": WildcardList(path, _options(map(_uncommented, text.split("\n"))), (*remarks,))}
    found, entries = {}, 0
    left = [("", _parse_structured(path, text, remarks.append) or {})]
    while left:
        key, value = left.pop()
        items = value if isinstance(value, list | dict) else [value]
        if (entries := entries + len(items)) > MAX_YAML_ENTRIES:
            message = f"{path} has more than {MAX_YAML_ENTRIES:,} entries."
            raise LongbrushError("bad_wildcard", message, "Split it up.")
        if isinstance(items, dict):
            left += [(f"{key}/{name}".lstrip("/"), inner) for name, inner in items.items()]
            continue
        lines, place = list(map(_line, items)), key or "the list"
        faults = (
            f"In {path}, entry {number} of {place} {fault}"
            for number, (item, line) in enumerate(zip(items, lines, strict=True), 1)
            if (fault := _fault(item, line))
        )
        told = (*remarks[:_MAX_FAULTS], *itertools.islice(faults, _MAX_FAULTS))
        found[key or path.stem] = WildcardList(path, _options(filter(None, lines)), told)
    return found


def in_order(lines: Iterable[str]) -> tuple[str, ...]:
    """Sort and deduplicate options, so that a seed's choice does not depend on a file's order."""
    unique = set(lines)
    weighted = {line for line in unique if "::" in line and LINE_WEIGHT.match(line)}
    possible = (line for line in weighted if split_weight(line)[0])
    return (*sorted(possible), *sorted(unique - weighted))


def _parse_structured(path: Path, text: str, warn: Callable[[str], object]) -> Any:
    """Parse YAML or JSON with every scalar as a string, so `no` and `1.10` stay as written."""
    import yaml  # type: ignore[import-untyped]

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for name, value in pairs:
            if name in own:
                warn(f"{path} has {_short(name)} twice, and only the last counts. Rename one.")
            own[name] = value
        merged = own.pop("<<", [])  # YAML's way to take in other mappings
        for other in merged if isinstance(merged, list) else [merged]:
            own = other | own
        return own

    class Loader(yaml.BaseLoader):  # type: ignore[misc]
        def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, Any]:
            return mapping(self.construct_pairs(node, deep))

        def construct_sequence(self, node: Any, deep: bool = False) -> list[Any]:
            kept = (x for x in node.value if x.value not in ("~", "null") or x.style)
            return [self.construct_object(each, deep) for each in kept]

    is_json = path.suffix.lower() == ".json"
    try:
        if is_json:
            return json.loads(
                text or "{}", object_pairs_hook=mapping, parse_int=str, parse_float=str
            )
        return yaml.load(text, Loader)
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        cause = "damaged"
        if isinstance(error, json.JSONDecodeError):
            cause = f"{error.msg}, in line {error.lineno}"
        elif mark := getattr(error, "problem_mark", None):
            cause = f"{getattr(error, 'problem', '')}, in line {mark.line + 1}"
        message = f"{path} is not valid {'JSON' if is_json else 'YAML'}: {cause}."
        raise LongbrushError("bad_wildcard", message, "Put that right.") from error


def _line(entry: Any) -> str | None:
    """Format a list entry as one line with its weight in front; None if it is invalid."""
    weight = 1.0
    if isinstance(entry, dict):
        try:
            weight = float(entry.get("weight", 1))
        except (TypeError, ValueError):
            return None
        entry = entry.get("text") or entry.get("content")
    if not isinstance(entry, str) or not 0 <= weight < 1e9 or re.search("[\0\ud800-\udfff]", entry):
        return None
    head = "" if weight == 1 else f"{abs(weight):.9f}".rstrip("0").rstrip(".") + "::"
    return head + " ".join(" ".join(map(_uncommented, entry.split("\n"))).split())


def _fault(entry: Any, line: str | None) -> str:
    if line is None:
        return (
            "is left out, because it is neither text nor a `text` with a `weight` of 0 or more. "
            'Put a line that has a colon, or starts with a bracket, in "quotes".'
        )
    if isinstance(entry, dict) and (others := entry.keys() - {"weight", "text", "content"}):
        return f'has {_short(min(others))}, which is left out. Put a text with commas in "quotes".'
    return ""


def _uncommented(line: str) -> str:
    return _COMMENT.sub("", line.strip()).strip()


def _options(lines: Iterable[str]) -> tuple[str, ...]:
    kept = [line for line in lines if line.strip(",; \t")]
    if all(line.endswith(";") for line in kept):  # a spreadsheet's empty columns, and not ;_;
        kept = [line.rstrip("; ") for line in kept]
    # Any other #, as in C#, would turn the rest of the user's prompt into a comment.
    return in_order(re.sub(r"(?<!\\)#", r"\\#", line) for line in kept)


def _short(text: str) -> str:
    return f'"{text[:60]}…"' if len(text) > 60 else f'"{text}"'
