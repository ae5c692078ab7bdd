"""Inpainting: any model keeps the latents outside the mask, and an inpainting UNet sees it."""

import numpy as np
import torch
from torch import Tensor

from longbrush_agent.worker.engine.canvas import Patch
from longbrush_agent.worker.engine.diffusion import to_tensor
from longbrush_agent.worker.engine.extension_base import DenoiseContext, Extension, StepHooks


class InpaintExtension(Extension):
    def prepare(self, context: DenoiseContext) -> StepHooks:
        hooks, start = StepHooks(), context.start
        masks = [self._latent_mask(each) for each in context.patches if each.mask]
        if masks and start is not None:
            mask = torch.stack(masks).to(self.model.device)
            hooks = hooks._replace(post_step=lambda clean: start.lerp(clean, mask))
        if self.model.is_inpainting:
            channels = torch.stack([self._channels(it, context) for it in context.patches])
            hooks = hooks._replace(pre_unet=lambda call: call.append_channels(channels))
        return hooks

    def _latent_mask(self, patch: Patch) -> Tensor:
        """Mark every latent that the mask touches. Feathering is applied later, to the pixels."""
        touched = torch.from_numpy(np.array(patch.mask) > 0).float()[None]
        return torch.nn.functional.max_pool2d(touched, self.model.pixels_per_latent)

    def _channels(self, patch: Patch, context: DenoiseContext) -> Tensor:
        """Return an inpainting UNet's extra channels: the mask and the masked picture's latents."""
        width, height = patch.size
        mask = torch.ones(1, *self.model.latent_shape(patch.size)[1:])
        around = torch.zeros(3, height, width)
        if patch.start and patch.mask:
            mask = self._latent_mask(patch)
            around = to_tensor(patch.start) * torch.from_numpy(np.array(patch.mask) == 0)
        return torch.cat([mask.to(self.model.device), context.encode(around)])
