"""What a VAE's file shows: its shape, and perhaps the families that it was made for."""

import re
from pathlib import Path

import msgspec

from longbrush_agent.contract.probe.header import Header

# VAEs with the same channel count have the same tensors but different latent spaces, so only
# their names tell them apart. These are the name patterns, by channel count.
_NAMED: dict[int, dict[tuple[str, ...], str]] = {
    4: {
        ("sdxl", "sdxl_refiner"): r"xl|pony|illustrious|noob",
        ("sd15", "sd2"): r"ft.?(mse|ema)|840000|kl.?f8|sd.?(1.?5|2)|stable.diffusion.v?[12]",
    },
    16: {
        ("sd3",): r"sd.?3|stable.diffusion.v?3",
        ("flux1", "z_image"): r"flux|z.?image|(?<![a-z])ae(?![a-z])",
    },
}


class VaeShape(msgspec.Struct, frozen=True):
    """The latents' channels, and the width of the decoder's last layer."""

    channels: int
    width: int

    def fits(self, needed: "VaeShape") -> bool:
        return self == needed


def vae_shape(header: Header) -> VaeShape | None:
    """Read a VAE's shape from its header; None for a PyTorch file, which shows no shapes."""
    shapes = {name.partition("decoder.")[2]: shape for name, shape in header.shapes.items()}
    first, last = shapes.get("conv_in.weight", ()), shapes.get("conv_out.weight", ())
    return VaeShape(first[1], last[1]) if len(first) > 1 and len(last) > 1 else None


def vae_families(path: Path, header: Header) -> tuple[str, ...]:
    """Guess a VAE's families from its tensors, header, file name or folder name, in that order."""
    if any(name.endswith("bn.running_mean") for name in header.shapes):
        return ("flux2_klein",)
    shape = vae_shape(header)
    if shape is None or any("time_" in name for name in header.shapes):  # a video model's
        return ()
    for words in (header.metadata.get("modelspec.architecture", ""), path.stem, path.parent.name):
        for families, pattern in _NAMED.get(shape.channels, {}).items():
            if re.search(pattern, words.lower()):
                return families
    return ()
