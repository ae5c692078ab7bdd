"""The few EXIF tags that tools put their metadata in, read without importing Pillow."""

import codecs
import re
import struct
from collections.abc import Iterator

from longbrush.core.library.metadata.values import decode

HEADER = b"Exif\0\0"
USER_COMMENT, MAKER_NOTE, SUB_IFD, ORIENTATION = 0x9286, 0x927C, 0x8769, 0x0112
_DESCRIPTION, _MAKE, _MODEL, _SOFTWARE, _WINDOWS_COMMENT = 0x010E, 0x010F, 0x0110, 0x0131, 0x9C9C
_NAMES = {USER_COMMENT: "UserComment", _DESCRIPTION: "Description", _SOFTWARE: "Software"}
_TEXT_TAGS = {*_NAMES, _MAKE, _MODEL, MAKER_NOTE, _WINDOWS_COMMENT}
_LABEL = re.compile(rb"(?i)(prompt|workflow|longbrush): ?(?=\{)")
_MAX_ENTRIES = 512


def read_exif(data: bytes) -> tuple[dict[str, str], bool]:
    """Texts, under the names that a PNG would give them, and whether the picture lies on its side.
    Damage ends the reading with a ValueError."""
    data = data.removeprefix(HEADER)
    if data[:2] not in (b"II", b"MM"):
        raise ValueError("no byte order")
    order = "<" if data[:2] == b"II" else ">"
    try:
        entries = dict(_entries(data, order, struct.unpack_from(f"{order}I", data, 4)[0]))
        if SUB_IFD in entries:
            entries |= _entries(data, order, struct.unpack(f"{order}I", entries[SUB_IFD][1])[0])
    except struct.error as error:
        raise ValueError("cut short") from error
    texts = {}
    for tag in sorted(entries.keys() & _TEXT_TAGS):
        count, field = entries[tag]
        start = struct.unpack(f"{order}I", field)[0]
        value = field[:count] if count <= 4 else data[start : start + count]
        if label := _LABEL.match(value):
            texts[label[1].decode().lower()] = decode(value[label.end() :].rstrip(b"\0"))
        elif tag == _WINDOWS_COMMENT:
            texts["Comment"] = value.decode("utf-16-le", errors="replace").rstrip("\0")
        elif tag in _NAMES:
            texts[_NAMES[tag]] = _comment(value)
    turn = entries.get(ORIENTATION, (0, b"\0\0\0\0"))[1]
    return texts, 5 <= struct.unpack_from(f"{order}H", turn)[0] <= 8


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
