import io

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longbrush_agent.contract import framing
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.errors import LongbrushError


def reader(data, piece=1 << 20):
    stream = io.BytesIO(data)
    return framing.FrameReader(lambda size: stream.read(min(size, piece)))


@given(st.binary(), st.lists(st.binary()), st.integers(1, 50))
def test_frames_survive_any_banner_and_any_splitting(banner, payloads, piece):
    frames = reader(banner + framing.MARKER + b"".join(map(framing.pack, payloads)), piece)
    frames.skip_banner()
    assert [msgspec.msgpack.decode(frames.next_frame()) for _ in payloads] == payloads
    with pytest.raises(EOFError):
        frames.next_frame()


def test_a_huge_frame_and_an_endless_banner_are_refused():
    with pytest.raises(LongbrushError, match="4,294,967,295 bytes"):
        reader(b"\xff" * 4).next_frame()
    with pytest.raises(LongbrushError, match="at login"):
        framing.FrameReader(lambda size: b"y" * size).skip_banner()


def test_the_lasting_messages_keep_their_form():
    job, digest = "a" * 16, "b" * 64
    to_daemon = [
        {"type": "Hello", "protocol": 1, "build": "x", "library": job, "from_the_future": 1},
        {"type": "Ping"},
        {"type": "Ack", "job": job, "index": 0},
        {"type": "Stop"},
        {"type": "AskPiece", "job": job, "sha256": digest, "offset": 0},
    ]
    to_desktop = [
        {"type": "Welcome", "protocol": 1, "build": "x", "pid": 1},
        {"type": "Pong"},
        {
            "type": "Result",
            "job": job,
            "index": 0,
            "media_type": "image/png",
            "sha256": digest,
            "data": b"",
        },
        {"type": "Parcel", "job": job, "index": 0, "sha256": digest, "size": 1},
        {"type": "Piece", "data": b""},
    ]
    for messages, kinds in ((to_daemon, p.ToDaemon), (to_desktop, p.ToDesktop)):
        for message in messages:
            decoded = msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=kinds)
            assert decoded.__struct_config__.tag == message["type"]
