"""What other work costs with 100 and with 1,000 open jobs, and how long those take to drain.

    QT_QPA_PLATFORM=offscreen .venv/bin/python -m tests.benchmarks.open_jobs

The two libraries take turns, and each has a real agent on this computer.
"""

import secrets
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.studio import Studio
from longbrush.core.sync.waiter import JobWaiter
from longbrush.state.preferences import Preferences
from longbrush.state.workspace import Workspace
from longbrush.ui.window import MainWindow
from tests.support.agent import kill_agents_under
from tests.support.desk import Desk

COUNTS, RUNS = (100, 1000), 7
OTHER_WORK = Request("blue square", model="practice")


def with_paused_jobs(folder, count):
    desk = Desk(folder / str(count))
    library = desk.studio.library
    job = draft_job(library, Request("red circle", model="practice", steps=1)).job
    with library.database.transaction():
        for _ in range(count):
            last = library.jobs.add(replace(job, id=secrets.token_hex(8)), "local")
            library.jobs.set_paused(last.id, True)
    with JobWaiter(desk.studio, "local") as follower:
        follower.wait(last.id, held_is_enough=True)
    command(desk)
    return desk


def command(desk):
    started = time.perf_counter()
    desk.ok("generate", OTHER_WORK.prompt)
    return time.perf_counter() - started


def run_window_until(condition):
    loop, timer = QEventLoop(), QTimer(interval=5)
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start()
    loop.exec()


def in_window(desk):
    workspace = Workspace(desk.home, Preferences())
    window = MainWindow(workspace)
    window.show()
    workspace.open(Studio)
    run_window_until(lambda: workspace.hosts.status().devices)
    for _ in range(2):  # the first lets the window settle
        before, started = workspace.history.newest, time.perf_counter()
        workspace.jobs.submit(OTHER_WORK)
        run_window_until(lambda before=before: workspace.history.newest != before)
    seconds = time.perf_counter() - started
    window.close_anyway()
    workspace.close()
    return seconds


def drain(folder, count):
    desk = with_paused_jobs(scratch := Path(tempfile.mkdtemp(dir=folder)), count)
    jobs, started = desk.studio.library.jobs, time.perf_counter()
    last = jobs.open()[-1]
    desk.studio.library.database.query("UPDATE jobs SET paused = 0 WHERE paused")
    with JobWaiter(desk.studio, "local") as follower:
        follower.wait(last.id)
        while jobs.busy_hosts():
            time.sleep(0.02)
    seconds = time.perf_counter() - started
    kill_agents_under(scratch)
    return seconds


def compare(what, measure, cases):
    times = zip(*([measure(case) for case in cases] for _ in range(RUNS)), strict=True)
    few, many = map(statistics.median, times)
    print(f"{what}: {few:.2f} s and {many:.2f} s, {many / few:.2f} times", flush=True)


def main(folder):
    app = QApplication([])
    try:
        desks = [with_paused_jobs(folder, count) for count in COUNTS]
        print("With {:,} and with {:,} open jobs".format(*COUNTS))
        compare("A command draws one picture", command, desks)
        compare("The window draws one picture", in_window, desks)
        compare("Draining them", partial(drain, folder), COUNTS)
    finally:
        kill_agents_under(folder)
        app.quit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
