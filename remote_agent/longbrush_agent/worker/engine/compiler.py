"""torch.compile, once there has been enough work to repay it.

Only a network's repeated blocks are compiled, which takes a fraction of the time that the whole
would. Their weights stay inputs of the compiled code, and a LoRA's rank and a prompt's length are
variables of it. Any other new variant is compiled when it is met, never silently left uncompiled.
"""

import contextlib
import functools
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.worker.device import Hardware, is_out_of_memory

BlockRunner = Callable[..., Any]  # (block, *its arguments) -> its result

# From PyTorch's published figures, until a GPU has been measured: 23% saved for SDXL on an A100,
# and 33% for FLUX on an H100, whose blocks took 10 s to compile.
SAVED_SHARE = 0.25
COLD_COMPILE_S, CACHED_COMPILE_S = 90, 20  # for a UNet, which has some twenty kinds of block
TRANSFORMER_COST_SHARE = 0.25  # it has two
MAX_VARIANTS = 512  # of blocks and shapes together
FAILED = "The model could not be compiled on this machine, so a long job is a little slower."
log = logging.getLogger(__name__)


def run_directly(block: Any, *arguments: Any, **options: Any) -> Any:
    return block(*arguments, **options)


class Compiler:
    """Decides when to compile. A `shape` names a network and batch size, across processes."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._shapes: set[str] = set()
        self._spent_s: dict[str, float] = defaultdict(float)  # on each shape, not compiled
        self.warnings: tuple[str, ...] = ()

    @contextlib.contextmanager
    def running(
        self, shape: str, seconds_left: float, is_transformer: bool = False
    ) -> Iterator[BlockRunner]:
        """Yield the block runner for one batch: compiled, if `seconds_left` of work repays that.

        Time already spent on the shape counts too, so that a series of single pictures is compiled
        in the end. A transformer's code serves every picture and batch size.
        """
        is_new, started_at = shape not in self._shapes, monotonic()
        seconds = self._spent_s[shape] + seconds_left
        if self.warnings or (
            is_new and not self._is_worth_compiling(shape, seconds, is_transformer)
        ):
            yield run_directly
            self._spent_s[shape] += monotonic() - started_at
            return
        yield functools.partial(self._run, is_transformer)
        self._shapes.add(shape)
        if is_new and not self.warnings and (mark := self._cache_marker(shape)):
            with contextlib.suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def _is_worth_compiling(self, shape: str, seconds: float, is_transformer: bool) -> bool:
        if not self._hardware.can_compile:
            return False
        if os.environ.get("LONGBRUSH_COMPILE") == "1":
            return True
        mark = self._cache_marker(shape)
        cost_s = CACHED_COMPILE_S if mark and mark.exists() else COLD_COMPILE_S
        return seconds * SAVED_SHARE > cost_s * (TRANSFORMER_COST_SHARE if is_transformer else 1)

    def _cache_marker(self, shape: str) -> Path | None:
        """Return the marker file which records that the compile cache holds this shape."""
        folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
        made_for = f"{torch.__version__} {self._hardware.describe().name} {shape}"
        return Path(folder, "shapes", hash_bytes(made_for.encode())) if folder else None

    @functools.cached_property
    def _compiled(self) -> dict[bool, BlockRunner]:
        """The compiled runners, by whether shapes are dynamic. Static convolutions are faster."""
        from torch._dynamo import config
        from torch.fx.experimental import _config as shapes

        config.cache_size_limit = config.accumulated_cache_size_limit = MAX_VARIANTS
        shapes.use_duck_shape = False  # sizes that happen to be equal are still two variables
        return {each: torch.compile(run_directly, dynamic=each) for each in (False, True)}

    def _run(self, is_dynamic: bool, block: Any, /, *arguments: Any, **options: Any) -> Any:
        if not self.warnings:
            try:
                return self._compiled[is_dynamic](block, *arguments, **options)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                log.exception("compiling failed")
                self.warnings = (FAILED,)
        return block(*arguments, **options)
