"""The model families, as far as they can be known without torch.

The code that draws with a family is the module of the same name in `worker/families`.
"""

import msgspec

from longbrush_agent.contract.errors import LongbrushError


class Preset(msgspec.Struct, frozen=True):
    """The settings that suit a model. `side` is that of its native square picture."""

    side: int
    steps: int
    cfg: float
    sampler: str = "Euler"


class Family(msgspec.Struct, frozen=True):
    name: str
    label: str
    pipelines: tuple[str, ...]
    components: tuple[str, ...]
    preset: Preset
    size_step: int = 8


_UNET_PARTS = ("scheduler", "tokenizer", "text_encoder", "unet", "vae")

FAMILIES = {
    family.name: family
    for family in (
        Family(
            "sd15",
            "SD 1.5",
            ("StableDiffusionPipeline", "StableDiffusionImg2ImgPipeline"),
            _UNET_PARTS,
            Preset(512, 25, 7.0, "DPM++ 2M"),
        ),
        Family(
            "sdxl",
            "SDXL",
            ("StableDiffusionXLPipeline",),
            (*_UNET_PARTS, "tokenizer_2", "text_encoder_2"),
            Preset(1024, 25, 6.0, "DPM++ 2M"),
        ),
    )
}


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise LongbrushError(
            "unknown_family", f"The model family {name!r} is not known.", "Update Longbrush."
        )
    return FAMILIES[name]
