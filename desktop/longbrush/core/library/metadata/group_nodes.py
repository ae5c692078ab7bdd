"""ComfyUI's group nodes, the forerunners of subgraphs, rewritten as subgraphs."""

import re
from typing import Any

from longbrush.core.library.metadata.values import Json
from longbrush.core.library.metadata.widgets import (
    label,
    mapping,
    named_values,
    objects,
    sequence,
    widget_values,
)

SUBGRAPH_INPUTS = "-10"  # the id that links from a subgraph's inputs start at
_FIRST_WITH_SUBGRAPHS = (1, 24)
Slot = tuple[str, str]  # a member's index and a slot's


def as_subgraph(group: Json, instance: Json, editor_version: str) -> Json | None:
    """Convert a group to a subgraph with this instance's values; None if the slots do not fit."""
    members: list[Json] = [
        each | {"id": at, "inputs": [dict(slot, link=None) for slot in objects(each.get("inputs"))]}
        for at, each in enumerate(objects(group.get("nodes")))
    ]
    rows = [list(map(label, row[:4])) for row in map(sequence, sequence(group.get("links")))]
    inner = {(row[2], row[3]): (row[0], row[1]) for row in rows if len(row) == 4 and row[0]}
    links: list[list[Any]] = []

    def connect(slot: Json, origin: tuple[object, object]) -> None:
        slot["link"] = len(links)
        links.append([len(links), *origin])

    free = []
    for member in members:
        for at, slot in enumerate(member["inputs"]):
            if origin := inner.get((str(member["id"]), str(at))):
                connect(slot, origin)
            elif "widget" not in slot and _shown(group, member, "input", slot.get("name"), True):
                free.append(slot)
    version = tuple(map(int, re.findall(r"[0-9]+", editor_version)))
    _share_values(members, instance, version < _FIRST_WITH_SUBGRAPHS)
    given = objects(instance.get("inputs"))
    sockets = [at for at, slot in enumerate(given) if "widget" not in slot]
    exposed = _outputs(group, members, inner)
    if len(sockets) != len(free) or len(exposed) != len(objects(instance.get("outputs"))):
        return None
    for at, slot in zip(sockets, free, strict=True):
        connect(slot, (SUBGRAPH_INPUTS, at))
    owners: dict[str, list[Json]] = {}
    for member in members:
        for name in named_values(member):
            owners.setdefault(name, []).append(member)
    for at, slot in enumerate(given):
        if "widget" in slot and slot.get("link") is not None:
            if len(found := owners.get(name := label(slot.get("name")), [])) != 1:
                return None
            found[0]["inputs"].append(added := {"name": name})
            connect(added, (SUBGRAPH_INPUTS, at))
    outputs = [{"linkIds": [len(links) + at]} for at in range(len(exposed))]
    links += [[len(links) + at, *origin] for at, origin in enumerate(exposed)]
    return {"nodes": members, "links": links, "inputs": given, "outputs": outputs}


def _shown(group: Json, member: Json, side: str, slot: object, usually: bool) -> bool:
    config = mapping(mapping(group.get("config")).get(str(member["id"])))
    return bool(mapping(mapping(config.get(side)).get(label(slot))).get("visible", usually))


def _outputs(group: Json, members: list[Json], inner: dict[Slot, Slot]) -> list[Slot]:
    """List the members' outputs that no member uses, or that were in use outside the group."""
    external = {tuple(map(label, sequence(row)[:2])) for row in sequence(group.get("external"))}
    hidden = set(inner.values()) - external
    return [
        slot
        for member in members
        for at in range(len(sequence(member.get("outputs"))))
        if _shown(group, member, "output", at, (slot := (str(member["id"]), str(at))) not in hidden)
    ]


def _share_values(members: list[Json], instance: Json, may_differ: bool) -> None:
    """Copy the instance's values to the members, whose own date from when they were grouped.

    They come in the members' order, with those of widgets that were made into inputs last. If
    they do not line up, every value is left unknown. So is one that differs from the member's,
    unless `may_differ`: editors that have subgraphs may run either.
    """
    plain, converted = [], []
    for member in members:
        names = list(named_values(member))
        member["widgets_values"] = values = widget_values(member)
        member.pop("widgets_values_named", None)
        slots = {label(each.get("name")): each for each in member["inputs"] if "widget" in each}
        for at in range(len(values)):
            if (slot := slots.get(names[at]) if at < len(names) else None) is None:
                plain.append((values, at))
            elif slot["link"] is None:
                converted.append((values, at))
    places, given = plain + converted, widget_values(instance)
    fits = len(places) == len(given) and all(
        isinstance(values[at], str) == isinstance(value, str)
        for (values, at), value in zip(places, given, strict=True)
    )
    for number, (values, at) in enumerate(places):
        is_same = fits and isinstance(values[at], str | int | float) and values[at] == given[number]
        values[at] = given[number] if is_same or (fits and may_differ) else None
