"""Text files as people's editors save them."""

import codecs
import re


def wide_encoding(start: bytes) -> str | None:
    """The kind of UTF-16 that a file is in, if it is."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    head = start[:200]
    even, odd = head[::2].count(0), head[1::2].count(0)
    # A few zeros in what is otherwise readable are damage or padding.
    is_readable = not re.search("[\x01-\x08\x0e-\x19\ufffd]", head.decode(errors="replace")[:-1])
    if not even + odd or (is_readable and 4 * abs(even - odd) < len(head)):
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, or else Windows-1252."""
    if wide := wide_encoding(data):
        return data.decode(wide, errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
