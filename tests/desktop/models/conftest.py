import pytest

from longbrush.core.library.models import downloads
from longbrush.core.library.sites import web


@pytest.fixture
def models(desk):
    return desk.studio.library.models


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "Lora").mkdir()
    return tmp_path / "Lora"


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    for module in (downloads, web):
        monkeypatch.setattr(module, "BACKOFF_S", (0, 0))
