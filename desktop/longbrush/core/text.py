"""Text files as people's editors save them."""

import codecs
import re
from pathlib import Path

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import format_size

MAX_FILE_BYTES = 32_000_000
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or an archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"{\\rtf": "rich text",
}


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


def read_text(path: Path, code: str) -> str:
    """With every line ending in a line feed."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror}."
        raise LongbrushError(code, message, "Check its name and its permissions.") from error
    if len(data) > MAX_FILE_BYTES:
        raise LongbrushError(code, f"{path} is over {format_size(MAX_FILE_BYTES)}.", "Split it up.")
    text = decode_text(data).rstrip("\0\x1a")  # DOS ends a file with Ctrl+Z
    refuse_other_than_text(path, data, text, code)
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def refuse_other_than_text(path: Path, data: bytes, text: str, code: str) -> None:
    kind = next((kind for start, kind in _NOT_TEXT.items() if data.startswith(start)), None)
    if kind or "\0" in text:
        message = f"{path} is {kind or 'binary data'}, and not plain text."
        raise LongbrushError(code, message, "Save it as text or CSV, in UTF-8.")
