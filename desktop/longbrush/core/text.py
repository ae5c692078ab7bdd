"""Decodes users' text files in whatever encoding they were saved. No other module does that."""

import codecs
import contextlib
import io
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import format_size

Warn = Callable[[str], object]
MAX_FILE_BYTES = 32_000_000
UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# Given more to choose from, chardet takes some short Western texts for Russian or Chinese.
USUAL_ENCODINGS = (*UNICODE, "cp1252")
_BLOCK_BYTES = 1 << 16
_TITLES = {"cp932": "Shift-JIS", "gb18030": "GB 2312"}
_UNREADABLE = re.compile("[\x01-\x08\x0e-\x19\ufffd]")
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or an archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"{\\rtf": "rich text",
}


def encoding_of(data: bytes, among: Sequence[str] = USUAL_ENCODINGS) -> str:
    """Return Python's name for the encoding that chardet detects; UTF-8 for binary data."""
    import chardet

    sample = data * 5 if len(data) < 10 and 0 in data else data  # it needs ten bytes for UTF-16
    found = chardet.detect(sample, max_bytes=len(sample) or 1, include_encodings=among)
    return codecs.lookup(found["encoding"] or "utf-8").name.replace("ascii", "utf-8")


def utf16_encoding(start: bytes) -> str | None:
    """Return the UTF-16 variant that a file's first bytes are in, or None."""
    return encoding if (encoding := encoding_of(start)).startswith("utf-16") else None


def encoding_warning(name: object, encoding: str, text: str) -> str:
    """Return a warning if the text may have been decoded wrongly, or else ""."""
    if encoding not in UNICODE:
        title = _TITLES.get(encoding, encoding.replace("cp", "Windows-"))
        cause = f"is not all Unicode, and was read as {title}, so some letters may be wrong"
    elif _UNREADABLE.search(text):
        cause = "holds characters that cannot be read, so it may be damaged or in another encoding"
    else:
        return ""
    return f"{name} {cause}. Check it, and save it as UTF-8."


def decode_text(
    data: bytes,
    name: object = "The text",
    warn: Warn | None = None,
    among: Sequence[str] = USUAL_ENCODINGS,
) -> str:
    """Decode bytes. If the encoding was a guess, `warn` gets a sentence that mentions `name`."""
    text = data.decode(encoding := encoding_of(data, among), errors="replace")
    if warn and (warning := encoding_warning(name, encoding, text)):
        warn(warning)
    return text


def read_text(
    path: Path, code: str, warn: Warn | None = None, among: Sequence[str] = USUAL_ENCODINGS
) -> str:
    """Read a text file, with every line ending in a line feed."""
    with _opened(path, code) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise LongbrushError(code, f"{path} is over {format_size(MAX_FILE_BYTES)}.", "Split it up.")
    warnings: list[str] = []
    text = decode_text(data, path, warnings.append, among).rstrip("\0\x1a")  # DOS ends with Ctrl+Z
    check_is_text(path, data, text, code)
    if warn and warnings:
        warn(*warnings)
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


@contextlib.contextmanager
def open_text(
    path: Path, code: str, warn: Warn | None = None
) -> Iterator[tuple[io.TextIOBase, str]]:
    """Open a text file of any length; yield the stream and its first characters."""
    with _opened(path, code) as file:
        sample = head = file.peek(_BLOCK_BYTES)
        if file.seekable():  # ASCII says nothing of the encoding
            blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
            sample = next((b for b in blocks if not b.isascii() or b"\0" in b), head)
            sample += file.read(_BLOCK_BYTES)  # a character may span two blocks
            file.seek(0)
        encoding = encoding_of(sample)
        start = head.decode(encoding, "ignore").replace("\r\n", "\n").replace("\r", "\n")
        check_is_text(path, head, start.rstrip("\0"), code)
        yield (text := io.TextIOWrapper(file, encoding, "replace")), start
        if warn and file.seekable():
            text.seek(0)
            parts = iter(lambda: text.read(_BLOCK_BYTES), "")
            warnings = (encoding_warning(path, encoding, part) for part in parts)
            if warning := next(filter(None, warnings), ""):
                warn(warning)


def csv_heading(lines: Iterator[str]) -> tuple[str, str, int]:
    """Read up to a CSV file's heading. Return it (or ""), its delimiter, and the lines skipped."""
    stated = ""
    for skipped, line in enumerate(lines):
        if found := re.fullmatch(r'\s*"?sep=(.)"?\s*', line):  # Excel's
            stated = found[1]
        elif line.strip(" \t\n,;"):
            return line, stated or max(",;\t", key=line.count), skipped
    return "", ",", 0


@contextlib.contextmanager
def _opened(path: Path, code: str) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror}."
        raise LongbrushError(code, message, "Check its name and its permissions.") from error


def check_is_text(path: Path, data: bytes, text: str, code: str) -> None:
    kind = next((kind for start, kind in _NOT_TEXT.items() if data.startswith(start)), None)
    if kind or "\0" in text:
        message = f"{path} is {kind or 'binary data'}, and not plain text."
        raise LongbrushError(code, message, "Save it as text or CSV, in UTF-8.")
