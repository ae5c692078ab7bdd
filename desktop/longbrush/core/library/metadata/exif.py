"""The few EXIF tags that tools put their metadata in."""

import codecs
import re
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

from longbrush.core.library.metadata.values import decode
from longbrush_agent.contract.picture import RECORD_CHUNK

if TYPE_CHECKING:
    from PIL.Image import Exif

HEADER = b"Exif\0\0"
_USER_COMMENT, _MAKER_NOTE, _SUB_IFD, _ORIENTATION = 0x9286, 0x927C, 0x8769, 0x0112
_DESCRIPTION, _MAKE, _MODEL, _SOFTWARE, _WINDOWS_COMMENT = 0x010E, 0x010F, 0x0110, 0x0131, 0x9C9C
_NAMES = {_USER_COMMENT: "UserComment", _DESCRIPTION: "Description", _SOFTWARE: "Software"}
_TEXT_TAGS = {*_NAMES, _MAKE, _MODEL, _MAKER_NOTE, _WINDOWS_COMMENT}
_LABEL = re.compile(rb"(?i)(prompt|workflow|longbrush): ?(?=\{)")
_MAX_ENTRIES = 512
_LONG, _UNDEFINED = 4, 7  # types of value


def read_exif(data: bytes) -> tuple[dict[str, str], bool]:
    """Return EXIF's texts under their PNG names, and whether the picture is rotated by 90°.
    Raises ValueError if the data is damaged."""
    data = data.removeprefix(HEADER)
    if data[:2] not in (b"II", b"MM"):
        raise ValueError("no byte order")
    order = "<" if data[:2] == b"II" else ">"
    try:
        entries = dict(_entries(data, order, struct.unpack_from(f"{order}I", data, 4)[0]))
        if _SUB_IFD in entries:
            entries |= _entries(data, order, struct.unpack(f"{order}I", entries[_SUB_IFD][1])[0])
    except struct.error as error:
        raise ValueError("cut short") from error
    values = {}
    for tag in entries.keys() & _TEXT_TAGS:
        count, field = entries[tag]
        start = struct.unpack(f"{order}I", field)[0]
        values[tag] = field[:count] if count <= 4 else data[start : start + count]
    turn = entries.get(_ORIENTATION, (0, b"\0\0\0\0"))[1]
    return _texts(values), 5 <= struct.unpack_from(f"{order}H", turn)[0] <= 8


def tiff_texts(tags: "Exif") -> dict[str, str]:
    """Return the texts in a TIFF's own tags, whose bytes Pillow has decoded as Latin-1."""
    values = {
        tag: value.encode("latin-1", errors="replace") if isinstance(value, str) else value
        for tag, value in {**tags, **tags.get_ifd(_SUB_IFD)}.items()
        if tag in _TEXT_TAGS and isinstance(value, str | bytes)
    }
    return _texts(values)


def _texts(values: dict[int, bytes]) -> dict[str, str]:
    texts = {}
    for tag, value in sorted(values.items()):
        if label := _LABEL.match(value):
            texts[label[1].decode().lower()] = decode(value[label.end() :].rstrip(b"\0"))
        elif tag == _WINDOWS_COMMENT:
            texts["Comment"] = value.decode("utf-16-le", errors="replace").rstrip("\0")
        elif tag in _NAMES:
            texts[_NAMES[tag]] = _comment(value)
    return texts


def write_exif(parameters: str, record: str | None) -> bytes:
    """Build an EXIF block. Pillow would type these tags BYTE, which A1111 and Forge cannot load."""
    values = {_USER_COMMENT: b"UNICODE\0" + parameters.encode("utf-16-be")}
    if record:
        values[_MAKER_NOTE] = f"{RECORD_CHUNK}:{record}".encode()
    details_at = 26  # after the header, and a first directory that only points here
    first = struct.pack(">2sHIHHHIII", b"MM", 42, 8, 1, _SUB_IFD, _LONG, 1, details_at, 0)
    details, body = struct.pack(">H", len(values)), b""
    body_at = details_at + 2 + 12 * len(values) + 4
    for tag, value in sorted(values.items()):
        details += struct.pack(">HHII", tag, _UNDEFINED, len(value), body_at + len(body))
        body += value + bytes(len(value) % 2)
    return HEADER + first + details + bytes(4) + body


def _entries(data: bytes, order: str, at: int) -> Iterator[tuple[int, tuple[int, bytes]]]:
    for number in range(min(struct.unpack_from(f"{order}H", data, at)[0], _MAX_ENTRIES)):
        tag, _, count, field = struct.unpack_from(f"{order}HHI4s", data, at + 2 + 12 * number)
        yield tag, (count, field)


def _comment(value: bytes) -> str:
    if not value.startswith(b"UNICODE\0"):
        return decode(value.removeprefix(b"ASCII\0\0\0").strip(b"\0"))
    body = value[8:]
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" not in body.rstrip(b"\0"):
        encoding = "utf-8"
    else:
        # Tools ignore the file's byte order. The end is ASCII in every layout, whereas a prompt's
        # zero bytes can mislead: 一 is 4E00.
        end = body[: len(body) // 2 * 2][-80:]
        encoding = "utf-16-be" if end[::2].count(0) >= end[1::2].count(0) else "utf-16-le"
    return body.decode(encoding, errors="replace").rstrip("\0")
