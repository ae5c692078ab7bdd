"""Telling what a diffusers model is from its small files, without torch."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import FAMILIES, Family, Preset
from longbrush_agent.contract.plan import MODEL_PATH_PATTERN

INDEX = "model_index.json"
MAX_HEADER_BYTES = 100_000_000  # the safetensors format's own limit
_WEIGHTS = re.compile(
    r"(?:diffusion_pytorch_model|pytorch_model|model)"
    r"(?:\.(?P<variant>fp16|bf16))?(?:-\d+-of-\d+)?\.(?P<kind>safetensors|bin)"
    r"(?:\.index(?:\.(?P<index_variant>fp16|bf16))?\.json)?"
)


class Layout(msgspec.Struct, frozen=True):
    family: Family
    preset: Preset
    paths: tuple[str, ...]


def weights_form(path: str) -> tuple[str, str | None] | None:
    """(`safetensors` or `bin`, variant) for a weights file or its shard index, else None."""
    match = _WEIGHTS.fullmatch(path.rpartition("/")[2])
    return (match["kind"], match["variant"] or match["index_variant"]) if match else None


def probe_layout(
    name: str, listing: Iterable[str], read: Callable[[str], bytes], prefer_half: bool
) -> Layout:
    """Find the family, and the files that it needs: one set of weights for each component."""
    paths = sorted(path for path in listing if re.match(MODEL_PATH_PATTERN, path))

    def config(path: str) -> dict[str, Any]:
        if path not in paths:
            raise _incomplete(name, f"has no {path}")
        try:
            return dict(json.loads(read(path)))
        except (ValueError, TypeError, RecursionError) as error:
            raise _incomplete(name, f"has a {path} that is not valid JSON") from error

    if INDEX not in paths:
        raise _unsupported(name, f"has no {INDEX}, so it is not a diffusers model")
    pipeline = config(INDEX).get("_class_name")
    family = next((f for f in FAMILIES.values() if pipeline in f.pipelines), None)
    if family is None:
        raise _unsupported(name, f"is a {pipeline}, which Longbrush cannot run")
    chosen = [INDEX]
    for component in family.components:
        inside = [path for path in paths if path.startswith(component + "/")]
        chosen += _component_files(name, component, inside, prefer_half)
    unet, vae = config("unet/config.json"), config("vae/config.json")
    _check_supported(name, unet, config("scheduler/scheduler_config.json"))
    return Layout(family, _preset(family, unet, vae), tuple(sorted(chosen)))


def _component_files(name: str, component: str, paths: list[str], prefer_half: bool) -> list[str]:
    small = [p for p in paths if p.endswith((".json", ".txt")) and ".index." not in p]
    if not small:
        raise _incomplete(name, f"has no {component} folder")
    if component.startswith(("tokenizer", "scheduler")):
        return small
    variants = ("fp16", None, "bf16") if prefer_half else (None, "fp16", "bf16")
    for form in [(kind, variant) for kind in ("safetensors", "bin") for variant in variants]:
        weights = [path for path in paths if weights_form(path) == form]
        if any(not path.endswith(".json") for path in weights):
            return small + weights
    raise _incomplete(name, f"has no weights in its {component} folder")


def _check_supported(name: str, unet: dict[str, Any], scheduler: dict[str, Any]) -> None:
    if unet.get("in_channels", 4) != unet.get("out_channels", 4):
        raise _unsupported(name, "is an inpainting or editing model, which needs a source picture")
    if unet.get("time_cond_proj_dim"):
        raise _unsupported(name, "is a latent consistency model, which Longbrush cannot run")
    prediction = scheduler.get("prediction_type", "epsilon")
    if "sigma_data" in scheduler or prediction not in ("epsilon", "v_prediction"):
        raise _unsupported(name, "uses a noise schedule that Longbrush cannot run")


def _preset(family: Family, unet: dict[str, Any], vae: dict[str, Any]) -> Preset:
    latent_side, widths = unet.get("sample_size"), vae.get("block_out_channels")
    if not isinstance(latent_side, int) or not isinstance(widths, list) or not widths:
        return family.preset
    if unet.get("cross_attention_dim") == 768:
        latent_side = max(latent_side, 64)  # early SD 1 conversions wrongly say 32
    return msgspec.structs.replace(family.preset, side=max(32, latent_side << (len(widths) - 1)))


def check_safetensors(path: Path) -> None:
    """Raise if the file is not whole, saying what it is instead."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(64)
        header_bytes = int.from_bytes(start[:8], "little")
        if start.startswith(b"version https://git-lfs"):
            fault = "is a Git LFS pointer, not the weights"
        elif start.lstrip().lower().startswith((b"<!doctype", b"<html")):
            fault = "is a web page saved under a model's name"
        elif header_bytes > MAX_HEADER_BYTES:
            fault = "is not a safetensors file"
        elif 8 + header_bytes > size:
            fault = "is cut short"
        else:
            file.seek(8)
            try:
                tensors = json.loads(file.read(header_bytes))
                tensors.pop("__metadata__", None)
                end = max((int(t["data_offsets"][1]) for t in tensors.values()), default=0)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                fault = "is not a safetensors file"
            else:
                if 8 + header_bytes + end <= size:
                    return
                fault = f"is cut short: it has {size:,} of {8 + header_bytes + end:,} bytes"
    raise LongbrushError("bad_model", f"{path} {fault}.", "Download it again.")


def _incomplete(name: str, fault: str) -> LongbrushError:
    return LongbrushError("bad_model", f"The model {name} {fault}.", "Download it again, whole.")


def _unsupported(name: str, fault: str) -> LongbrushError:
    labels = " or ".join(family.label for family in FAMILIES.values())
    remedy = f"Choose an {labels} model in the diffusers layout."
    return LongbrushError("unsupported_model", f"{name} {fault}.", remedy)
