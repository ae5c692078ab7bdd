"""Writing safetensors one tensor at a time.

The library's own writer copies them all to the CPU first, which for a fine-tune's state is 30 GB,
and orders its header at random, so that equal weights would get different hashes.
"""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from longbrush_agent.worker.loading.tensors import safetensors_header


class WrittenFile(NamedTuple):
    """A saved file. `short_hash` covers the tensor data alone, as in A1111 and Civitai."""

    path: Path
    size: int
    sha256: str
    short_hash: str


def write_tensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    metadata: Mapping[str, str],
    dtype: torch.dtype | None = None,
) -> WrittenFile:
    """Write and sync a safetensors file; delete it if that fails. With a `dtype`, convert to it,
    and raise OverflowError for a tensor that is then not finite."""
    layout = {name: (dtype or each.dtype, each.shape) for name, each in tensors.items()}
    head = safetensors_header(layout, metadata)
    whole, data = hashlib.sha256(head), hashlib.sha256()
    try:
        with path.open("wb") as file:
            file.write(head)
            for name, tensor in tensors.items():
                flat = tensor.detach().to(dtype or tensor.dtype).contiguous().view(-1).cpu()
                if dtype and not flat.isfinite().all():
                    raise OverflowError(name)
                for take in (file.write, whole.update, data.update):
                    take(flat.numpy().data)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return WrittenFile(path, path.stat().st_size, whole.hexdigest(), data.hexdigest()[:12])
