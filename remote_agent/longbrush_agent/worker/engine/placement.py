"""Where networks live, and what to give up when memory runs out."""

from enum import IntEnum
from itertools import chain
from typing import Any

import torch
from diffusers.hooks import apply_group_offloading

from longbrush_agent.worker.engine.device import Hardware

WEIGHTS_SHARE = 0.9  # of the device's memory


class Offload(IntEnum):
    NONE = 0
    NETWORKS = 1  # only the networks at work are on the device
    LAYERS = 2  # only the layer at work is


def has_own_memory(device: torch.device) -> bool:
    return device.type != "cpu"


def size_bytes(network: Any) -> int:
    return sum(tensor.nbytes for tensor in chain(network.parameters(), network.buffers()))


class Placement:
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._on_device: set[Any] = set()
        self._streamed: set[Any] = set()
        self.offload = Offload.NONE

    def plan_for(self, networks: list[Any]) -> None:
        """Offload at once where the weights alone cannot fit. Windows would not refuse them: it
        would page them through the system's memory, far more slowly."""
        self._on_device &= set(networks)
        self._streamed &= set(networks)
        if not has_own_memory(self._hardware.device):
            return
        sizes = [size_bytes(network) for network in networks]
        room = (self._hardware.free_bytes() + sum(map(size_bytes, self._on_device))) * WEIGHTS_SHARE
        needed = Offload((sum(sizes) > room) + (max(sizes) > room))
        while self.offload < needed and self.offload_more():
            pass

    def bring(self, *needed: Any, whole: bool = False) -> None:
        """Have these networks ready. A VAE comes `whole`: it is small, and has tiles."""
        if self.offload >= Offload.NETWORKS:
            self._evict(self._on_device - set(needed))
        for network in set(needed) - self._on_device - self._streamed:
            if self.offload == Offload.LAYERS and not whole:
                self._streamed.add(network)
                apply_group_offloading(network, self._hardware.device, offload_type="leaf_level")
                continue
            self._on_device.add(network)  # first, since a move can fail half way
            try:
                network.to(self._hardware.device)
            except BaseException:
                self._evict({network})
                raise

    def offload_more(self) -> bool:
        """Take the next step, if there is one."""
        if not has_own_memory(self._hardware.device) or self.offload == Offload.LAYERS:
            return False
        self.offload = Offload(self.offload + 1)
        self._evict(set(self._on_device))
        return True

    def _evict(self, networks: set[Any]) -> None:
        for network in networks:
            network.to("cpu")
        self._on_device -= networks
