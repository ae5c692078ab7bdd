"""The tensors in a file, mapped rather than read. Whoever keeps one must copy it."""

import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.probe.header import read_header
from longbrush_agent.worker.loading.quantised import Packed

_EIGHT_BIT = (torch.float8_e4m3fn, torch.float8_e5m2, torch.int8)


class _TrainingState:
    """Stands in for the trainer's bookkeeping in old checkpoints, which is never used."""

    def __init__(self, *anything: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


_BOOKKEEPING = (
    "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
    "numpy.dtype",
)


def open_shards(paths: list[Path], config: dict[str, Any]) -> dict[str, Tensor | Packed]:
    """The weights of a diffusers folder's component, which has this config."""
    return {name: weight for path in paths for name, weight in open_weights(path).items()}


def open_weights(path: Path) -> dict[str, Tensor | Packed]:
    if (header := read_header(path)).form == "gguf":
        return _gguf(path, header.shapes)
    tensors = open_tensors(path)
    return {name: _with_scale(name, tensor, tensors) for name, tensor in tensors.items()}


def open_tensors(path: Path) -> dict[str, Tensor]:
    if read_header(path).form == "safetensors":
        return safetensors.torch.load_file(path)
    harmless = [(_TrainingState, name) for name in _BOOKKEEPING]
    try:
        with torch.serialization.safe_globals([*harmless, torch.nn.ParameterDict]):
            loaded = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        wanted = re.search(r"GLOBAL (\S+)", str(error))
        message = f"It is a pickle that asks to run code ({wanted[1] if wanted else 'unknown'})."
        raise LongbrushError("unsafe_pickle", message, "Use its .safetensors version.") from error
    return _flattened(loaded.get("state_dict", loaded) if isinstance(loaded, dict) else {})


def _flattened(nested: Any, prefix: str = "") -> dict[str, Tensor]:
    tensors = {}
    for name, value in nested.items():
        if isinstance(value, Tensor):
            tensors[f"{prefix}{name}"] = value.detach()
        elif isinstance(inner := getattr(value, "_parameters", value), dict):
            tensors |= _flattened(inner, f"{prefix}{name}.")
    return tensors


def _with_scale(name: str, tensor: Tensor, all_tensors: dict[str, Tensor]) -> Tensor | Packed:
    layer = name.removesuffix("weight")
    scales = (all_tensors.get(layer + ending) for ending in ("weight_scale", "scale_weight"))
    scale = next((each.float() for each in scales if each is not None), None)
    if tensor.dtype not in _EIGHT_BIT or tensor.dim() < 2:
        return tensor if scale is None else tensor.float() * scale
    rows = len(tensor)
    if scale is not None and scale.numel() not in (1, rows):
        message = f"Its {name} is scaled block by block, which Longbrush cannot unpack."
        raise LongbrushError("unsupported_model", message, "Choose a plain fp8 or a GGUF version.")
    per_row = (torch.ones(1) if scale is None else scale).reshape(-1, 1).expand(rows, 1)
    return Packed(
        tensor.reshape(rows, -1).view(torch.uint8), tensor.dtype, tuple(tensor.shape), per_row
    )


def _gguf(path: Path, true_shapes: dict[str, tuple[int, ...]]) -> dict[str, Tensor | Packed]:
    import gguf

    tensors: dict[str, Tensor | Packed] = {}
    with warnings.catch_warnings(action="ignore"):  # that the mapping is read-only
        for each in gguf.GGUFReader(path).tensors:
            data, shape = torch.from_numpy(each.data), tuple(map(int, reversed(each.shape)))
            if each.tensor_type == gguf.GGMLQuantizationType.BF16:
                data = data.view(torch.bfloat16)
            found: Tensor | Packed = data
            if not data.is_floating_point():
                found = Packed(data, int(each.tensor_type), shape, torch.ones(len(data), 1))
                if shape != true_shapes[each.name]:  # its rows are not the layer's
                    found = found.unpack(torch.float16)
            tensors[each.name] = (
                found if isinstance(found, Packed) else found.reshape(true_shapes[each.name])
            )
    return tensors
