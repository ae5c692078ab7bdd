"""Text files as people's editors save them."""

import codecs


def wide_encoding(start: bytes) -> str | None:
    """The kind of UTF-16 that a file is in, if it is."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in start[:200]:
        return "utf-16-be" if start[:200:2].count(0) > start[1:200:2].count(0) else "utf-16-le"
    return None


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, or else Windows-1252."""
    if wide := wide_encoding(data):
        return data.decode(wide, errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
