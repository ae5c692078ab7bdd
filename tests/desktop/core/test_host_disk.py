"""Telling which models a host's files belong to."""

from longbrush.core.setup.host_disk import UNNAMED, HostDisk, _models_in
from longbrush_agent.contract.protocol import HostFile


def test_a_model_with_two_names_keeps_the_encoder_that_it_shares(desk):
    owners = {"a": ("dev", "mine"), "b": ("schnell",), "c": ("dev", "mine", "schnell"), "d": ()}
    files = [
        HostFile(sha256=key * 64, size=1, names=names, used_at=0, in_use=False, is_whole=True)
        for key, names in owners.items()
    ]
    disk = HostDisk("local", None, _models_in(desk.studio, "local", files))
    assert set(disk.unused) == {"dev, mine", "schnell", UNNAMED}
    assert disk.files_of(["schnell"]) == [files[1]]
    assert disk.files_of([disk.named("Dev").name]) == [files[0]]
