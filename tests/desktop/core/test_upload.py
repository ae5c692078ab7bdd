import functools
import os
import random

import pytest

from longbrush.core.hosts import upload
from longbrush.core.hosts.connector import make_hello
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.plan import ModelFile
from longbrush_agent.contract.protocol import Goodbye
from longbrush_agent.daemon.store import MAX_EARLY_CHUNKS, ModelStore
from tests.support.waiting import wait_until


def test_chunks_may_arrive_in_any_order_but_a_gap_is_noticed(tmp_path):
    store, data = ModelStore(tmp_path), os.urandom(5000)
    offsets = [*range(0, 5000, 100), 250]
    random.Random(1).shuffle(offsets)
    for offset in offsets:
        store.append(hash_bytes(data), offset, data[offset : offset + 100])
    store.seal(hash_bytes(data))
    assert store.path_of(hash_bytes(data)).read_bytes() == data
    with pytest.raises(LongbrushError, match="went missing"):
        for offset in range(1, MAX_EARLY_CHUNKS + 2):
            store.append("0" * 64, offset, b"x")


def test_a_large_file_goes_over_several_links(desk, tmp_path, monkeypatch):
    for name, value in (("CHUNK_BYTES", 1000), ("WORTH_MORE_BYTES", 0), ("WORTH_MORE_RATE", 0)):
        monkeypatch.setattr(upload, name, value)
    files, opened, asked = [], [], iter(range(10**6))
    for name in "ab":
        (tmp_path / name).write_bytes(data := os.urandom(400_500))
        files.append(ModelFile("main.bin", len(data), hash_bytes(data), local=str(tmp_path / name)))
    attach = functools.partial(desk.studio.connector.attach, "local", make_hello("0" * 16))

    def more():
        opened.append(attach())
        return opened[-1]

    def keep_going():
        if next(asked) == 2 * upload.WINDOW_CHUNKS:
            wait_until(lambda: len(opened) == upload.MORE_LINKS, "more links")
        return True

    with attach() as link:
        assert upload.upload_files(link, files, keep_going, more) == 801_000
    store = ModelStore(desk.agent.places.models)
    assert set(store.hashes()) == {file.sha256 for file in files}
    with pytest.raises(LongbrushError, match="was closed"):
        opened[0].expect(Goodbye)
