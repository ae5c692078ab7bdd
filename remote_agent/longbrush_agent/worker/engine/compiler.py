"""torch.compile, for the jobs that are long enough to repay it.

Only a network's repeated blocks are compiled, which takes a fraction of the time that the whole
would. Their weights stay inputs of the compiled code, so a LoRA swap recompiles nothing.
"""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.worker.engine.device import Hardware, is_out_of_memory

Runner = Callable[..., Any]  # (block, *its arguments) -> its result

# Estimates, until a GPU has been measured. PyTorch publishes a saving of 23% for SDXL on an A100.
SAVED_SHARE = 0.2
COLD_COMPILE_S, CACHED_COMPILE_S = 90, 20
MAX_VARIANTS = 512  # of blocks and shapes together
FAILED = "The model could not be compiled on this host, so a long job is a little slower."
log = logging.getLogger(__name__)


def run_directly(block: Any, *arguments: Any, **options: Any) -> Any:
    return block(*arguments, **options)


class Compiler:
    """`shape` names a network and a size of batch, in words that last from process to process."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._shapes: set[str] = set()
        self.warnings: tuple[str, ...] = ()

    @contextlib.contextmanager
    def running(self, shape: str, seconds_left: float) -> Iterator[Runner]:
        """How to run one batch's blocks, given what the job's remaining ones would take."""
        is_new = shape not in self._shapes
        if self.warnings or (is_new and not self._repays(shape, seconds_left)):
            yield run_directly
            return
        # After the first batch a surprise, such as a longer prompt, runs as it is: no stall.
        with torch.compiler.set_stance("default" if is_new else "eager_on_recompile"):
            yield self._run
        self._shapes.add(shape)
        if is_new and not self.warnings and (mark := self._mark(shape)):
            with contextlib.suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def _repays(self, shape: str, seconds_left: float) -> bool:
        if not self._hardware.can_compile:
            return False
        mark = self._mark(shape)
        cost_s = CACHED_COMPILE_S if mark and mark.exists() else COLD_COMPILE_S
        return seconds_left * SAVED_SHARE > cost_s

    def _mark(self, shape: str) -> Path | None:
        """A file in the cache, which says that it holds this shape."""
        folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
        made_for = f"{torch.__version__} {self._hardware.describe().name} {shape}"
        return Path(folder, "shapes", hash_bytes(made_for.encode())) if folder else None

    @functools.cached_property
    def _compiled(self) -> Runner:
        from torch._dynamo import config

        config.cache_size_limit = config.accumulated_cache_size_limit = MAX_VARIANTS
        return torch.compile(run_directly, dynamic=False)

    def _run(self, block: Any, *arguments: Any, **options: Any) -> Any:
        if not self.warnings:
            try:
                return self._compiled(block, *arguments, **options)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                log.exception("compiling failed")
                self.warnings = (FAILED,)
        return block(*arguments, **options)
