"""What SDXL and its refiner share: a pooled prompt, and numbers about the picture as conditions."""

from abc import abstractmethod
from typing import Any

import torch

from longbrush_agent.contract.probe.folder import INDEX
from longbrush_agent.worker.device import upload
from longbrush_agent.worker.engine.model import Conditioning, DenoiseInputs, TextInput, stack_pooled
from longbrush_agent.worker.families.common.unet import UNetModel, original_naming
from longbrush_agent.worker.loading.component_loader import ComponentLoader


class XLModel(UNetModel):
    AYS_TABLE = "StableDiffusionXLSigmas"

    def __init__(self, parts: ComponentLoader) -> None:
        super().__init__(parts)
        self._zero_empty_negative = parts.config(INDEX).get("force_zeros_for_empty_prompt", True)

    @abstractmethod
    def time_ids(self, text: Conditioning, width: int, height: int) -> list[float]: ...

    def encode_text(self, words: TextInput) -> Conditioning:
        # It was trained on the penultimate layer, which A1111's clip skip 1 and 2 both give.
        text, pooled = self.clip.encode(words, max(2, words.clip_skip), normed=False)
        text.pooled = pooled[-1]
        empty = not any(run.strip() for run, _ in words.runs)
        if words.is_negative and empty and self._zero_empty_negative:
            text.states, text.pooled = torch.zeros_like(text.states), torch.zeros_like(text.pooled)
        return text

    def lora_key(self, path: str) -> str:
        return super().lora_key(original_naming(self.network)[0](path))

    def extra_conditions(self, texts: list[Conditioning], scene: DenoiseInputs) -> dict[str, Any]:
        rows = [self.time_ids(text, *scene.size) for text in texts]
        numbers = torch.tensor(rows, dtype=torch.float32)
        conditions = {"text_embeds": stack_pooled(texts), "time_ids": upload(numbers, self.device)}
        return {"added_cond_kwargs": conditions}
