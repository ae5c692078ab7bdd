"""Background tasks and the image cache, without a window."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PySide6.QtGui import QImage

from longbrush.state.background import Background, TaskQueue
from longbrush.state.image_cache import ImageCache, ImageKey
from longbrush.state.task import TICK_MS, BackgroundTask
from longbrush_agent.contract.errors import LongbrushError


@pytest.fixture
def background(qapp):
    made = Background()
    yield made
    made.close(wait_s=5)


def test_a_task_shows_its_progress_is_stopped_and_ends_after_its_refresh(background, qtbot):
    def work():
        task.report("Counting", 1, 4)
        return task.stop.wait(60)

    def tick():
        ticks.append((task.stage, task.share))

    task, ticks, refreshes, outcomes = BackgroundTask(), [], [], []
    task.start(background, work, outcomes.append, outcomes.append, tick, refreshes.append)
    qtbot.waitUntil(lambda: ("Counting", 0.25) in ticks)
    task.stop.set()
    qtbot.waitUntil(lambda: bool(refreshes))
    assert task.running and not outcomes
    refreshes[0]()
    ticks.clear()
    qtbot.wait(2 * TICK_MS)
    assert (task.running, outcomes, ticks) == (False, [True], [])


def test_a_task_that_fails_ends_with_its_error(background, qtbot):
    task, results, errors = BackgroundTask(), [], []
    task.start(background, lambda: 1 / 0, results.append, errors.append)
    qtbot.waitUntil(lambda: not task.running)
    assert not results and isinstance(errors[0], LongbrushError)


def test_quitting_does_not_wait_for_blocked_tasks():
    script = """
import threading
from PySide6.QtCore import QCoreApplication
from longbrush.state.background import Background, TaskQueue
app, background = QCoreApplication([]), Background()
for lane in TaskQueue:
    background.run(lane, threading.Event().wait)
background.close(wait_s=0.1)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


def test_the_cache_skips_what_scrolled_away_and_keeps_to_its_limit(background, qtbot):
    def decode(key):
        decoded.append(key)
        return QImage(10, 10, QImage.Format.Format_RGB32)

    first, second, third = (ImageKey(Path("a.png"), number, 10) for number in range(3))
    decoded, gate = [], threading.Event()
    cache = ImageCache(background, TaskQueue.THUMBNAILS, decode, limit=400)
    background.run(TaskQueue.THUMBNAILS, gate.wait)
    for key in (first, second):
        assert cache.fetch(key) is None
        qtbot.wait(20)
    gate.set()
    qtbot.waitUntil(lambda: not cache.is_busy)
    assert decoded == [second] and cache.fetch(second).width() == 10
    qtbot.waitUntil(lambda: cache.fetch(third) is not None)
    assert cache.closest(second) is None
