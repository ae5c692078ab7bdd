"""Caches latents and encoded captions in the run's folder."""

import functools
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes, write_durably
from longbrush_agent.contract.progress import OnProgress
from longbrush_agent.worker.device import has_own_memory, upload
from longbrush_agent.worker.engine.diffusion import to_tensor
from longbrush_agent.worker.engine.model import Conditioning, Model, TextInput
from longbrush_agent.worker.engine.placement import Placement
from longbrush_agent.worker.loading import sources

IN_MEMORY = 256


def caption_input(caption: str) -> TextInput:
    return TextInput(((caption, 1.0),))


class TrainingCache:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self._folder, self._device = folder, device
        self._read = functools.lru_cache(IN_MEMORY)(
            lambda name: safetensors.torch.load((folder / name).read_bytes())
        )

    def latents(self, picture: str) -> Tensor:
        latents: Tensor = self._read(f"{picture}.latents")["latents"]
        return latents

    def text(self, caption: str) -> Conditioning:
        saved = self._read(_text_name(caption))
        there = {name: upload(each, self._device) for name, each in saved.items()}
        return Conditioning(there["states"], there.get("pooled"))

    def lacking(self, pictures: Iterable[str]) -> list[str]:
        return [each for each in pictures if not (self._folder / f"{each}.latents").exists()]

    @torch.no_grad()
    def add_pictures(self, model: Model, pictures: Mapping[str, Path], on_each: OnProgress) -> None:
        if not (lacking := self.lacking(pictures)):
            return
        sources.load(model.vae, sources.mover(self._device))
        for done, name in enumerate(lacking):
            on_each(done, len(lacking))
            with Image.open(io.BytesIO(pictures[name].read_bytes()), formats=["PNG"]) as picture:
                pixels = to_tensor(picture.convert("RGB"))[None].to(self._device)
            if not (latents := model.encode(pixels)[0]).isfinite().all():
                model.vae.float()  # half precision overflowed
                latents = model.encode(pixels)[0]
            if not latents.isfinite().all():
                message = f"The VAE of {model.parts.name} produces NaNs."
                raise LongbrushError("nan", message, "It is damaged: download it again.")
            self._write(f"{name}.latents", {"latents": latents})
        sources.unload(model.vae)

    @torch.no_grad()
    def add_texts(self, model: Model, captions: Iterable[str], on_each: OnProgress) -> list[str]:
        """Encode the captions that are not cached yet; return any warnings."""
        paths = {caption: self._folder / _text_name(caption) for caption in captions}
        lacking = [caption for caption, path in paths.items() if not path.exists()]
        encoders, warnings = [*model.text_encoders.values()] if lacking else [], list[str]()
        placement = Placement(model.parts.hardware)
        placement.plan_for([], encoders)
        for done, caption in enumerate(lacking):
            on_each(done, len(lacking))
            text = model.encode_text(caption_input(caption))
            pooled = {} if text.pooled is None else {"pooled": text.pooled}
            self._write(_text_name(caption), {"states": text.states, **pooled})
            warnings += text.warnings
        placement.release()
        for encoder in encoders if has_own_memory(self._device) else ():
            sources.unload(encoder)
        return warnings

    def _write(self, name: str, tensors: dict[str, Tensor]) -> None:
        copies = {key: tensor.cpu().contiguous().clone() for key, tensor in tensors.items()}
        write_durably(self._folder / name, safetensors.torch.save(copies))


def _text_name(caption: str) -> str:
    return f"{hash_bytes(caption.encode())}.text"
