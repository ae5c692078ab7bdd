"""Reading a LoRA file and matching its layers to a model's, before any weight is touched."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.picture import LoraEffect
from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.probe.header import read_header
from longbrush_agent.contract.probe.lora_names import (
    BUNDLE_PREFIX,
    NETWORK,
    LoraKey,
    flatten,
    read_key,
)
from longbrush_agent.contract.recipe import Lora
from longbrush_agent.worker.adapters.changes import Change
from longbrush_agent.worker.adapters.embeddings import Embedding, embedding_from
from longbrush_agent.worker.engine.model import Model
from longbrush_agent.worker.loading.names import plain
from longbrush_agent.worker.loading.packed import PackedLinear
from longbrush_agent.worker.loading.parts import path_of, reading
from longbrush_agent.worker.loading.tensors import open_tensors


@dataclass
class Edit:
    """A change at a strength, for the modules whose rows the file stacks."""

    modules: list[Any]
    swapped: bool
    change: Change
    strength: float


@dataclass
class MatchedLora:
    effect: LoraEffect
    edits: list[Edit]
    embeddings: dict[str, Embedding]
    warnings: list[str] = field(default_factory=list)


def weight_shape(module: Any) -> tuple[int, ...]:
    return module.packed.shape if isinstance(module, PackedLinear) else tuple(module.weight.shape)


def match_lora(lora: Lora, files: Manifest, model: Model) -> MatchedLora:
    assert files.main
    with reading(f"The LoRA {lora.name}"):
        layers, bundled, strays = _sorted_out(open_tensors(path_of(files.main)))
        config = _peft_config(files)
        embeddings = {name.lower(): embedding_from(tensors) for name, tensors in bundled.items()}
    edits, unmatched, uncut, matched = [], [], 0, 0
    for (target, name), tensors in layers.items():
        network = model.lora_target(target)
        layer = model.parts.tables.get(network, {}).get(plain(name))
        modules = [network.get_submodule(path) for path in layer.paths] if layer else []
        if not layer or not all(
            hasattr(type(m), "weight") or "weight" in m._parameters for m in modules
        ):
            unmatched.append(name)
            continue
        shapes = [weight_shape(module) for module in modules]
        change = Change(tensors, (sum(shape[0] for shape in shapes), *shapes[0][1:]))
        change.scale = _peft_scale(config, target, name, tensors)
        try:
            change.check()
            if change.bias() is not None and any(m.bias is None for m in modules):
                raise ValueError("changes a bias that the model does not have")
        except ValueError as error:
            raise _misfit(lora, model, f"its layer {name} {error}") from error
        uncut += lora.rank is not None and not change.cut_rank(lora.rank)
        strength, matched = lora.weight if target == NETWORK else lora.text_weight, matched + 1
        if strength and not change.is_zero():
            edits.append(Edit(modules, layer.swapped, change, strength))
    if not matched:
        raise _misfit(lora, model, f"none of its {len(layers)} layers is in the model")
    result = MatchedLora(
        LoraEffect(lora.name, lora.weight, len(edits), len(layers)), edits, embeddings
    )
    faults = (
        (
            unmatched,
            (
                f"fits only in part: {len(unmatched)} of its {len(layers)} layers are not in the "
                f"model, such as {unmatched[:1] and unmatched[0]}"
            ),
        ),
        (
            strays,
            (
                f"has {len(strays)} tensors that Longbrush does not use, such as "
                f"{strays[:1] and strays[0]}"
            ),
        ),
        (uncut, f"has {uncut} layers of a kind whose rank dyn cannot limit"),
        (
            not edits and lora.weight and lora.text_weight,
            "changes nothing: its weights are all zero",
        ),
        (
            not edits and bool(lora.weight) != bool(lora.text_weight),
            "changes nothing at these strengths",
        ),
    )
    result.warnings = [f"The LoRA {lora.name} {fault}." for applies, fault in faults if applies]
    return result


def _sorted_out(
    tensors: dict[str, Tensor],
) -> tuple[dict[tuple[str, str], dict[str, Tensor]], dict[str, dict[str, Tensor]], list[str]]:
    """Layers, bundled embeddings, and the names of tensors that are neither."""
    layers: dict[tuple[str, str], dict[str, Tensor]] = defaultdict(dict)
    bundled: dict[str, dict[str, Tensor]] = defaultdict(dict)
    strays = []
    for name, tensor in tensors.items():
        key: LoraKey | None = read_key(name)
        bundle = re.fullmatch(rf"{BUNDLE_PREFIX}(.+?)\.(string_to_param\..*|\w+)", name)
        if key and key.role not in layers[key.target, key.layer]:
            layers[key.target, key.layer][key.role] = tensor
        elif bundle:
            bundled[bundle[1]][bundle[2]] = tensor
        else:
            strays.append(name)
    return layers, bundled, strays


def _peft_config(files: Manifest) -> dict[str, Any]:
    """PEFT keeps alpha beside the file; diffusers keeps it in the header, under each component."""
    assert files.main
    for file in files.files:
        if file is not files.main:
            return dict(json.loads(path_of(file).read_bytes()))
    return dict(
        json.loads(read_header(path_of(files.main)).metadata.get("lora_adapter_metadata", "{}"))
    )


def _peft_scale(
    config: dict[str, Any], target: str, name: str, tensors: dict[str, Tensor]
) -> float | None:
    if not config or "alpha" in tensors or "down" not in tensors:
        return None
    owners = {NETWORK: ("unet.", "transformer."), "te1": ("text_encoder.",)}
    prefixes = (*owners.get(target, (f"text_encoder_{target[-1]}.",)), "")
    prefix = next((each for each in prefixes if f"{each}lora_alpha" in config), None)
    if prefix is None:
        return None
    patterns = (config.get(f"{prefix}alpha_pattern") or {}).items()
    own = (a for key, a in patterns if f"_{name}".endswith("_" + plain(flatten(key.lstrip("^")))))
    alpha, rank = next(own, config[f"{prefix}lora_alpha"]), len(tensors["down"])
    return float(alpha) / (math.sqrt(rank) if config.get(f"{prefix}use_rslora") else rank)


def _misfit(lora: Lora, model: Model, fault: str) -> LongbrushError:
    message = f"The LoRA {lora.name} does not fit {model.parts.name}: {fault}."
    remedy = (
        f"Use a LoRA that was made for this {model.parts.family.label} model, or take its tag out."
    )
    return LongbrushError("lora_mismatch", message, remedy)
