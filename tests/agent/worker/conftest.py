import pytest

from longbrush.core.home import PRACTICE_FOLDER
from tests.support.engine import Artist


@pytest.fixture
def artist():
    return Artist(PRACTICE_FOLDER)
