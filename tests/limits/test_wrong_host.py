"""A host that says what no agent would. Wrong hashes are in test_library and test_planning."""

import io
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace
from PIL import Image, PngImagePlugin

from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.link import Link
from longbrush.core.sync.reconcile import Reconciler
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.framing import MARKER, pack
from longbrush_agent.contract.picture import RECORD_CHUNK, PictureRecord
from tests.support.models import job
from tests.support.waiting import wait_until

JOB, HASH, OUTSIDE = "a" * 16, "b" * 64, "../../outside"
STATUS = {"type": "JobStatus", "job": JOB, "round": 0, "state": "paused"}
RESULT = {"type": "Result", "job": JOB, "index": 0, "media_type": "", "sha256": HASH, "data": b""}
PARCEL = {"type": "Parcel", "job": JOB, "index": 0, "sha256": HASH, "size": 1}


def heard(message):
    said = io.BytesIO(MARKER + pack(p.Welcome(1, "", 1)) + pack(message))
    stream = SimpleNamespace(read=said.read, write=len, close=lambda: None)
    with Link("pod", stream, make_hello(JOB)) as link:
        return link.expect(p.JobStatus | p.Result | p.LargeResult)


@pytest.mark.parametrize(
    "saying",
    [
        lambda text: RESULT | {"job": text or JOB},
        lambda text: RESULT | {"index": text or 0},
        lambda text: PARCEL | {"job": text or JOB},
        lambda text: PARCEL | {"sha256": text or HASH},
        lambda text: STATUS | {"course": {"saved": {"step": 1, "sha256": text or HASH, "size": 1}}},
    ],
)
def test_a_path_in_place_of_what_names_a_file_ends_the_link(saying):
    assert heard(saying(""))
    for path in (OUTSIDE, f"{JOB}/..", f"{HASH}/..", f"{HASH}\n", "C:\\outside"):
        with pytest.raises(LongbrushError, match="not Longbrush's protocol"):
            heard(saying(path))


def take(library, stored, text, media_type="image/png"):
    """Whether a picture with this record is acknowledged."""
    (chunks := PngImagePlugin.PngInfo()).add_text(RECORD_CHUNK, text)
    Image.new("RGB", (64, 64)).save(file := io.BytesIO(), "PNG", pnginfo=chunks)
    data, sent = file.getvalue(), []
    link = SimpleNamespace(welcome=p.Welcome(1, "", 1), send=sent.append)
    result = p.Result(stored.id, 0, media_type, hash_bytes(data), data)
    Reconciler(library, "pod", link).handle_result(result)
    return sent == [p.Ack(stored.id, 0)]


def test_nothing_in_a_result_decides_where_it_is_saved(desk, tmp_path):
    library = desk.studio.library
    assert not take(library, library.jobs.add(job(1), "pod"), "", f"image/{OUTSIDE}")
    stored = library.jobs.add(job(1), "pod")
    asked = stored.job.recipe_at(0)
    record = PictureRecord(OUTSIDE, OUTSIDE, 5, replace(asked, prompt=OUTSIDE, seed=9), OUTSIDE)
    assert take(library, stored, msgspec.json.encode(record).decode())
    (picture,) = library.images.of_job(stored.id)
    assert (picture.recipe, list(tmp_path.rglob("*.png"))) == (asked, [picture.path])
    assert picture.path.parent.parent == desk.home.pictures
    assert not list(tmp_path.rglob("*outside*"))


def test_a_record_nested_without_end_is_passed_over(desk):
    library = desk.studio.library
    assert take(library, library.jobs.add(job(1), "pod"), '{"a":' + "[" * 100_000)


def test_a_flood_of_messages_ends_the_link(monkeypatch):
    monkeypatch.setattr("longbrush.core.hosts.link.MAX_UNREAD_BYTES", 100_000)
    said, closed = io.BytesIO(MARKER + pack(p.Welcome(1, "", 1)) + pack(RESULT) * 5000), []
    stream = SimpleNamespace(read=said.read, write=len, close=lambda: closed.append(True))
    with Link("pod", stream, make_hello(JOB)) as link:
        wait_until(lambda: closed, "the link to end")
        with pytest.raises(LongbrushError, match="far more than it was asked for"):
            link.expect(p.LargeResult)
