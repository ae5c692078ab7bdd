"""Messages on a byte stream: a four-byte big-endian length, then that much MessagePack."""

from collections.abc import Callable

import msgspec

from longbrush_agent.contract.errors import LongbrushError

# Login scripts print whatever they like first. The protocol starts after this marker.
MARKER = b"\n\x00longbrush-agent\x00\n"
MAX_BANNER_BYTES = 1 << 20
MAX_FRAME_BYTES = 256 << 20  # room for the largest picture, incompressible
HEADER_BYTES = 4


def pack(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(HEADER_BYTES, "big") + body


def body_size(header: bytes) -> int:
    size = int.from_bytes(header, "big")
    if size > MAX_FRAME_BYTES:
        raise protocol_error(f"a message of {size:,} bytes")
    return size


def protocol_error(what: str) -> LongbrushError:
    message = f"The other side sent {what}, which is not Longbrush's protocol."
    return LongbrushError("protocol", message, "Set the machine up again.")


class FrameReader:
    """A reader of frames. `read` returns the bytes that have arrived, or b"" at the end."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._buffer = bytearray()

    def skip_banner(self) -> None:
        while (at := self._buffer.find(MARKER)) < 0:
            if len(self._buffer) > MAX_BANNER_BYTES:
                raise protocol_error("over a megabyte of text at login")
            self._fill()
        del self._buffer[: at + len(MARKER)]

    def next_frame(self) -> bytes:
        return self._take(body_size(self._take(HEADER_BYTES)))

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            self._fill()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def _fill(self) -> None:
        data = self._read(1 << 18)
        if not data:
            raise EOFError
        self._buffer += data
