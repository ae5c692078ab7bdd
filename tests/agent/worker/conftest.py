import pytest

from longbrush.core.home import PRACTICE_FOLDER
from tests.support.engine import Artist
from tests.support.models import save_tiny_sdxl


@pytest.fixture
def artist():
    return Artist(PRACTICE_FOLDER)


@pytest.fixture(scope="session")
def tiny_sdxl(tmp_path_factory):
    return save_tiny_sdxl(tmp_path_factory.mktemp("models") / "tiny-sdxl")
