"""Making a large card behave as a small one, and measuring the RAM that is used meanwhile."""

import dataclasses
import re
import threading
from pathlib import Path
from typing import Self

import psutil
import torch
from msgspec.structs import replace

from longbrush_agent.contract.protocol import Device
from longbrush_agent.worker.device import Hardware

CONTEXT_BYTES = 500_000_000  # what CUDA itself takes of a card
SAMPLE_INTERVAL_S = 0.02


@dataclasses.dataclass(frozen=True)
class LimitedHardware(Hardware):
    """A device that tells the planner that it has only `limit_bytes`."""

    limit_bytes: int = 0

    @classmethod
    def of(cls, hardware: Hardware, limit_bytes: int) -> Self:
        """Limit a device. On CUDA this also limits the allocator, for the rest of the process."""
        whole = hardware.describe().memory_bytes
        limit_bytes = min(limit_bytes, whole)
        if hardware.device.type == "cuda":
            share = (limit_bytes - CONTEXT_BYTES) / whole
            torch.cuda.set_per_process_memory_fraction(share, hardware.device.index)
        fields = {each.name: getattr(hardware, each.name) for each in dataclasses.fields(Hardware)}
        return cls(**fields, limit_bytes=limit_bytes)

    def describe(self) -> Device:
        return replace(super().describe(), memory_bytes=self.limit_bytes)

    def free_bytes(self) -> int:
        held = torch.cuda.memory_allocated(self.device) if self.device.type == "cuda" else 0
        return max(0, min(super().free_bytes(), self.limit_bytes - CONTEXT_BYTES - held))


class RamMeter:
    """A context manager that samples `private_bytes` and keeps the peak."""

    def __init__(self) -> None:
        self.peak_bytes = private_bytes()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="ram", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._done.wait(SAMPLE_INTERVAL_S)
            self.peak_bytes = max(self.peak_bytes, private_bytes())


def private_bytes() -> int:
    """Return this process's RAM without file mappings. Pinned memory counts as shared, so that is
    included. On a system that does not tell them apart, return all that is resident."""
    status = Path("/proc/self/status")
    text = status.read_text() if status.exists() else ""
    if sizes := re.findall(r"^Rss(?:Anon|Shmem):\s*(\d+) kB", text, re.M):
        return sum(map(int, sizes)) * 1024
    return int(psutil.Process().memory_info().rss)
