"""The area that a mask file marks.

Without transparency, white is redrawn. With it, a copy of the start picture marks its holes, and a
mostly transparent layer of one colour marks its paint. Any other file is ambiguous.
"""

from collections.abc import Callable
from typing import NamedTuple

from PIL import Image, ImageChops, ImageStat

from longbrush.core.library.metadata.pixels import in_srgb

TOLERANCE = 16  # of 255: what compression, resizing and colour profiles may change
_REMEDY = "To be certain, save it as white on black, with white where to redraw."


class MaskArea(NamedTuple):
    """A mask. `doubt` says why its file is ambiguous and how it was read, after the file's name."""

    mask: Image.Image
    doubt: str = ""


def area_to_redraw(file: Image.Image, open_start: Callable[[], Image.Image | None]) -> MaskArea:
    """Read a mask file. White on black, the usual form, needs no start picture."""
    rgba = file.convert("RGBA")
    alpha, grey = rgba.getchannel("A"), rgba.convert("L")
    colours = in_srgb(file, file.info.get("icc_profile"))
    least, most = ImageStat.Stat(alpha).extrema[0]
    solid = alpha.point(lambda value: 255 if value >= 0.9 * most else 0)
    is_grey = _matches(colours, colours.convert("L").convert("RGB"), solid, everywhere=True)
    shades = grey.histogram(solid)
    is_two_tone = is_grey and sum(shades[TOLERANCE:-TOLERANCE]) < 0.1 * sum(shades)
    is_opaque = least > 255 - TOLERANCE
    if is_opaque and is_two_tone:
        return MaskArea(grey)
    start = open_start()
    is_copy = start is not None and _matches(colours, start.resize(file.size), solid)
    if is_opaque:
        if is_grey and not is_copy:
            return MaskArea(grey)
        cause = "looks like the picture itself" if is_copy else "is in colour"
        reading = "each part is redrawn as much as it is bright"
        return MaskArea(grey, f"{cause} and has no transparency, so {reading}. {_REMEDY}")
    holes = ImageChops.invert(alpha)
    is_plain = all(high - low < TOLERANCE for low, high in ImageStat.Stat(colours, solid).extrema)
    clear = alpha.point(lambda value: 255 if value <= most / 2 else 0)
    clear_share = ImageStat.Stat(clear).mean[0] / 255
    if is_copy and not is_plain:
        return MaskArea(holes)
    is_paint = is_plain and not is_copy
    if is_paint and clear_share >= 0.5:
        return MaskArea(alpha)
    if is_two_tone and not is_plain:
        mask, part = ImageChops.multiply(grey, alpha), "white"
    elif clear_share < (0.1 if is_paint else 0.5):
        mask, part = holes, "transparent"
    else:
        mask, part = alpha, "painted"
    cause = (
        "could be one colour of paint on a transparent layer, or a layer with holes erased"
        if is_plain
        else "has transparency, but is neither the picture with holes nor one colour of paint"
    )
    return MaskArea(mask, f"{cause}. Its {part} part is redrawn. {_REMEDY}")


def _matches(
    one: Image.Image, other: Image.Image, where: Image.Image, everywhere: bool = False
) -> bool:
    """Tell whether two pictures match inside `where`: on average, or in every pixel."""
    difference = ImageStat.Stat(ImageChops.difference(one, other), where)
    if everywhere:
        return max(high for _, high in difference.extrema) < 2 * TOLERANCE
    return max(difference.mean) < TOLERANCE / 2
