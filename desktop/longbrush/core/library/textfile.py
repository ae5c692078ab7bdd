"""Reading a text file that the user has named, and folding text so that spellings compare."""

import unicodedata
from pathlib import Path

from longbrush.core.text import decode_text
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import format_size

MAX_FILE_BYTES = 32_000_000
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or an archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"{\\rtf": "rich text",
}


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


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
