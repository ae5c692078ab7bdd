"""Decoding a picture whose file has been looked over, and making it plain."""

import contextlib
import io
from pathlib import Path
from typing import TYPE_CHECKING

from longbrush.core.library.metadata.containers import PICTURE_SUFFIXES as PICTURE_SUFFIXES
from longbrush.core.library.metadata.containers import (
    PNG_MARK,
    TEXT_CHUNKS,
    Contents,
    DamageError,
)
from longbrush_agent.contract.recipe import MAX_PRINT_PIXELS

if TYPE_CHECKING:
    from PIL.Image import Image


def too_large(contents: Contents) -> str:
    """Why it will not be decoded, or nothing if it will."""
    if contents.width * contents.height <= MAX_PRINT_PIXELS:
        return ""
    return (
        f"at {contents.width}x{contents.height} it is over {MAX_PRINT_PIXELS // 10**6} megapixels"
    )


def decoded(path: Path, contents: Contents) -> "Image":
    """Raises DamageError, or OSError if the file cannot be opened."""
    from PIL import Image

    if cause := contents.damage or too_large(contents):
        raise DamageError(cause)
    data = path.read_bytes()
    file = io.BytesIO(_without_texts(data) if contents.format == "png" else data)
    try:
        picture = Image.open(file, formats=[contents.format.upper()])
        if picture.width * picture.height > MAX_PRINT_PIXELS:
            raise ValueError("its headers disagree")
        picture.load()
    except (OSError, SyntaxError, EOFError, ValueError, RuntimeError, Image.DecompressionBombError):
        raise DamageError("its pixels are damaged") from None
    return picture


def _without_texts(data: bytes) -> bytes:
    """Pillow refuses a whole PNG for a text that is damaged, or that unpacks to over 1 MB."""
    view, kept, start, at = memoryview(data), [], 0, len(PNG_MARK)
    while at < len(data) and (kind := data[at + 4 : at + 8]) != b"IEND":
        end = at + 12 + int.from_bytes(data[at : at + 4])
        if kind in TEXT_CHUNKS:
            kept.append(view[start:at])
            start = end
        at = end
    return b"".join([*kept, view[start:]])


def upright(picture: "Image") -> "Image":
    from PIL import ImageOps

    with contextlib.suppress(OSError, ValueError, SyntaxError, TypeError):  # damaged EXIF
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def eight_bit(picture: "Image") -> "Image":
    """Pillow would clip 16 bits, and not scale them."""
    if not picture.mode.startswith("I"):
        return picture
    return picture.convert("I").point(lambda value: value / 257 + 0.5).convert("L")


def in_srgb(picture: "Image", profile: bytes | None) -> "Image":
    from PIL import ImageCms

    if picture.mode not in ("L", "CMYK", "RGB"):
        picture = picture.convert("RGBA").convert("L" if picture.mode == "LA" else "RGB")
    if profile:
        with contextlib.suppress(ImageCms.PyCMSError, OSError):  # viewers pass over a bad one too
            own, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            picture = ImageCms.profileToProfile(picture, own, srgb, outputMode="RGB") or picture
    return picture.convert("RGB")
