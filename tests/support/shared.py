"""Reference data that may lie beside the checkout. Without that folder, tests that read it skip."""

import json
from pathlib import Path

import pytest

DATA = Path(__file__).parents[3] / "shared" / "data"


def shared(name):
    if not DATA.parent.exists():
        pytest.skip(f"needs the reference data {name}")
    assert (DATA / name).exists(), f"{DATA} lacks {name}"
    return DATA / name


def shared_json(name):
    return json.loads(shared(name).read_text("utf-8"))
