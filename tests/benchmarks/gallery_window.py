"""The real window, timed from an action to the paint that shows its result."""

import itertools
import resource
import shutil
import statistics
import time
from functools import partial

from PySide6.QtCore import QEvent, QEventLoop, QObject, Qt, QTimer
from PySide6.QtWidgets import QApplication

from longbrush.core.home import Home
from longbrush.core.studio import Studio
from longbrush.state.gallery.view import ViewMode
from longbrush.state.image_cache import ImageKey
from longbrush.state.preferences import Preferences
from longbrush.state.workspace import Workspace
from longbrush.ui.theme import apply_palette, apply_style_sheet
from longbrush.ui.window import MainWindow
from tests.benchmarks.gallery_corpus import WORDS

FRAME_MS, SCROLL_S = 16, 6
QUERIES = [
    *("masterpiece", "m", "ma", "mas", '"best quality"', "nothinglikeit", f"-{WORDS[0]}"),
    *(WORDS[0], WORDS[900], " ".join(WORDS[:3]), "masterpiece best quality", "model:mix_7"),
    *("model:mix", "lora:style_1234", "lora:style", "seed:12345", "rating:4+", "board:Best"),
    *("date:2024-06", f"{WORDS[1]} model:mix_1 rating:4 date:2024"),
    *("masterpiece model:mix lora:style", ""),
]


class Paints(QObject):
    def __init__(self, widget):
        super().__init__()
        self.times = []
        widget.installEventFilter(self)

    def eventFilter(self, watched, event):
        if event.type() == QEvent.Type.Paint:
            self.times.append(time.perf_counter())
        return False


def repeat(step, every_ms):
    """Run the event loop, as the application does, until `step` returns something true."""
    loop, timer = QEventLoop(), QTimer(interval=every_ms, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: loop.quit() if step() else None)
    timer.start()
    loop.exec()
    timer.stop()


def timed_ms(action, is_done):
    started = time.perf_counter()
    action()
    repeat(is_done, 2)
    QApplication.processEvents()  # the paint
    return 1000 * (time.perf_counter() - started)


def rest(seconds):
    end = time.perf_counter() + seconds
    repeat(lambda: time.perf_counter() > end, 50)


def has_thumbnails(room):
    browser, seen = room.state.browser, room.grid.visible_range()
    entries = browser.entries.get_many([browser.ids[at] for at in seen])
    tiles = [browser.tiles.closest(ImageKey.of(entry, 1)) for entry in entries]
    return 0 < len(seen) == sum(tile is not None for tile in tiles)


def search(room):
    browser, times = room.state.browser, {query: [] for query in QUERIES}
    for _, query in itertools.product(range(3), QUERIES):
        typing = partial(room.search_bar.text.setText, query)
        times[query].append(timed_ms(typing, lambda: browser.shown_search == browser.search))
        rest(0.25)
    every = sorted((ms, query) for query, runs in times.items() for ms in runs)
    print(f"Search: median {every[len(every) // 2][0]:.0f} ms, worst", end=" ")
    print(", ".join(f"{ms:.0f} ms ({query})" for ms, query in reversed(every[-3:])))


def scroll(room, what, px_a_frame):
    bar, paints = room.grid.verticalScrollBar(), Paints(room.grid.viewport())
    bar.setValue(0)
    end = time.perf_counter() + SCROLL_S
    repeat(lambda: bar.setValue(bar.value() + px_a_frame) or time.perf_counter() > end, FRAME_MS)
    gaps = [1000 * (after - before) for before, after in itertools.pairwise(paints.times)]
    ticks = bar.value() / px_a_frame / SCROLL_S
    print(f"{what}: {ticks:.0f} frames a second, longest gap {max(gaps):.0f} ms")


def cull(room):
    browser, times = room.state.browser, []
    browser.select(0)
    room.state.view.set_mode(ViewMode.LOUPE)

    def is_sharp():
        entry = browser.entries.get(browser.current)
        return entry and browser.large_images.closest(ImageKey.of(entry, 1)) is not None

    for _ in range(40):
        rest(0.2)
        times.append(timed_ms(lambda: (room.gallery_actions.rate(3), browser.step(1)), is_sharp))
    print(f"Rate and see the next: median {statistics.median(times):.0f} ms,", end=" ")
    print(f"worst {max(times):.0f} ms")
    room.state.view.set_mode(ViewMode.GRID)


def measure(folder):
    shutil.copytree(folder / "home", scratch := folder / "scratch", dirs_exist_ok=True)
    app = QApplication(["Longbrush"])
    apply_palette(app)
    apply_style_sheet(app)
    workspace = Workspace(Home.at(scratch), Preferences())
    window = MainWindow(workspace)
    window.resize(app.primaryScreen().size())
    window.show()
    opening_ms = timed_ms(lambda: workspace.open(Studio), lambda: workspace.studio)
    print(f"{window.width()}x{window.height()}. The library opens in {opening_ms:.0f} ms")
    rest(2)
    enter = partial(window.rooms.enter, "Gallery")
    shown_ms = timed_ms(enter, lambda: enter().state.browser.ids)
    room = enter()
    filled_ms = shown_ms + timed_ms(lambda: None, lambda: has_thumbnails(room))
    print(f"{len(room.state.browser.ids):,} pictures show in {shown_ms:.0f} ms;", end=" ")
    print(f"{len(room.grid.visible_range())} new thumbnails are there at {filled_ms:.0f} ms")
    room.state.tasks.rescan()
    scroll(room, "Scrolling during the rescan", 40)
    repeat(lambda: not room.state.tasks.busy, 100)
    search(room)
    scroll(room, "Scrolling 40 px a frame", 40)
    scroll(room, "Dragging the scroll bar", room.grid.verticalScrollBar().maximum() // 400)
    cull(room)
    room.state.tasks.import_folder(folder / "10000")
    scroll(room, "Scrolling during an import", 40)
    repeat(lambda: not room.state.tasks.busy, 100)
    window.rooms.enter("Library")
    rest(2)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 976.6:.0f} MB")
    window.close_anyway()
    workspace.close()
    shutil.rmtree(scratch)
