"""ICC profiles for HEIC pictures that name their colour space by number (nclx, ITU-T H.273)."""

import math
import struct
from collections.abc import Callable
from typing import Any

# The red, green and blue of BT.2020 and of Display P3, as XYZ under D50.
_PRIMARIES = {
    9: ((0.6735, 0.2790, -0.0019), (0.1657, 0.6753, 0.0300), (0.1250, 0.0456, 0.7969)),
    12: ((0.5151, 0.2412, -0.0010), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)),
}
_WHITE_NITS = 203  # of paper in an HDR picture, by ITU-R BT.2408


def _pq_nits(signal: float) -> float:
    root = signal ** (1 / 78.84375)
    return 10_000 * math.pow(max(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root), 6.27739)


def _hlg_nits(signal: float) -> float:
    bright = (math.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1000 * math.pow(signal**2 / 3 if signal <= 0.5 else bright, 1.2)


_HDR_CURVES: dict[int, Callable[[float], float]] = {16: _pq_nits, 18: _hlg_nits}


def nclx_profile(nclx: dict[str, Any]) -> bytes | None:
    """Build sRGB's profile with other primaries or an HDR curve; None if neither is needed."""
    from PIL import ImageCms

    primaries = _PRIMARIES.get(nclx["color_primaries"], ())
    tags = {
        name: struct.pack(">4s4x3i", b"XYZ ", *(round(value * 65536) for value in colour))
        for name, colour in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=False)
    }
    if nits := _HDR_CURVES.get(nclx["transfer_characteristics"]):
        light = (nits(level / 255) / _WHITE_NITS for level in range(256))
        table = (round(65535 * x / (1 + x**4) ** 0.25) for x in light)  # highlights roll off
        curve = struct.pack(">4s4xI256H", b"curv", 256, *table)
        tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    if not tags:
        return None
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for name, body in tags.items():  # the table of tags starts at byte 132
        struct.pack_into(">II", profile, profile.index(name, 132) + 4, len(profile), len(body))
        profile += body
    return len(profile).to_bytes(4) + profile[4:]
