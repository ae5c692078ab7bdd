"""Where a model's networks live, and what to give up when memory runs out."""

from enum import IntEnum
from typing import Any

import torch
from diffusers.hooks import apply_group_offloading

from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.model import Model


class Offload(IntEnum):
    NONE = 0
    NETWORKS = 1  # only the network at work is on the device
    LAYERS = 2  # only the layer at work is


def has_own_memory(device: torch.device) -> bool:
    return device.type != "cpu"


class Placement:
    def __init__(self, model: Model, hardware: Hardware) -> None:
        self._model = model
        self._hardware = hardware
        self._on_device: set[Any] = set()
        self.offload = Offload.NONE

    def bring(self, *needed: Any) -> None:
        """Put these networks on the device, where they stay unless memory is short."""
        if self.offload >= Offload.NETWORKS:
            self._evict(self._on_device - set(needed))
        for network in needed:
            streamed = self.offload == Offload.LAYERS and network is not self._model.vae
            if network not in self._on_device and not streamed:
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
        if self.offload == Offload.LAYERS:
            for network in (*self._model.text_encoders, self._model.network):
                apply_group_offloading(network, self._hardware.device, offload_type="leaf_level")
        return True

    def _evict(self, networks: set[Any]) -> None:
        for network in networks:
            network.to("cpu")
        self._on_device -= networks
