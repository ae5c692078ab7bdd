"""Parsing quantisation metadata: ComfyUI's per-layer JSON ("marks") and diffusers' configs.

Unknown settings are refused like unknown formats: one extra key, as in ConvRot, changes the maths.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from longbrush_agent.contract.errors import LongbrushError

HEADER_KEY = "_quantization_metadata"
MAX_ROTATION = 4096  # its matrix takes 64 MB
REMEDY = "Choose its bf16, fp8, int8, MXFP8, NVFP4 or GGUF version."
# The dtype in which each format keeps its weight.
FORMATS = {
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fn_rowwise", "mxfp8"), "F8_E4M3"),
    **dict.fromkeys(("int8_tensorwise", "int8_rowwise"), "I8"),
    "float8_e5m2": "F8_E5M2",
    "nvfp4": "U8",
}
BLOCKS = {"mxfp8": 32, "nvfp4": 16}  # weights that share a scale
_KNOWN_KEYS = {"format", "convrot", "convrot_groupsize", "full_precision_matrix_mult", "group_size"}
# These repeat what the tensors show, or are about the layer's inputs.
_IMPLIED = {"orig_dtype", "orig_shape", "per_row", "per_channel", "is_weight", "quantize_input"}
_SDNQ_TYPES = r"u?int8|fp8|float8_e4m3fn|float8_e5m2|minimum_\w*?[1-8](bits?)?"
_SDNQ_HADAMARD_SINCE = (0, 2, 1)  # it had another matrix before


class UnreadableError(LongbrushError):
    """Weights that cannot be read correctly. `fault` is a phrase to follow the file's name."""

    def __init__(self, fault: str, remedy: str = REMEDY) -> None:
        super().__init__("unsupported_model", f"It {fault}.", remedy)
        self.fault = fault

    def for_file(self, name: object) -> LongbrushError:
        return LongbrushError(self.code, f"{name} {self.fault}.", self.remedy)


def cannot_unpack(kind: object, sign: str = "") -> UnreadableError:
    where = f" (see {printable_excerpt(sign)})" if sign else ""
    fault = f"is quantised as {printable_excerpt(kind)}{where}, which Longbrush cannot unpack"
    return UnreadableError(fault)


def printable_excerpt(value: object) -> str:
    """Make an untrusted value short and printable."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(value)[:200])


class QuantisationMark(NamedTuple):
    """A layer's quantisation. `format` is empty if unstated; `rotation` is ConvRot's group size."""

    format: str = ""
    rotation: int = 0
    full_precision: bool = False
    shape: object = None


def read_mark(layer: str, told: object) -> QuantisationMark:
    """Parse and check a layer's mark. `told` is JSON, as text or already decoded."""
    shown = printable_excerpt(layer)
    outer = _json_object(told, f"a quantisation mark on {shown}")
    settings = _json_object(outer.pop("params", None) or {}, f"a mark on {shown}") | outer
    kind = settings.get("format") or ""
    if not isinstance(kind, str) or (kind and kind not in FORMATS):
        raise cannot_unpack(kind, layer)
    known = _KNOWN_KEYS | _IMPLIED
    unknown = [key for key, value in settings.items() if value and key not in known]
    if kind in BLOCKS and settings.get("group_size") not in (None, BLOCKS[kind]):
        unknown.append("group_size")
    if unknown:
        raise cannot_unpack(f"{kind} with {unknown[0]}={settings[unknown[0]]}".lstrip(), layer)
    group = 0
    if settings.get("convrot"):
        group = settings.get("convrot_groupsize", 256)
        if type(group) is not int or group not in (4**n for n in range(1, 7)):
            raise cannot_unpack(f"ConvRot in groups of {group}", layer)
    full_precision = bool(settings.get("full_precision_matrix_mult"))
    return QuantisationMark(kind, group, full_precision, settings.get("orig_shape"))


def header_marks(metadata: Mapping[str, str]) -> dict[str, QuantisationMark]:
    """Parse the marks in a header's metadata, by the layer names that it uses."""
    if HEADER_KEY not in metadata:
        return {}
    layers = _json_object(_json_object(metadata[HEADER_KEY], HEADER_KEY).get("layers"), HEADER_KEY)
    return {  # the first version of this header had only a format's name for each layer
        layer: read_mark(layer, {"format": told} if isinstance(told, str) else told)
        for layer, told in layers.items()
    }


def check_config(told: object) -> int:
    """Raise if a `quantization_config` is unsupported. Return its rotation's group size, or 0."""
    if not told:
        return 0
    config = _json_object(told, "a quantization_config")
    method = config.get("quant_method") or ("sdnq" if "weights_dtype" in config else None)
    if method == "sdnq":
        return _check_sdnq(config)
    is_plain = config.get("format") in ("float-quantized", "int-quantized", "naive-quantized")
    if method == "compressed-tensors" and is_plain and not config.get("transform_config"):
        return 0  # a weight and its `weight_scale`, which are checked as in any file
    detail = config.get("bnb_4bit_quant_type") if config.get("load_in_4bit") else None
    raise cannot_unpack(f"{method} {str(detail).upper()}" if detail else method or "something else")


def _check_sdnq(config: dict[str, Any]) -> int:
    by_type = _json_object(config.get("modules_dtype_dict") or {}, "a quantization_config")
    by_layer = _json_object(config.get("modules_quant_config") or {}, "a quantization_config")
    own = [_json_object(each, "a quantization_config") for each in by_layer.values()]
    for settings in (config, *own):
        for kind in (settings.get("weights_dtype", "int8"), *filter(by_type.get, by_type)):
            if not re.fullmatch(_SDNQ_TYPES, str(kind)):
                raise cannot_unpack(f"SDNQ {kind}")
        for option in ("use_codebook", "use_quantized_matmul_conv", "is_training"):
            if settings.get(option):
                raise cannot_unpack(f"SDNQ with {option}")
    if any("hadamard" in key for settings in own for key in settings):
        raise cannot_unpack("SDNQ with a Hadamard rotation that differs between layers")
    if not config.get("use_hadamard"):
        return 0
    version = tuple(map(int, re.findall(r"[0-9]{1,9}", str(config.get("sdnq_version")))))
    if version < _SDNQ_HADAMARD_SINCE:
        raise cannot_unpack("SDNQ with the Hadamard rotation of its versions before 0.2.1")
    group = config.get("hadamard_group_size", 256)
    if type(group) is not int or not 0 < group <= MAX_ROTATION:
        raise cannot_unpack(f"SDNQ with a Hadamard rotation in groups of {group}")
    return group


def _json_object(told: object, what: str) -> dict[str, Any]:
    try:
        found = json.loads(told.rstrip("\0")) if isinstance(told, str) else told
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise UnreadableError(f"has {what} that cannot be read", "Download it again.")
    return dict(found)
