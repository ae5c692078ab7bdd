"""Metadata hidden in the lowest bits of the pixels, column by column, as Forge and NovelAI do."""

import zlib
from typing import TYPE_CHECKING

from longbrush.core.library.metadata.containers import ContainerInfo
from longbrush.core.library.metadata.values import MAX_METADATA_BYTES, MetadataLimitError, decode
from longbrush_agent.contract.recipe import MAX_PIXELS

if TYPE_CHECKING:
    from PIL.Image import Image

_MARK_BYTES = 15
_MARKS = {"A": b"stealth_png", "RGB": b"stealth_rgb"}  # and then `info`, or `comp` for gzip
_FIRST_BITS = f"{int.from_bytes(b'ste'):024b}"
_LOW_BIT = bytes(ord("0") + value % 2 for value in range(256))


def may_hide_text(contents: ContainerInfo) -> bool:
    """Guess cheaply whether pixels hide text. Only a PNG's first pixels can be read undecoded."""
    if contents.width * contents.height > MAX_PIXELS:
        return False
    if contents.format != "png":
        return contents.has_alpha
    return _first_column_is_marked(contents)


def _first_column_is_marked(contents: ContainerInfo) -> bool:
    """Check for the mark. In the first column, PNG's filters need only the pixel above."""
    channels = 4 if contents.has_alpha else 3
    inflater, rest, stride = zlib.decompressobj(), contents.first_pixels, contents.width * channels
    above, colour, alpha = [0] * channels, "", "" if contents.has_alpha else "none"
    for _ in range(min(8, contents.height)):
        try:
            row = inflater.decompress(rest, 1 + stride)
        except zlib.error:
            return False
        if len(row) <= channels:
            return bool(colour)
        rest, share = inflater.unconsumed_tail, {2: 2, 3: 1, 4: 2}.get(row[0], 0)
        above = [(row[1 + at] + up * share // 2) % 256 for at, up in enumerate(above)]
        bits = bytes(above).translate(_LOW_BIT).decode()
        colour, alpha = colour + bits[:3], alpha + bits[3:]
        if not _FIRST_BITS.startswith(colour) and not _FIRST_BITS.startswith(alpha):
            return False
    return True


def hiding_places(picture: "Image") -> list[str]:
    """List the bands, `A` or `RGB`, that start with the mark."""
    return [
        bands
        for bands, mark in _MARKS.items()
        if picture.mode in ("RGB", "RGBA")
        and bands in picture.mode
        and _low_bits(picture, bands, len(mark)) == mark
    ]


def hidden_text(picture: "Image") -> str | None:
    """Extract any hidden text. Raises ValueError if it is damaged."""
    for bands in hiding_places(picture):
        start = _MARK_BYTES + 4
        head = _low_bits(picture, bands, start)
        count = int.from_bytes(head[_MARK_BYTES:]) // 8
        body = _low_bits(picture, bands, start + min(count, MAX_METADATA_BYTES + 1))[start:]
        if head[:_MARK_BYTES].endswith(b"comp"):
            try:
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
                body = inflater.decompress(body, MAX_METADATA_BYTES + 1)
            except zlib.error as error:
                raise ValueError("not gzip") from error
            is_whole = inflater.eof
        else:
            is_whole = len(body) == count
        if len(body) > MAX_METADATA_BYTES:
            limit = f"{MAX_METADATA_BYTES >> 20} MB"
            raise MetadataLimitError(f"its pixels hide over {limit} of metadata")
        if not is_whole:
            raise ValueError("cut short")
        return decode(body)
    return None


def _low_bits(picture: "Image", bands: str, count: int) -> bytes:
    """Read the first `count` hidden bytes, or as many as there is room for."""
    from PIL.Image import Transpose

    columns = min(picture.width, count * 8 // (picture.height * len(bands)) + 1)
    strip = picture.crop((0, 0, columns, picture.height)).transpose(Transpose.TRANSPOSE)
    values = (strip.getchannel("A") if bands == "A" else strip.convert("RGB")).tobytes()
    count = min(count, len(values) // 8)
    return int(values[: count * 8].translate(_LOW_BIT) or b"0", 2).to_bytes(count)
