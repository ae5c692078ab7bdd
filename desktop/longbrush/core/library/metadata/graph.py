"""A ComfyUI graph, with traversals that terminate whatever its links are."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from longbrush.core.library.metadata.values import (
    MAX_METADATA_BYTES,
    Json,
    MetadataLimitError,
    as_object,
    as_text,
)
from longbrush.core.library.metadata.widgets import label
from longbrush.core.library.metadata.workflow import UNNAMED
from longbrush.core.library.metadata.workflow import from_layout as from_layout

MAX_NODES = 5000
MAX_DEPTH = 100
MAX_VISITS = 100_000
_HOLDERS = re.compile(r"(?i)_?(value|(\w+_)?(text|string|prompt)|int|float|number|bool(ean)?)")
_CONTROLS = ("control_after_generate", "text_0")
_SETTINGS = {"seed", "noise_seed", "steps", "cfg", "sampler_name", "scheduler", "ckpt_name"}
_SELECTORS = ("switch", "boolean", "select", "Input", "index")
_RELAYS = re.compile(r"(?i)show|display|previewany|reroute")


@dataclass(eq=False, slots=True)
class Node:
    """A graph node. `is_unnamed` is None in a graph that ran. In a saved workflow it tells whether
    the node has values that are missing from `inputs` because their names are unknown."""

    kind: str
    inputs: Json
    is_unnamed: bool | None = None

    @property
    def title(self) -> str:
        return as_text(self.kind[:80]) or "with no name"


class NodeLink(NamedTuple):
    node: Node
    slot: object


@dataclass(frozen=True)
class Unknown:
    """A value that the graph does not settle. `reason` completes `… cannot be read: `, and
    `maker` names the node that works the value out as it runs, if that is the reason."""

    reason: str
    maker: str | None = None

    @classmethod
    def at(cls, node: Node) -> "Unknown":
        """Explain why a value cannot be read from this node."""
        if node.is_unnamed:
            return cls(f"the saved workflow does not name the values of the node {node.title}")
        if is_switch(node):
            return cls(f"the graph does not say which way the node {node.title} is switched")
        return cls(f"the ComfyUI node {node.title} does not give a plain value", node.title)


def is_switch(node: Node) -> bool:
    return "switch" in node.kind[:200].lower() or "on_true" in node.inputs


class Graph:
    """A graph whose traversals step over relay nodes, and switches whose position is known."""

    def __init__(self, data: Json) -> None:
        if len(data) > MAX_NODES:
            raise MetadataLimitError(f"its ComfyUI graph has over {MAX_NODES:,} nodes")
        self.nodes = {
            key: Node(each["class_type"][:200], as_object(each.get("inputs")), each.get(UNNAMED))
            for key, each in data.items()
            if is_node(each)
        }
        self.understood: set[Node] = set()
        self._relayed: dict[Node, str | None] = {}
        self._visits = 0

    def visit(self, count: int = 1) -> None:
        """Count work against a limit: links that fan out and rejoin make countless paths."""
        self._visits += count
        if self._visits > MAX_VISITS:
            raise MetadataLimitError("its ComfyUI graph is too tangled to follow")

    def target(self, value: object) -> Node | None:
        """Return the node that a link starts at, without stepping over switches."""
        if type(value) is list and len(value) == 2:
            key = value[0] if type(value[0]) is str else label(value[0])
            return self.nodes.get(key) if key else None
        return None

    def follow(self, value: object, depth: int = 0) -> object:
        """Return a `NodeLink` to the node that makes an input's value, or the literal value."""
        while isinstance(value, list) and (node := self.target(value)):
            if node not in self._relayed:
                self._relayed[node] = None  # for a switch that selects by its own output
                self._relayed[node] = self._relay(node, depth + 1)
            if (name := self._relayed[node]) is None:
                return NodeLink(node, value[1])
            self.visit()
            value = node.inputs[name]
        return value

    def _relay(self, node: Node, depth: int) -> str | None:
        """Return the input that a node passes on unchanged, if that is all it does."""
        if not is_switch(node):
            if "anything" not in node.inputs and not _RELAYS.search(node.kind):
                return None
            linked = [name for name, value in node.inputs.items() if self.target(value)]
            return linked[0] if len(linked) == 1 else None
        selector = next((name for name in _SELECTORS if name in node.inputs), None)
        options = [name for name in node.inputs if name != selector]
        if selector is None:  # it takes the first input that is connected
            is_plain = all(name.startswith("any_") for name in options)
            return min(options, default=None) if is_plain else None
        position = self.lookup(node, selector, depth=depth)
        if isinstance(position, bool):
            chosen = [name for name in options if name.lower().endswith(str(position).lower())]
            if not chosen and node.kind == "ComfySwitchNode":  # it makes do with one input
                chosen = options
        else:
            number = str(position) if type(position) is int else None
            chosen = [name for name in options if re.sub(r"\D", "", name) == number]
        return chosen[0] if len(chosen) == 1 else None

    def link(self, node: Node | None, *names: str) -> NodeLink | None:
        """Return the first link among these inputs. A switch of unknown position has none."""
        inputs = node.inputs if node and not is_switch(node) else {}
        for name in names:
            if name in inputs and isinstance(link := self.follow(inputs[name]), NodeLink):
                return link
        return None

    def input_node(self, node: Node | None, *names: str) -> Node | None:
        """Return the node that feeds the first of these inputs that is linked."""
        link = self.link(node, *names)
        return link.node if link else None

    def input_nodes(self, node: Node) -> Iterator[tuple[str, Node]]:
        """Yield each linked input's name, and the node that feeds it."""
        self.visit(1 + len(node.inputs) // 8)
        for name, value in node.inputs.items():
            if type(value) is list and isinstance(link := self.follow(value), NodeLink):
                yield name, link.node

    def chain(self, node: Node | None, *names: str) -> list[Node]:
        """List the node and those upstream of it along these inputs."""
        nodes: dict[Node, None] = {}
        while node and node not in nodes:
            self.visit()
            nodes[node] = None
            node = self.input_node(node, *names)
        return list(nodes)

    def upstream(self, starts: Iterable[Node], apart_from: Iterable[str] = ()) -> Iterator[Node]:
        """Yield the nodes that feed `starts`, nearest first, skipping the inputs `apart_from`."""
        waiting = deque(starts)
        seen = set(waiting)
        while waiting:
            for name, target in self.input_nodes(waiting.popleft()):
                if name not in apart_from and target not in seen:
                    seen.add(target)
                    waiting.append(target)
                    yield target

    def value(self, node: Node | None, *names: str, depth: int = 0) -> object:
        """Return an input's value, through constant nodes; None where a node computes it."""
        found = node and self.lookup(node, *names, depth=depth)
        return None if isinstance(found, Unknown) else found

    def lookup(self, node: Node, *names: str, depth: int = 0) -> object:
        """Return the value of the first of these inputs that the node has, or an `Unknown`."""
        name = next((name for name in names if name in node.inputs), None)
        if name is None or depth > MAX_DEPTH:
            return Unknown.at(node)
        value = self.follow(node.inputs[name], depth)
        if not isinstance(value, NodeLink):
            self.visit(len(value) // 1000 if isinstance(value, str) else 0)
            if isinstance(value, str | int | float):
                return value
            return Unknown(f"the ComfyUI node {node.title} holds no value that is certain")
        self.visit(1 + len(value.node.inputs) // 8)
        found = self._output_value(value.node, name, depth + 1)
        if not isinstance(found, Unknown):
            self.understood.add(value.node)
        return found

    def _output_value(self, source: Node, name: str, depth: int) -> object:
        """Return the value that `source` gives to the input `name`."""
        if source.kind in ("StringConcatenate", "StringReplace"):
            return self._evaluate_string(source, depth)
        if "populated_text" in source.inputs:  # a wildcard node keeps what it chose
            return self.lookup(source, "populated_text", depth=depth)
        keys = [key for key in source.inputs if key not in _CONTROLS]
        if len(keys) == 1 and not source.is_unnamed:
            is_plain = not isinstance(source.inputs[keys[0]], list) or keys[0] == "value"
            is_seed = "seed" in name and "seed" in keys[0][:80].lower()
            if is_plain and (keys[0] == name or is_seed or _HOLDERS.fullmatch(keys[0][:80])):
                return self.lookup(source, keys[0], depth=depth)
        is_panel = len(_SETTINGS.intersection(keys)) > 1 or name in source.kind.lower()
        if (name in _SETTINGS and is_panel) or source.kind == "WanCameraEmbedding":
            return self.lookup(source, name, depth=depth)
        return Unknown.at(source)

    def _evaluate_string(self, source: Node, depth: int) -> object:
        """Evaluate a StringConcatenate or StringReplace node."""
        is_join = source.kind == "StringConcatenate"
        keys = ("string_a", "delimiter", "string_b") if is_join else ("string", "find", "replace")
        parts = []
        for key in keys:
            if not isinstance(part := self.lookup(source, key, depth=depth), str):
                return part if isinstance(part, Unknown) else Unknown.at(source)
            parts.append(part)
        first, second, third = parts
        length = len(first) + len(second) + len(third) * (1 if is_join else first.count(second))
        if length > MAX_METADATA_BYTES // 64:
            raise MetadataLimitError("its ComfyUI graph builds too long a prompt")
        self.visit(length // 1000)
        return "".join(parts) if is_join else first.replace(second, third)


def is_node(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("class_type"), str)
