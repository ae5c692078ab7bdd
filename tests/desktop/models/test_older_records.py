"""What an older version let into the library is probed again before it is used."""

import pytest

from longbrush.core.library.models import reader
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.probe import file
from tests.support.sparse import write_sparse


def test_a_model_that_an_older_probe_accepted_is_refused_at_its_next_use(
    models, tmp_path, monkeypatch
):
    names = ("x_embedder.weight", "cap_pad_token", "control_layers.0.weight")
    listing = {"tensors": dict.fromkeys(names, ("F16", [4, 4]))}
    with monkeypatch.context() as older:
        older.setattr(reader, "PROBE_VERSION", 1)
        older.setattr(file, "refuse_unexpected_keys", lambda names, what: None)
        models.add(str(write_sparse(listing, tmp_path / "old.safetensors")))
        assert models.resolve("old").name == "old"
    with pytest.raises(LongbrushError, match="no place, namely control_layers"):
        models.resolve("old")
