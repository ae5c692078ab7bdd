"""Stable Diffusion XL: two text encoders, a pooled prompt, and the size as a condition."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import CLIPTextModelWithProjection, CLIPTokenizer

from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.probe import INDEX
from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.model import load_part
from longbrush_agent.worker.families.clip import chunk_ids, join_chunks
from longbrush_agent.worker.families.unet import UNetModel


class StableDiffusionXL(UNetModel):
    def __init__(self, files: Manifest, hardware: Hardware) -> None:
        super().__init__(files, hardware, vae_dtype=hardware.wide_dtype)
        second = load_part(CLIPTextModelWithProjection, files, "text_encoder_2", hardware.dtype)
        self.text_encoders.append(second)
        # The second tokenizer pads with "!", and so misreads a "!" in a prompt. It has the same
        # vocabulary as the first, so only its padding is used.
        second_pad = load_part(CLIPTokenizer, files, "tokenizer_2").pad_token_id
        self._pad_ids = (self.tokenizer.pad_token_id, second_pad)
        index = json.loads(Path(str(files.folder), INDEX).read_bytes())
        self._zero_empty_negative = index.get("force_zeros_for_empty_prompt", True)

    def conditioning(
        self, prompts: list[str], negatives: list[str], recipe: Recipe, device: torch.device
    ) -> dict[str, Any]:
        texts, halves = prompts + negatives, []
        for encoder, pad_id in zip(self.text_encoders, self._pad_ids, strict=True):
            ids = chunk_ids(self.tokenizer, texts, pad_id)
            output = encoder(ids.flatten(0, 1).to(device), output_hidden_states=True)
            halves.append(join_chunks(output.hidden_states[-2], ids))
        states = torch.cat(halves, dim=-1)
        pooled = output.text_embeds.unflatten(0, ids.shape[:2])[:, 0]  # of the first chunk
        for row, negative in enumerate(negatives, len(prompts)):
            if self._zero_empty_negative and not negative.strip():
                states[row], pooled[row] = 0, 0
        size = [recipe.height, recipe.width]
        sizes = torch.tensor([[*size, 0, 0, *size]] * len(texts), dtype=torch.float32).to(device)
        return {
            "encoder_hidden_states": states,
            "added_cond_kwargs": {"text_embeds": pooled, "time_ids": sizes},
        }


def load(files: Manifest, hardware: Hardware) -> StableDiffusionXL:
    return StableDiffusionXL(files, hardware)
