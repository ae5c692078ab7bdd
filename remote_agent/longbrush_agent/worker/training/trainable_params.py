"""The trainable weights: a new LoRA's, or all of a model's."""

import re
from collections import defaultdict
from typing import Any

import peft
import torch
from peft.tuners.lora import Linear as PeftLinear
from torch import Tensor, nn

from longbrush_agent.contract.probe.lora_names import NETWORK, flatten
from longbrush_agent.contract.training import TrainingSettings
from longbrush_agent.worker.engine.model import Model
from longbrush_agent.worker.loading import sources
from longbrush_agent.worker.loading.names import stack_order

ADAPTER = "default"
TEXT_LAYERS = r"encoder\.layers\."


class LoraLinear(PeftLinear):  # type: ignore[misc]
    """peft's layer for our one case: one adapter, at a scale of 1, with no dropout."""

    factors: tuple[Tensor, Tensor]

    def forward(self, x: Tensor) -> Tensor:
        down, up = self.factors
        result: Tensor = self.base_layer(x)
        narrow = x.reshape(-1, x.shape[-1]) @ down.T
        return torch.addmm(result.reshape(-1, len(up)), narrow, up.T).view(result.shape)


class TrainableParams:
    """Loads the networks to train onto the device, with their trainable weights in fp32."""

    def __init__(self, model: Model, settings: TrainingSettings) -> None:
        self.model, self.dtype = model, model.network.dtype
        self.networks = {NETWORK: model.network}
        self.networks |= model.text_encoders if settings.text_encoder else {}
        self.layers: dict[str, list[LoraLinear]] = defaultdict(list)  # by their names in the file
        move = sources.mover(model.device)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            for target, network in self.networks.items():
                sources.load(network if settings.is_lora else network.float(), move)
                if settings.is_lora:
                    self._inject_lora(target, network, settings.rank)
                else:
                    network.requires_grad_(True)
        self.parameters: dict[str, nn.Parameter] = {
            f"{target}.{name}": parameter
            for target, network in self.networks.items()
            for name, parameter in network.named_parameters()
            if parameter.requires_grad
        }

    def _inject_lora(self, target: str, network: Any, rank: int) -> None:
        pattern = self.model.LORA_LAYERS if target == NETWORK else TEXT_LAYERS
        modules = network.named_modules()
        paths = [at for at, it in modules if isinstance(it, nn.Linear) and re.search(pattern, at)]
        whole_names = "|".join(map(re.escape, paths))
        config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=whole_names)
        peft.inject_adapter_in_model(config, network, ADAPTER)
        for path in sorted(paths, key=stack_order):
            layer, stack = network.get_submodule(path), self.layers[self._key(target, path)]
            if stack:  # fused into one layer in the file, so they share one down matrix
                layer.lora_A[ADAPTER] = stack[0].lora_A[ADAPTER]
            layer.__class__ = LoraLinear
            layer.factors = tuple(it[ADAPTER].float().weight for it in (layer.lora_A, layer.lora_B))
            stack.append(layer)

    def _key(self, target: str, path: str) -> str:
        if target == NETWORK:
            return self.model.lora_key(path)
        owner = target if len(self.model.text_encoders) > 1 else "te"
        return f"lora_{owner}_text_model_{flatten(path.removeprefix('text_model.'))}"
