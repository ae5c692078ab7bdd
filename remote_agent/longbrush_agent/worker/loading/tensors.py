"""Opens a file's tensors as views of a read-only mapping. Writing to one crashes the process."""

import json
import math
import mmap
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.probe.header import GGUF_BLOCKS, MARK, Header, TensorInfo, read_header
from longbrush_agent.contract.probe.marks import UnreadableError
from longbrush_agent.contract.probe.quantisation import TILE_ROWS, QuantisedWeight, read_contents
from longbrush_agent.worker.loading import ggml
from longbrush_agent.worker.loading.quantised import FP4, FP8, Packed, hadamard

_DTYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"F8_E4M3": FP8[0], "F8_E5M2": FP8[1], "F8_E8M0": torch.uint8, "BOOL": torch.bool},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8},
    **{"U64": torch.uint64, "U32": torch.uint32, "U16": torch.uint16, "U8": torch.uint8},
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_GGUF_FLOATS = {"0": torch.float32, "1": torch.float16, "30": torch.bfloat16}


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
    """Open the weights of a diffusers component with this config. Quantisation scales and markers
    are folded into the weights that they belong to."""
    opened = [_open(path) for path in paths]
    tensors = {name: each for _, own in opened for name, each in own.items()}
    contents = read_contents((header for header, _ in opened), config.get("quantization_config"))
    weights = {name: tensors[name] for name in contents.shapes}
    plain = {name: each for name, each in tensors.items() if isinstance(each, Tensor)}
    return weights | {name: _packed(name, how, plain) for name, how in contents.quantised.items()}


def open_weights(path: Path) -> dict[str, Tensor | Packed]:
    return open_shards([path], {})


def open_tensors(path: Path) -> dict[str, Tensor]:
    """Open every tensor as it is stored. Only a GGUF file's are dequantised."""
    return {
        name: each.unpack(torch.float32) if isinstance(each, Packed) else each
        for name, each in _open(path)[1].items()
    }


def safetensors_header(
    tensors: Mapping[str, tuple[torch.dtype, Sequence[int]]], metadata: Mapping[str, str]
) -> bytes:
    """Return the start of a safetensors file for tensors of these types and shapes, in order."""
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    end = 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": _DTYPE_NAMES[dtype], "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _open(path: Path) -> tuple[Header, dict[str, Tensor | Packed]]:
    header = read_header(path)
    if header.form == "pickle":
        tensors = _unpickled(path)
        return _pickle_header(tensors), dict(tensors)
    # A writable mapping, even a private one, is charged against RAM or Windows' page file.
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    read = _gguf_tensor if header.form == "gguf" else _safetensor
    with warnings.catch_warnings(action="ignore"):  # that the mapping is read-only
        return header, {name: read(mapping, header, name) for name in header.stored}


def _view(mapping: mmap.mmap, header: Header, name: str, dtype: torch.dtype) -> Tensor:
    start, stop = header.stored[name].data_offsets
    if start == stop:
        return torch.empty(0, dtype=dtype)
    count = (stop - start) // dtype.itemsize
    return torch.frombuffer(mapping, dtype=dtype, count=count, offset=header.data_start + start)


def _safetensor(mapping: mmap.mmap, header: Header, name: str) -> Tensor:
    stored = header.stored[name]
    if stored.dtype not in _DTYPES:
        raise UnreadableError(f"holds {name} as {stored.dtype}, which Longbrush cannot read")
    dtype, (start, stop) = _DTYPES[stored.dtype], stored.data_offsets
    if stop - start != math.prod(stored.shape) * dtype.itemsize:
        raise ValueError(f"the size of its {name} does not fit its shape")
    return _view(mapping, header, name, dtype).view(stored.shape)


def _gguf_tensor(mapping: mmap.mmap, header: Header, name: str) -> Tensor | Packed:
    shape, kind = header.shapes[name], header.stored[name].dtype
    if kind in _GGUF_FLOATS:
        return _view(mapping, header, name, _GGUF_FLOATS[kind]).view(shape)
    has_whole_rows = len(shape) > 1 and math.prod(shape[1:]) % GGUF_BLOCKS[int(kind)][0] == 0
    data = _view(mapping, header, name, torch.uint8).view(shape[0] if has_whole_rows else 1, -1)
    table = torch.tensor(ggml.IQ4_VALUES, dtype=torch.int8) if int(kind) in ggml.IQ4_KINDS else None
    packed = Packed(data, int(kind), shape, torch.ones(len(data), 1), table=table)
    return packed if has_whole_rows else packed.unpack(torch.float16)


def _pickle_header(tensors: dict[str, Tensor]) -> Header:
    """Build a header for a pickle, which has none."""
    shapes = {name: tuple(each.shape) for name, each in tensors.items()}
    stored = {
        name: TensorInfo(shapes[name], (0, 0), _DTYPE_NAMES.get(each.dtype, str(each.dtype)))
        for name, each in tensors.items()
    }
    marks = {
        name: each.numpy().tobytes().decode(errors="replace")
        for name, each in tensors.items()
        if name.endswith(MARK)
    }
    return Header("pickle", shapes, {}, 0, stored, marks)


def _packed(name: str, how: QuantisedWeight, tensors: dict[str, Tensor]) -> Tensor | Packed:
    weight, rows = tensors[name], how.shape[0]
    parts: dict[str, Any] = {role: tensors[part] for role, part in how.parts.items()}
    scale: Tensor = parts.pop("scale", torch.ones(())).float()
    if len(how.shape) == 1:
        return weight.float() * scale.flatten()
    if weight.itemsize > 1 and not how.rotation and not parts and scale.eq(1).all():
        return weight
    if how.format == "sdnq":
        weight = weight if scale.shape[0] == len(weight) else weight.T
        places = math.prod(how.shape[2:])
        grouped = (rows, 1) if scale.numel() == rows else (rows, -1, 1, places)
        scale = scale.reshape(grouped)
        if "offset" in parts:
            parts["offset"] = parts["offset"].float().reshape(grouped)
        if "low_up" in parts and len(parts["low_up"]) != rows:
            parts["low_up"], parts["low_down"] = parts["low_up"].T, parts["low_down"].T
    else:
        scale = scale.reshape(-1, 1).expand(rows, 1).contiguous()
    if "block_scale" in parts:
        padded_rows = math.ceil(rows / TILE_ROWS) * TILE_ROWS
        parts["block_scale"] = parts["block_scale"].view(torch.uint8).reshape(padded_rows, -1)
    data, kind = weight.flatten(1).view(torch.uint8), FP4 if how.format == "nvfp4" else weight.dtype
    rotation = hadamard(how.rotation) if how.rotation else None
    return Packed(data, kind, how.shape, scale, rotation, how.full_precision, **parts)


def _unpickled(path: Path) -> dict[str, Tensor]:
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
