import pytest

from longbrush.core.clouds import api
from longbrush.core.renting import control


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(api, "PAUSES_S", (0.01, 0.02, 0.03, 0.04))
    monkeypatch.setattr(control, "POLL_S", 0.01)
