"""The settings of a ComfyUI graph's first pass, found by following links from what was saved."""

import re

from longbrush.core.library.metadata.facts import COMFYUI, Facts, LoraUse
from longbrush.core.library.metadata.graph import CLIP_INPUTS, MAX_DEPTH, Graph, Node
from longbrush.core.library.metadata.values import (
    Json,
    as_name,
    as_number,
    as_object,
    as_whole,
    gather,
    lora_use,
)

OTHER_NODES = "Other nodes"
_TEXTS = ("populated_text", "text", "text_g", "t5xxl", "prompt", "text_l", "clip_l")
_NOT_PICTURES = ("positive", "negative", "model", "guider", "sigmas", "clip")
_JOINS = (("conditioning_to", "conditioning_from"), ("conditioning_1", "conditioning_2"))
# Nodes that Longbrush has its own form of, so that there is nothing to say about them.
_ORDINARY = re.compile(
    r"(KSampler(Advanced|Select)?|SamplerCustom(Advanced)?|RandomNoise|Basic(Guider|Scheduler)"
    r"|CFGGuider|FluxGuidance|CLIPTextEncode(SDXL(Refiner)?|Flux|SD3)?|CLIPSetLastLayer"
    r"|Conditioning(ZeroOut|Concat)|CheckpointLoader(Simple)?|UNETLoader|UnetLoaderGGUF"
    r"|(Dual|Triple)?CLIPLoader(GGUF)?|VAE(Loader|(De|En)code(Tiled)?)|Empty\w*LatentImage"
    r"|LoadImage|Reroute)\Z"
)


def read_graph(data: Json) -> Facts:
    return _Reading(Graph(data)).facts()


def _is_sampler(node: Node) -> bool:
    inputs = node.inputs
    if "sigmas" in inputs:
        return "latent_image" in inputs
    return "steps" in inputs and "cfg" in inputs and ("positive" in inputs or "model" in inputs)


class _Reading:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._settings: Json = {}
        self._warnings: list[str] = []
        self._encoders: list[Node] = []

    def facts(self) -> Facts:
        graph = self._graph
        passes, used = self._passes()
        if not passes:
            message = "The ComfyUI graph has no sampler that Longbrush knows how to read."
            return gather(COMFYUI, {}, {}, warnings=[message])
        first = passes[0]
        guider, sigmas = graph.behind(first, "guider") or first, graph.behind(first, "sigmas")
        model, loras = self._model(first)
        values = {
            "prompt": self._prompt(guider, "positive", "conditioning", "cond1"),
            "negative_prompt": self._prompt(guider, "negative"),
            "seed": graph.value(graph.behind(first, "noise") or first, "seed", "noise_seed"),
            "steps": graph.value(sigmas or first, "steps"),
            "cfg": graph.value(guider, "cfg"),
            "sampler": graph.value(graph.behind(first, "sampler") or first, "sampler_name"),
            "schedule": graph.value(sigmas or first, "scheduler"),
            "model": model,
            "size": self._size(first, sigmas),
            "clip_skip": self._clip_skip(),
        }
        self._later_passes(passes, model, values["steps"])
        self._the_rest(used)
        return gather(COMFYUI, values, self._settings, loras, self._warnings)

    def _passes(self) -> tuple[list[Node], list[Node]]:
        """The samplers that led to the picture, first to last, and all the nodes that did."""
        graph, nodes = self._graph, list(self._graph.nodes.values())
        outputs = [node for node in nodes if graph.behind(node, "images")]
        saved = [node for node in outputs if "save" in node.kind.lower()]
        for ends in (saved, [node for node in outputs if "preview" in node.kind.lower()]):
            lines = [passes for end in ends if (passes := self._passes_behind(end))]
            if lines:
                used = list(graph.upstream(ends))
                break
        else:
            used = nodes
            lines = [[*self._passes_behind(node), node] for node in nodes if _is_sampler(node)]
        if len({passes[0] for passes in lines}) > 1:
            self._warnings.append(
                "The ComfyUI graph draws several separate pictures and does not say which this "
                "is, so these settings may be another's."
            )
        return max(lines, key=len, default=[]), used

    def _passes_behind(self, node: Node) -> list[Node]:
        passes = [node]
        while earlier := next(
            filter(_is_sampler, self._graph.upstream(passes[:1], _NOT_PICTURES)), None
        ):
            if earlier in passes:
                break
            passes.insert(0, earlier)
        return passes[:-1]

    def _prompt(self, guider: Node, role: str, *other_names: str) -> object:
        source = self._graph.behind(guider, role, *other_names)
        text = self._text(source, role, ()) if source else self._graph.value(guider, role)
        if source and text is None:
            self._warnings.append(
                f"The {role} prompt comes from a custom node, and is not in the file as text."
            )
        return text

    def _text(self, node: Node | None, role: str, path: tuple[Node, ...]) -> str | None:
        graph = self._graph
        if node is None or node in path or len(path) > MAX_DEPTH:
            return None
        path = (*path, node)
        graph.visit(len(path))
        if node.kind == "ConditioningZeroOut":
            return ""
        if "guidance" in node.inputs and role == "positive":
            self._settings["Distilled CFG Scale"] = graph.value(node, "guidance")
        for names in _JOINS:
            if names[0] in node.inputs:
                texts = [self._text(graph.behind(node, name), role, path) for name in names]
                parts = dict.fromkeys(text for text in texts if text)
                graph.visit(sum(map(len, parts)) // 100)
                joint = " BREAK " if node.kind == "ConditioningConcat" else "\n"
                return None if None in texts else joint.join(parts)
        if onward := graph.behind(node, role, "conditioning"):
            return self._text(onward, role, path)
        self._encoders.append(node)
        given = (graph.value(node, name) for name in (role, *_TEXTS) if name in node.inputs)
        found = list(dict.fromkeys(each.strip() for each in given if isinstance(each, str)))
        filled = [text for text in found if text] or found
        if len(filled) > 1 and "populated_text" not in node.inputs:
            self._settings[f"Second {role} prompt"] = filled[1]
        return next(iter(filled), None)

    def _model(self, sampler: Node) -> tuple[object, list[LoraUse | None]]:
        graph, name = self._graph, None
        loras: list[LoraUse | None] = []
        for node in reversed(graph.chain(sampler, "guider", "model", "model1")):
            name = name or graph.value(node, "ckpt_name", "unet_name")
            if found := self._loras(node):
                graph.understood.add(node)
                loras += [lora for lora in found if lora and (lora.weight or lora.text_weight)]
        return name, loras

    def _loras(self, node: Node) -> list[LoraUse | None]:
        value = self._graph.value
        if "lora_name" in node.inputs:
            weight = value(node, "strength_model", "lora_model_strength")
            text_weight = value(node, "strength_clip", "lora_clip_strength")
            if node.kind == "LoraLoaderModelOnly":
                text_weight = 0
            return [lora_use(value(node, "lora_name"), weight, None, text_weight)]
        loras = []
        for key, each in node.inputs.items():  # the stacks of several in one node
            if not key.startswith("lora_"):
                continue
            if not (row := as_object(each)):
                weight = node.inputs.get(f"strength_{key[5:]}")
                loras += [] if weight is None else [lora_use(each, weight)]
            elif row.get("on"):
                weights = row.get("strength"), None, row.get("strengthTwo")
                loras.append(lora_use(row.get("lora"), *weights))
        return loras

    def _size(self, sampler: Node, sigmas: Node | None) -> tuple[object, object] | None:
        graph = self._graph
        latent = graph.chain(sampler, "latent_image", "samples")[-1]
        denoise = as_number(graph.value(sigmas or sampler, "denoise"))
        if "pixels" in latent.inputs or (denoise is not None and denoise < 1):
            self._settings["Denoising strength"] = f"{1 if denoise is None else denoise:g}"
        if (as_whole(graph.value(latent, "batch_size")) or 1) > 1:
            self._settings["Batch size"] = graph.value(latent, "batch_size")
        width, height = (
            graph.value(latent, side, f"empty_latent_{side}") for side in ("width", "height")
        )
        return None if width is None or height is None else (width, height)

    def _clip_skip(self) -> int | None:
        for node in self._graph.chain(next(iter(self._encoders), None), "clip"):
            if layer := as_number(self._graph.value(node, "stop_at_clip_layer", "clip_skip")):
                return int(abs(layer))
        return None

    def _later_passes(self, passes: list[Node], model: object, steps: object) -> None:
        """A second sampler that carries on with another model is a refiner."""
        graph, later = self._graph, passes[1:]
        switch, total = as_whole(graph.value(passes[0], "end_at_step")), as_whole(steps)
        if later and switch and total and switch < total:
            refiner = as_name(self._model(later[0])[0])
            if refiner and refiner != model:
                self._settings |= {"Refiner": refiner, "Refiner switch at": f"{switch / total:g}"}
                later = later[1:]
        if later:
            self._settings["Later passes"] = len(later)

    def _the_rest(self, used: list[Node]) -> None:
        graph = self._graph
        for node in used:
            if node.kind == "VAELoader":
                self._settings["VAE"] = as_name(graph.value(node, "vae_name"))
        loaders = [node for node in used if re.fullmatch(r"\w*CLIPLoader(GGUF)?", node.kind)]
        names = [as_name(graph.value(node, key)) for node in loaders for key in CLIP_INPUTS]
        for number, name in enumerate(dict.fromkeys(filter(None, names)), 1):
            self._settings[f"Module {number}"] = name  # as Forge calls them
        others = [
            node.kind
            for node in used
            if node not in graph.understood
            and not _ORDINARY.match(node.kind)
            and "images" not in node.inputs
        ]
        if others:
            self._settings[OTHER_NODES] = ", ".join(sorted(set(others)))
