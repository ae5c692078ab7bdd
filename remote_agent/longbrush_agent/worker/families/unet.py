"""What the families built on a UNet and a discrete noise schedule have in common."""

import math
from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, EulerDiscreteScheduler, UNet2DConditionModel
from torch import Tensor
from transformers import CLIPTextModel, CLIPTokenizer

from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.model import Model, load_part
from longbrush_agent.worker.engine.sampling import Denoiser, schedule_sigmas


class UNetModel(Model):
    def __init__(self, files: Manifest, hardware: Hardware, vae_dtype: torch.dtype) -> None:
        self.tokenizer = load_part(CLIPTokenizer, files, "tokenizer")
        self.text_encoders = [load_part(CLIPTextModel, files, "text_encoder", hardware.dtype)]
        self.network = load_part(UNet2DConditionModel, files, "unet", hardware.dtype)
        self.vae = load_part(AutoencoderKL, files, "vae", vae_dtype)
        if hardware.device.type == "cuda":
            self.network.to(memory_format=torch.channels_last)
        # Only the training schedule is taken from the scheduler, whatever its class.
        config = EulerDiscreteScheduler.load_config(Path(str(files.folder), "scheduler"))
        training = EulerDiscreteScheduler.from_config(config)
        signal = training.alphas_cumprod.double().numpy()
        self._trained_sigmas = np.sqrt((1 - signal) / signal)
        self._predicts_velocity = training.config.prediction_type == "v_prediction"

    @abstractmethod
    def conditioning(
        self, prompts: list[str], negatives: list[str], recipe: Recipe, device: torch.device
    ) -> dict[str, Any]:
        """The UNet's keyword arguments, with a row for each prompt and then each negative."""

    def sigmas(self, recipe: Recipe) -> list[float]:
        return schedule_sigmas(recipe.schedule, recipe.steps, self._trained_sigmas)

    def step_bytes(self, recipe: Recipe) -> int:
        _, height, width = self.latent_shape(recipe)
        features = height * width * self.network.config.block_out_channels[0]
        return int(features * 128 * self.network.dtype.itemsize)

    def denoiser(self, recipes: list[Recipe], device: torch.device) -> Denoiser:
        cfg, dtype = recipes[0].cfg, self.network.dtype
        negatives = [recipe.negative for recipe in recipes] if cfg != 1 else []
        arguments = self.conditioning([r.prompt for r in recipes], negatives, recipes[0], device)
        times = np.arange(len(self._trained_sigmas))

        def denoise(x: Tensor, sigma: float) -> Tensor:
            scale = 1 / math.hypot(sigma, 1)
            rows = (x * scale).to(dtype).repeat(2 if negatives else 1, 1, 1, 1)
            time = float(np.interp(sigma, self._trained_sigmas, times))
            timestep = torch.full((len(rows),), time, device=device)
            guess: Tensor = self.network(rows, timestep, **arguments).sample.float()
            if negatives:
                wanted, unwanted = guess.chunk(2)
                guess = unwanted.lerp(wanted, cfg)
            if self._predicts_velocity:
                return x * scale**2 - guess * (sigma * scale)
            return x - guess * sigma

        return denoise
