import itertools

import pytest

from longbrush.core.home import PRACTICE_FOLDER
from longbrush_agent.worker.engine import tuner
from tests.support.engine import Artist


@pytest.fixture
def artist():
    return Artist(PRACTICE_FOLDER)


@pytest.fixture
def even_clock(monkeypatch):
    """Every pass of a speed-up's check takes one second, so that no test depends on real times."""
    monkeypatch.setattr(tuner, "perf_counter", itertools.count().__next__)
