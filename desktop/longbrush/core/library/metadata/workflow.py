"""A workflow saved by ComfyUI's editor, flattened into the graph that the editor would run."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from longbrush.core.library.metadata.group_nodes import SUBGRAPH_INPUTS, as_subgraph
from longbrush.core.library.metadata.values import Json, MetadataLimitError
from longbrush.core.library.metadata.widgets import (
    label,
    mapping,
    named_values,
    objects,
    sequence,
    widget_values,
)

MAX_NESTING = 20
MAX_WORK = 300_000
UNNAMED = "has_unnamed_values"  # a key that each flattened node gains
_MUTED, _BYPASSED = 2, 4
_SETTERS, _GETTERS = ("SetNode", "easy setNode"), ("GetNode", "easy getNode")


@dataclass(eq=False)
class _WorkflowScope:
    """The workflow itself, or one use of a subgraph."""

    definition: Json
    prefix: str = ""
    outside: "_WorkflowNode | None" = None
    nodes: "dict[str, _WorkflowNode]" = field(default_factory=dict)
    setters: "dict[str, _WorkflowNode]" = field(default_factory=dict)
    links: dict[str, tuple[str, object]] = field(default_factory=dict)  # origin node and slot


@dataclass(eq=False)
class _WorkflowNode:
    data: Json
    scope: _WorkflowScope
    id: str
    kind: str
    inputs: list[Json]
    values: Json
    inside: _WorkflowScope | None = None
    by_name: dict[str, Json] = field(default_factory=dict)

    @property
    def is_running(self) -> bool:
        return self.data.get("mode") not in (_MUTED, _BYPASSED)

    @property
    def first_value(self) -> object:
        return next(iter(sequence(self.data.get("widgets_values"))), None)

    def slots(self) -> list[Json]:
        """The inputs as the editor numbers them. The file may leave out widgets with no link."""
        types = {str: "STRING", bool: "BOOLEAN"}
        widgets = [
            self.by_name.get(name) or {"name": name, "type": types.get(type(value), "?")}
            for name, value in self.values.items()
        ]
        sockets = [each for each in self.inputs if "widget" not in each]
        return sockets + widgets if widgets else self.inputs


def from_layout(workflow: Json) -> Json:
    """Flatten a workflow to the form of a `prompt`: no subgraphs, reroutes or bypassed nodes."""
    return _WorkflowFlattener(workflow).graph()


def _member(members: object, index: object) -> Json:
    listed = sequence(members)
    return mapping(listed[index]) if isinstance(index, int) and 0 <= index < len(listed) else {}


class _WorkflowFlattener:
    def __init__(self, workflow: Json) -> None:
        self._work = 0
        subgraphs = objects(mapping(workflow.get("definitions")).get("subgraphs"))
        self._subgraphs = {label(each.get("id")): each for each in subgraphs}
        self._extra = mapping(workflow.get("extra"))
        self._root = self._expand(_WorkflowScope(workflow), 0)

    def _spend(self, *parts: object) -> None:
        """Count work against a limit: nested subgraphs can expand into countless nodes."""
        self._work += 1 + sum(len(part) for part in parts if isinstance(part, list | dict))
        if self._work > MAX_WORK:
            raise MetadataLimitError("its ComfyUI workflow is too tangled to follow")

    def _expand(self, scope: _WorkflowScope, depth: int) -> _WorkflowScope:
        if depth > MAX_NESTING:
            cause = f"its ComfyUI workflow nests subgraphs over {MAX_NESTING} deep"
            raise MetadataLimitError(cause)
        self._spend(*scope.definition.values(), scope.definition)
        for link in sequence(scope.definition.get("links")):
            keys = ("id", "origin_id", "origin_slot")
            row = [link.get(key) for key in keys] if isinstance(link, dict) else sequence(link)
            if len(row) > 2 and label(row[0]):
                scope.links[label(row[0])] = label(row[1]), _index(row[2])
        for data in objects(scope.definition.get("nodes")):
            self._spend(*data.values(), data)
            kind, inputs = label(data.get("type")), list(map(dict, objects(data.get("inputs"))))
            key = label(data.get("id"))
            node = _WorkflowNode(data, scope, scope.prefix + key, kind, inputs, {})
            scope.nodes[key] = node
            node.by_name = {label(each.get("name")): each for each in inputs}
            if kind in _SETTERS:
                scope.setters[label(node.first_value)] = node
            definition = self._subgraphs.get(kind) or self._group(node)
            if definition and node.is_running:
                inside = _WorkflowScope(definition, f"{node.id}:", node)
                node.inside = self._expand(inside, depth + 1)
                if kind in self._subgraphs:
                    self._promote(node, node.inside)
            elif kind not in _GETTERS:
                node.values = named_values(data)
        self._link_everywhere(scope)
        return scope

    def _link_everywhere(self, scope: _WorkflowScope) -> None:
        """Add the links that Use Everywhere nodes make, which the file lists separately."""
        for link in objects(mapping(scope.definition.get("extra")).get("ue_links")):
            node = scope.nodes.get(label(link.get("downstream")))
            self._spend(node and node.inputs, node and node.values)
            slot = _member(node and node.slots(), link.get("downstream_slot"))
            if node and slot and slot.get("link") is None:
                key = f"everywhere {len(scope.links)}"
                node.by_name.setdefault(label(slot.get("name")), slot)["link"] = key
                scope.links[key] = label(link.get("upstream")), _index(link.get("upstream_slot"))

    def _group(self, node: _WorkflowNode) -> Json | None:
        if not node.kind.startswith(("workflow>", "workflow/")):
            return None
        group = mapping(mapping(self._extra.get("groupNodes")).get(node.kind[len("workflow>") :]))
        self._spend(*group.values())
        for member in objects(group.get("nodes")):
            self._spend(*member.values(), member)
        version = label(self._extra.get("frontendVersion"))
        return as_subgraph(group, node.data, version) if group else None

    def _promote(self, node: _WorkflowNode, inside: _WorkflowScope) -> None:
        """Give a subgraph's node the values of its widgets, by the names of its inputs."""
        widgets = {
            label(slot.get("link")): (each, name)
            for each in inside.nodes.values()
            for name, slot in each.by_name.items()
            if "widget" in slot
        }
        names = []
        for slot in objects(inside.definition.get("inputs")):
            self._spend(slot.get("linkIds"))
            keys = map(label, sequence(slot.get("linkIds")))
            if first := next((widgets[key] for key in keys if key in widgets), None):
                names.append(name := label(slot.get("name")))
                node.values[name] = first[0].values.get(first[1])
        proxies = mapping(node.data.get("properties")).get("proxyWidgets")
        places = sequence(proxies) or [["-1", name] for name in names]
        for place, value in zip(places, sequence(node.data.get("widgets_values")), strict=False):
            owner, name = [*map(label, sequence(place)[:2]), "", ""][:2]
            holder = node if owner == "-1" else inside.nodes.get(owner)
            if holder and value is not None and name in holder.values:
                holder.values[name] = value

    def graph(self) -> Json:
        graph: Json = {}
        for node in self._running(self._root):
            inputs = {name: _literal(value) for name, value in node.values.items()}
            for name, slot in node.by_name.items():
                if (source := self._source(node.scope, slot)) is not None:
                    inputs[name] = source
            values = () if node.values or node.kind in _GETTERS else widget_values(node.data)
            is_unnamed = any(value is not None for value in values)
            graph[node.id] = {"class_type": node.kind, "inputs": inputs, UNNAMED: is_unnamed}
        return graph

    def _running(self, scope: _WorkflowScope) -> Iterator[_WorkflowNode]:
        for node in scope.nodes.values():
            if node.inside:
                yield from self._running(node.inside)
            elif node.is_running and node.kind not in ("Reroute", "PrimitiveNode", *_SETTERS):
                yield node

    def _source(self, scope: _WorkflowScope, slot: Json) -> object:
        """Resolve an input to a link to a running node, a value, or None."""
        wanted = label(slot.get("type"))
        while link := scope.links.get(label(slot.get("link"))):
            self._spend()
            (origin, index), outside = link, scope.outside
            if origin == SUBGRAPH_INPUTS and outside:
                name = label(_member(scope.definition.get("inputs"), index).get("name"))
                scope, slot = outside.scope, outside.by_name.get(name, {})
                if label(slot.get("link")) not in scope.links:
                    return _literal(outside.values.get(name))
            elif (node := scope.nodes.get(origin)) is None:
                break
            elif node.kind == "PrimitiveNode":
                return _literal(node.first_value)
            elif node.data.get("mode") == _MUTED:
                break
            elif node.kind in ("Reroute", *_SETTERS):
                slot = _member(node.inputs, 0)
            elif node.kind in _GETTERS:
                if (setter := _setter(scope, label(node.first_value))) is None:
                    return [node.id, index]  # so that the widget's stale value is not taken
                scope, slot = setter.scope, _member(setter.inputs, 0)
            elif not node.is_running:
                self._spend(node.inputs, node.values)
                slot = _bypass(node, index, wanted)
            elif node.inside:
                scope = node.inside
                keys = sequence(_member(scope.definition.get("outputs"), index).get("linkIds"))
                self._spend(keys)
                slot = {"link": next((key for key in keys if label(key) in scope.links), None)}
            else:
                return [node.id, index]
        return None


def _index(slot: object) -> int | None:
    return int(text) if (text := label(slot)).isdecimal() else None


def _literal(value: object) -> object:
    """Wrap a list value as ComfyUI does, so that it is not taken for a link."""
    return {"__value__": value} if isinstance(value, list) else value


def _setter(scope: _WorkflowScope, name: str) -> _WorkflowNode | None:
    while name not in scope.setters and scope.outside:
        scope = scope.outside.scope
    return scope.setters.get(name)


def _bypass(node: _WorkflowNode, index: object, wanted: str) -> Json:
    """Return the input that a bypassed node passes on: the one opposite if it fits, or another."""
    slots = node.slots()
    given = label(_member(node.data.get("outputs"), index).get("type"))
    if given != "*" and wanted in ("*", ""):
        wanted = given

    def fits(slot: Json) -> bool:
        kinds = set(label(slot.get("type")).split(","))
        return "*" in (*kinds, wanted) or bool(kinds & {given, *wanted.split(",")})

    exact = [each for each in slots if each.get("type") == wanted]
    return next((x for x in (_member(slots, index), *exact, *slots) if x and fits(x)), {})
