"""A ComfyUI graph, and ways to walk it that end whatever its links are."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from longbrush.core.library.metadata.values import (
    MAX_METADATA_BYTES,
    Json,
    TooMuchError,
    as_list,
    as_name,
    as_object,
)

MAX_NODES = 5000
MAX_DEPTH = 100
MAX_VISITS = 100_000
_HOLDERS = ("value", "Value", "text", "string", "prompt", "seed", "noise_seed", "int", "float")
_CONTROLS = ("control_after_generate", "text_0")
# The editor's layout has values by position only. None is a control that is not an input.
CLIP_INPUTS = ("clip_name", "clip_name1", "clip_name2", "clip_name3")
_SAMPLING = ("steps", "cfg", "sampler_name", "scheduler")
_WIDGETS: dict[str, tuple[str | None, ...]] = {
    "KSampler": ("seed", None, *_SAMPLING, "denoise"),
    "KSamplerAdvanced": (None, "noise_seed", None, *_SAMPLING, "start_at_step", "end_at_step"),
    "SamplerCustom": (None, "noise_seed", None, "cfg"),
    "RandomNoise": ("noise_seed",),
    "KSamplerSelect": ("sampler_name",),
    "BasicScheduler": ("scheduler", "steps", "denoise"),
    "SDTurboScheduler": ("steps",),
    "CFGGuider": ("cfg",),
    "FluxGuidance": ("guidance",),
    "CLIPTextEncode": ("text",),
    "CLIPSetLastLayer": ("stop_at_clip_layer",),
    "CheckpointLoaderSimple": ("ckpt_name",),
    "UNETLoader": ("unet_name",),
    "VAELoader": ("vae_name",),
    "CLIPLoader": CLIP_INPUTS[:1],
    "DualCLIPLoader": CLIP_INPUTS[1:3],
    "TripleCLIPLoader": CLIP_INPUTS[1:],
    "LoraLoader": ("lora_name", "strength_model", "strength_clip"),
    "LoraLoaderModelOnly": ("lora_name", "strength_model"),
    "EmptyLatentImage": ("width", "height", "batch_size"),
    "EmptySD3LatentImage": ("width", "height", "batch_size"),
    "PrimitiveNode": ("value",),
}
_MUTED, _BYPASSED = 2, 4


@dataclass(eq=False, slots=True)
class Node:
    kind: str
    inputs: Json


class Graph:
    def __init__(self, data: Json) -> None:
        if len(data) > MAX_NODES:
            raise TooMuchError(f"its ComfyUI graph has over {MAX_NODES:,} nodes")
        self.nodes = {
            key: Node(each["class_type"], as_object(each.get("inputs")))
            for key, each in data.items()
            if is_node(each)
        }
        self.understood: set[Node] = set()
        self._visits = 0

    def visit(self, count: int = 1) -> None:
        """Links that fan out and join again can make few nodes into countless paths."""
        self._visits += count
        if self._visits > MAX_VISITS:
            raise TooMuchError("its ComfyUI graph is too tangled to follow")

    def _target(self, value: object) -> Node | None:
        if type(value) is list and len(value) == 2 and type(value[0]) in (str, int):
            return self.nodes.get(str(value[0]))
        return None

    def behind(self, node: Node | None, *names: str) -> Node | None:
        """The node that feeds the first of these inputs that is linked."""
        for name in names if node else ():
            if node and (target := self._target(node.inputs.get(name))):
                return target
        return None

    def chain(self, node: Node | None, *names: str) -> list[Node]:
        """The node, and those behind it along these inputs."""
        nodes: dict[Node, None] = {}
        while node and node not in nodes:
            self.visit()
            nodes[node] = None
            node = self.behind(node, *names)
        return list(nodes)

    def upstream(self, starts: Iterable[Node], apart_from: Iterable[str] = ()) -> Iterator[Node]:
        """The nodes that feed `starts`, nearest first, but not through the inputs `apart_from`."""
        waiting = deque(starts)
        seen = set(waiting)
        while waiting:
            inputs = waiting.popleft().inputs
            self.visit(1 + len(inputs) // 8)
            for name, value in inputs.items():
                if type(value) is not list or name in apart_from:
                    continue
                if (target := self._target(value)) and target not in seen:
                    seen.add(target)
                    waiting.append(target)
                    yield target

    def value(self, node: Node | None, *names: str, depth: int = 0) -> object:
        """An input's value, through nodes that only hold one. None where a node computes it."""
        name = next((name for name in names if node and name in node.inputs), None)
        if node is None or name is None or depth > MAX_DEPTH:
            return None
        if not isinstance(value := node.inputs[name], list):
            return value
        self.visit()
        source = self._target(value)
        found = source and self._held(source, name, depth + 1)
        if source and found is not None:
            self.understood.add(source)
        return found

    def _held(self, source: Node, name: str, depth: int) -> object:
        if source.kind == "StringConcatenate":
            keys = ("string_a", "delimiter", "string_b")
            parts = [self.value(source, key, depth=depth) for key in keys]
            texts = [part for part in parts if isinstance(part, str)]
            if sum(map(len, texts)) > MAX_METADATA_BYTES // 64:
                raise TooMuchError("its ComfyUI graph builds too long a prompt")
            return "".join(texts) if len(texts) == len(keys) else None
        if "populated_text" in source.inputs:  # a wildcard node keeps what it chose
            return self.value(source, "populated_text", depth=depth)
        if len(source.inputs) <= 1 + sum(control in source.inputs for control in _CONTROLS):
            return self.value(source, name, *_HOLDERS, depth=depth)
        is_setting = name in (*_SAMPLING, "seed", "noise_seed", "ckpt_name")
        return self.value(source, name, depth=depth) if is_setting else None


def is_node(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("class_type"), str)


def from_layout(workflow: Json) -> Json:
    """The editor's layout as a graph, as far as ComfyUI's own nodes go."""
    nodes = [as_object(node) for node in as_list(workflow.get("nodes"))]
    links = {
        str(x[0]): [str(x[1]), x[2]] for x in map(as_list, as_list(workflow.get("links"))) if x[2:]
    }
    graph: Json = {}
    passes: Json = {}  # what a bypassed node or a reroute hands on, by its outputs
    for node in nodes:
        kind, key = as_name(node.get("type")) or "", str(node.get("id"))
        linked = [
            (each, links[str(each.get("link"))])
            for each in map(as_object, as_list(node.get("inputs")))
            if str(each.get("link")) in links
        ]
        if kind == "Reroute" or node.get("mode") == _BYPASSED:
            by_type = {str(each.get("type")): link for each, link in reversed(linked)}
            for slot, output in enumerate(map(as_object, as_list(node.get("outputs")))):
                passes[f"{key} {slot}"] = by_type.get(str(output.get("type")), by_type.get("*"))
        elif node.get("mode") != _MUTED:
            values = zip(_WIDGETS.get(kind, ()), as_list(node.get("widgets_values")), strict=False)
            inputs = {name: value for name, value in values if name}
            inputs |= {str(each.get("name")): link for each, link in linked}
            graph[key] = {"class_type": kind, "inputs": inputs}
    for link in links.values():  # in place, since the inputs hold these very lists
        for _ in range(MAX_DEPTH):
            if not (onward := passes.get(f"{link[0]} {link[1]}")):
                break
            link[:] = onward
    return graph
