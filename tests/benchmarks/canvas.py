"""Frame rates and memory of the canvas, in the real window, on a 4096x4096 picture.

    xvfb-run -s "-screen 0 2560x1440x24" python -m tests.benchmarks.canvas [--scale 2]

A frame is one pointer event, its painting, and the flush to the X server.
"""

import argparse
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtWidgets import QApplication

from longbrush.core.home import Home
from longbrush.core.studio import Studio
from longbrush.state.preferences import Preferences
from longbrush.state.workspace import Workspace
from longbrush.ui.canvas.gestures import CanvasTool
from longbrush.ui.theme import apply_palette, apply_style_sheet
from longbrush.ui.window import MainWindow
from tests.benchmarks.gallery_window import repeat, rest, timed_ms
from tests.support.agent import Agent
from tests.support.canvas import LEFT, drag, send_mouse

SIDE, FRAMES = 4096, 300
MAKE_PICTURE = f"""
import sys
from PIL import Image
bands = [Image.effect_noise(({SIDE} // n,) * 2, 60).resize(({SIDE},) * 2) for n in (2, 16, 128)]
Image.merge("RGB", bands).save(sys.argv[1], compress_level=1)
"""


def memory_mb():
    """Return the resident size now, and its peak."""
    with Path("/proc/self/status").open() as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return psutil.Process().memory_info().rss / 1e6, peak * 1024 / 1e6


def measure(name, view, button=LEFT):
    """Drag in circles at about 900 screen pixels a second, if a frame is 1/60 s."""
    middle, times = QPointF(view.rect().center()), []
    send_mouse(view, QEvent.Type.MouseButtonPress, middle + QPointF(150, 0), button)
    for frame in range(FRAMES):
        radius = 150 + 50 * math.sin(frame / 31)
        point = middle + QPointF(math.cos(frame / 10), math.sin(frame / 10)) * radius
        started = time.perf_counter()
        send_mouse(view, QEvent.Type.MouseMove, point, button)
        QApplication.processEvents()
        times.append(1000 * (time.perf_counter() - started))
    send_mouse(view, QEvent.Type.MouseButtonRelease, point, button)
    median, slow = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(
        f"{name}: median {median:.1f} ms, 99th percentile {slow:.1f} ms, worst {max(times):.1f} ms"
    )


def run(panel, user_generates):
    view, tools, state = panel.view, panel.toolbar, panel.state
    for width in (340, 1500):
        tools.brush.setValue(width)
        for tool in (CanvasTool.MASK_BRUSH, CanvasTool.COLOUR_BRUSH):
            tools.choose(tool)
            measure(f"{tool.value}, {width} px", view)
    tools.invert.click()
    for name, zoom in (("fitted", view.fit), ("at 100%", view.show_actual_pixels)):
        zoom()
        measure(f"panning over both layers, {name}", view, Qt.MouseButton.MiddleButton)
    tools.brush.setValue(100)
    measure("colour brush, 100 px, at 100%", view)
    view.fit()
    chance = random.Random(0)
    for _ in range(200):
        x, y = chance.uniform(0, SIDE), chance.uniform(0, SIDE)
        drag(view, *((x + 12 * at, y + 60 * math.sin(at / 8)) for at in range(50)))
    print(f"undo after 200 more strokes: {timed_ms(state.undo, lambda: True):.0f} ms")
    print("memory after painting: {:.0f} MB, peak {:.0f} MB".format(*memory_mb()))
    print(f"Generate, until its candidate is shown: {user_generates() / 1000:.1f} s")
    measure("panning over a candidate", view, Qt.MouseButton.MiddleButton)
    print("memory with a candidate: {:.0f} MB, peak {:.0f} MB".format(*memory_mb()))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", default="1")
    os.environ["QT_SCALE_FACTOR"] = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", MAKE_PICTURE, f"{folder}/large.png"], check=True)
        apply_palette(app := QApplication([]))
        workspace = Workspace(home := Home.at(Path(folder) / "home"), Preferences())
        window = MainWindow(workspace)
        apply_style_sheet(app)
        window.resize(1280, 720)
        window.show()
        workspace.open(Studio)
        repeat(lambda: window.centre.canvas, 10)
        panel, picture = window.centre.canvas, Path(folder) / "large.png"
        opening_ms = timed_ms(lambda: panel.state.open(picture), lambda: panel.state.picture)
        print(f"opening: {opening_ms / 1000:.1f} s, in a view of {panel.view.size().toTuple()}")
        rest(1)
        window.controls.prompt.setPlainText("red circle on white")
        run(panel, lambda: timed_ms(window.controls.generate, lambda: panel.candidates.shown))
        window.close_anyway()
        workspace.close()
        Agent(home.agent, home.agent).kill()


if __name__ == "__main__":
    main()
