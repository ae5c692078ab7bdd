"""Reference data that may lie beside the checkout. Tests that read it skip when it is not there."""

import json
from pathlib import Path

import pytest

DATA = Path(__file__).parents[3] / "shared" / "data"


def shared(name):
    if not (DATA / name).exists():
        pytest.skip(f"needs the reference data {name}")
    return DATA / name


def shared_json(name):
    return json.loads(shared(name).read_text("utf-8"))
