"""Encodes the reference pictures that an editing model reads."""

import dataclasses
import math

from PIL import Image, ImageOps

from longbrush_agent.worker.engine.diffusion import to_tensor
from longbrush_agent.worker.engine.extension_base import DenoiseContext, Extension

MAX_REFERENCE_PIXELS = 1024 * 1024


class ReferenceExtension(Extension):
    def prepare(self, context: DenoiseContext) -> None:
        latents = tuple(context.encode(to_tensor(self._fit(each))) for each in context.references)
        context.inputs = dataclasses.replace(context.inputs, references=latents)

    def _fit(self, picture: Image.Image) -> Image.Image:
        shrink = min(1, math.sqrt(MAX_REFERENCE_PIXELS / (picture.width * picture.height)))
        step = self.model.parts.family.size_step
        width, height = (max(step, int(side * shrink) // step * step) for side in picture.size)
        return ImageOps.fit(picture, (width, height), Image.Resampling.LANCZOS)
