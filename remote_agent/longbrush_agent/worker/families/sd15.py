"""Stable Diffusion 1.5, and whatever shares its layout, such as the practice model."""

from typing import Any

import torch

from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.families.clip import chunk_ids, join_chunks
from longbrush_agent.worker.families.unet import UNetModel


class StableDiffusion(UNetModel):
    def conditioning(
        self, prompts: list[str], negatives: list[str], recipe: Recipe, device: torch.device
    ) -> dict[str, Any]:
        ids = chunk_ids(self.tokenizer, prompts + negatives, self.tokenizer.pad_token_id)
        states = self.text_encoders[0](ids.flatten(0, 1).to(device)).last_hidden_state
        return {"encoder_hidden_states": join_chunks(states, ids)}


def load(files: Manifest, hardware: Hardware) -> StableDiffusion:
    return StableDiffusion(files, hardware, vae_dtype=hardware.dtype)
