"""Building a model's components from its manifest."""

import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.families import Family
from longbrush_agent.contract.fitting import DENSE_SHARE
from longbrush_agent.contract.plan import Manifest, ModelFile
from longbrush_agent.contract.probe.file import network_prefix
from longbrush_agent.contract.probe.folder import weights_form
from longbrush_agent.worker.engine import placement
from longbrush_agent.worker.engine.device import Hardware, is_out_of_memory
from longbrush_agent.worker.loading.leftovers import unexplained
from longbrush_agent.worker.loading.names import Layer, Naming, layer_table, own_tensors, plain
from longbrush_agent.worker.loading.packed import Packed, PackedLinear
from longbrush_agent.worker.loading.tensors import open_shards, open_weights

Weights = dict[str, Tensor | Packed]
UNPACKED_SHARE = 0.5  # of free memory: a quantised network is unpacked if it then takes less
MIN_SQUEEZED_WEIGHTS = 1 << 16  # the small layers at a network's ends are the most sensitive
_NEVER_NEEDED = r"num_batches_tracked|pos_embed\.pos_embed"


def path_of(file: ModelFile) -> Path:
    return Path(str(file.local))


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Whatever a library raises about a file becomes a sentence that names it."""
    try:
        yield
    except LongbrushError as error:
        problem = error.problem
        raise LongbrushError(
            problem.code, f"{what} cannot be loaded. {problem.message}", problem.remedy
        ) from error
    except Exception as error:
        if is_out_of_memory(error):
            raise
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        message = f"{what} cannot be loaded: {reason[:300].rstrip('.')}."
        raise LongbrushError("bad_model", message, "Download it again.") from error


class Parts:
    def __init__(
        self,
        name: str,
        family: Family,
        files: Manifest,
        hardware: Hardware,
        encoders: Mapping[str, tuple[str, Manifest]] | None = None,
    ) -> None:
        """`encoders` has separate text encoders by component, each with a name for messages."""
        self._encoders = encoders or {}
        self.name = name
        self.family = family
        self.hardware = hardware
        self._files = files
        self.warnings: list[str] = []
        self.tables: dict[Any, dict[str, Layer]] = {}  # of each network that has been built

    def has(self, component: str) -> bool:
        return bool(self._inside(component))

    def config(self, path: str) -> dict[str, Any]:
        file = next(file for file in self._files.files if file.path == path)
        return dict(json.loads(path_of(file).read_bytes()))

    def tokenizer(self, kind: Any, component: str) -> Any:
        with reading(f"The {component} of {self.name}"), tempfile.TemporaryDirectory() as folder:
            for file in self._inside(component):
                shutil.copyfile(path_of(file), Path(folder, Path(file.path).name))
            return kind.from_pretrained(folder, local_files_only=True)

    def network(
        self,
        kind: Any,
        component: str,
        dtype: torch.dtype,
        namings: Callable[[Any], list[Naming]] = lambda network: [],
        *,
        adjust: Callable[[Weights], dict[str, Any]] = lambda weights: {},
        unused: Callable[[Any], str] = lambda network: "(?!)",
        instead: tuple[str, Manifest] | None = None,
    ) -> Any:
        """`adjust` gives settings that the weights know better than the config. `unused` is a
        pattern for tensors that may be absent. `instead` names a file to take the weights from."""
        instead = instead or self._encoders.get(component)
        with reading(f"The {component} of {self.name}" if instead is None else instead[0]):
            weights = self._weights(component, instead[1] if instead else self._files)
            config = self.config(f"{component}/config.json") | adjust(weights)
            config.pop("quantization_config", None)
            with init_empty_weights(include_buffers=False):
                network = (
                    kind(kind.config_class.from_dict(config))
                    if hasattr(kind, "config_class")
                    else kind.from_config(config)
                )
            size = sum(weight.numel() for weight in network.parameters()) * dtype.itemsize
            unpack = size < self.hardware.free_bytes() * UNPACKED_SHARE
            squeeze = component != "vae" and self._is_too_large(size)
            table = layer_table(network, namings(network))
            filler = _Filler(network, weights, dtype, unpack and not squeeze, squeeze)
            filler.fill(table, unused(network))
            if left := unexplained(weights, self.family, component):
                raise _misfit(
                    f"has {len(left)} tensors that its config has no place for, such as {left[0]}"
                )
        if filler.has_squeezed:
            self.warnings.append(
                f"The {component} of {self.name} is too large for this GPU, so its weights are "
                "held in 8 bits, which changes pictures slightly."
            )
        if component != "vae":
            self.tables[network] = table
        return network.eval().requires_grad_(False)

    def _is_too_large(self, size_bytes: int) -> bool:
        """Eight bits a weight are far quicker than streaming layers to the card at every step."""
        room = self.hardware.describe().memory_bytes * DENSE_SHARE
        return placement.has_own_memory(self.hardware.device) and size_bytes > room

    def _inside(self, component: str, files: Manifest | None = None) -> list[ModelFile]:
        return [
            file for file in (files or self._files).files if file.path.startswith(component + "/")
        ]

    def _weights(self, component: str, files: Manifest) -> Weights:
        shards = [file for file in self._inside(component, files) if weights_form(file.path)]
        if shards or files.main is None:
            found = open_shards([*map(path_of, shards)], self.config(f"{component}/config.json"))
            return {plain(name): tensor for name, tensor in found.items()}
        found = open_weights(path_of(files.main))
        prefix = network_prefix(self.family, component, set(found)) or ""
        return {plain(n.removeprefix(prefix)): t for n, t in found.items() if n.startswith(prefix)}


class _Filler:
    """Moves weights into an empty network, taking each out of `weights` as it goes."""

    def __init__(
        self, network: Any, weights: Weights, dtype: torch.dtype, unpack: bool, squeeze: bool
    ) -> None:
        self._network, self._weights, self._dtype, self._unpack = network, weights, dtype, unpack
        self._missing = set(network.state_dict())
        self._squeeze, self.has_squeezed = squeeze, False

    def fill(self, table: dict[str, Layer], unused: str) -> None:
        for name, layer in table.items():
            module = self._network.get_submodule(layer.paths[0])
            for leaf in list(own_tensors(module)):
                if (value := self._take(name, leaf, module)) is not None:
                    self._spread(name, layer, leaf, value)
        for key in sorted(self._missing):
            path, _, leaf = key.rpartition(".")
            module = self._network.get_submodule(path)
            if path in ("shared", "encoder.embed_tokens"):  # T5 ties these two, and saves one
                twin = self._network.get_submodule(
                    "encoder.embed_tokens" if path == "shared" else "shared"
                )
                if not twin.weight.is_meta:
                    module.weight = twin.weight
                    continue
            if re.search(unused, key):
                shape = getattr(module, leaf).shape
                self._set(path, leaf, torch.eye(*shape) if len(shape) == 2 else torch.zeros(shape))
            elif not re.search(_NEVER_NEEDED, key):
                raise _misfit(f"lacks {len(self._missing)} tensors, such as {key}")

    def _take(self, name: str, leaf: str, module: Any) -> Tensor | Packed | None:
        spellings = [f"{name}_{leaf}".lstrip("_"), *([f"{name}_scale"] if leaf == "weight" else [])]
        for spelling in spellings:
            if spelling in self._weights:
                return self._weights.pop(spelling)
        value = self._weights.pop(name, None) if leaf != "bias" else None
        if value is not None and isinstance(module, nn.Linear):  # OpenCLIP's bare projection
            return self._dense(value).T
        return value

    def _spread(self, name: str, layer: Layer, leaf: str, value: Tensor | Packed) -> None:
        shapes = [getattr(self._network.get_submodule(path), leaf).shape for path in layer.paths]
        whole = (sum(shape[0] for shape in shapes), *shapes[0][1:]) if shapes[0] else ()
        if tuple(value.shape) != whole or layer.swapped:
            # A 1x1 convolution serves as a linear layer.
            if [size for size in value.shape if size > 1] != [size for size in whole if size > 1]:
                raise _misfit(
                    f"has {name} in the shape {[*value.shape]}, where {[*whole]} is needed"
                )
            value = self._dense(value).reshape(whole)
            value = value.roll(len(value) // 2, 0) if layer.swapped else value
        start = 0
        for path, shape in zip(layer.paths, shapes, strict=True):
            piece = value
            if len(layer.paths) > 1:
                stop = start + shape[0]
                piece = value.rows(start, stop) if isinstance(value, Packed) else value[start:stop]
                start = stop
            self._set(path, leaf, piece)

    def _dense(self, value: Tensor | Packed) -> Tensor:
        return value.unpack(self._dtype) if isinstance(value, Packed) else value

    def _set(self, path: str, leaf: str, value: Tensor | Packed) -> None:
        module = self._network.get_submodule(path)
        self._missing.discard(f"{path}.{leaf}".lstrip("."))
        if self._squeeze and type(module) is nn.Linear and _is_large_matrix(value):
            value, self.has_squeezed = Packed.of(self._dense(value).float()), True
        if isinstance(value, Packed) and isinstance(module, nn.Linear) and not self._unpack:
            self._network.set_submodule(
                path, PackedLinear(value.copied_to("cpu"), module.bias, self._dtype)
            )
            return
        old = getattr(module, leaf)
        dtype = self._dtype if isinstance(old, nn.Parameter) else old.dtype
        tensor = self._dense(value).to(dtype, copy=True, memory_format=torch.contiguous_format)
        setattr(
            module, leaf, nn.Parameter(tensor, False) if isinstance(old, nn.Parameter) else tensor
        )


def _is_large_matrix(value: Tensor | Packed) -> bool:
    return isinstance(value, Tensor) and value.dim() == 2 and value.numel() >= MIN_SQUEEZED_WEIGHTS


def _misfit(fault: str) -> LongbrushError:
    remedy = "It may be damaged, be meant for another family, or need a model config of its own."
    return LongbrushError("bad_model", f"It {fault}.", remedy)
