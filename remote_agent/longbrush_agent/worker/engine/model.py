"""What the engine asks of a family."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.probe import weights_form
from longbrush_agent.contract.recipe import Recipe
from longbrush_agent.worker.engine.device import is_out_of_memory
from longbrush_agent.worker.engine.sampling import Denoiser


class Model(ABC):
    """A loaded model. Its networks start on the CPU; the engine places them.

    Latents cross this interface in fp32, whatever the networks compute in.
    """

    text_encoders: list[Any]
    network: Any
    vae: Any

    @abstractmethod
    def sigmas(self, recipe: Recipe) -> list[float]: ...

    @abstractmethod
    def denoiser(self, recipes: list[Recipe], device: torch.device) -> Denoiser:
        """Encode the prompts. The recipes differ in nothing but prompts and seeds."""

    @abstractmethod
    def step_bytes(self, recipe: Recipe) -> int:
        """A generous estimate of the working memory that one picture needs in a step."""

    def decode_bytes(self, recipe: Recipe) -> int:
        width = self.vae.config.block_out_channels[0]
        return int(recipe.pixels * width * 16 * self.vae.dtype.itemsize)

    @property
    def pixels_per_latent(self) -> int:
        return 1 << (len(self.vae.config.block_out_channels) - 1)

    def latent_shape(self, recipe: Recipe) -> tuple[int, ...]:
        scale = self.pixels_per_latent
        return self.vae.config.latent_channels, recipe.height // scale, recipe.width // scale

    def decode(self, latents: Tensor) -> Tensor:
        """[N, C, h, w] latents to [N, 3, H, W] pixels in about -1..1."""
        scaled = (latents / self.vae.config.scaling_factor).to(self.vae.dtype)
        pixels: Tensor = self.vae.decode(scaled).sample
        return pixels.float()

    def encode(self, pixels: Tensor) -> Tensor:
        code: Tensor = self.vae.encode(pixels.to(self.vae.dtype)).latent_dist.mode()
        return code.float() * float(self.vae.config.scaling_factor)


def load_part(kind: Any, files: Manifest, name: str, dtype: torch.dtype | None = None) -> Any:
    """Load one component from exactly the weights that the manifest lists."""
    folder = Path(str(files.folder), name)
    forms = [weights_form(file.path) for file in files.files if file.path.startswith(name + "/")]
    form = next(filter(None, forms), None)
    try:
        if form is None:
            return kind.from_pretrained(folder, local_files_only=True)
        part, report = kind.from_pretrained(
            folder,
            local_files_only=True,
            use_safetensors=form[0] == "safetensors",
            variant=form[1],
            output_loading_info=True,
            dtype=dtype,
        )
        # The libraries would fill the gaps with random numbers, and say so only in a log.
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"{len(missing)} of its tensors are missing, such as {missing[0]}")
    except Exception as error:
        if is_out_of_memory(error):
            raise
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        message = f"The model's {name} cannot be loaded: {reason[:300].rstrip('.')}."
        raise LongbrushError("bad_model", message, "Download the model again.") from error
    return part.eval().requires_grad_(False)
