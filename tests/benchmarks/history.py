"""The history behind 100,000 bulk pictures, and the folder tree of 100,000 imported ones.

.venv/bin/python -m tests.benchmarks.history

Only the index is read, so these pictures are rows without files.
"""

import statistics
import tempfile
import time
from pathlib import Path

from longbrush.core.home import Home
from longbrush.core.library.gallery.gallery import Gallery
from longbrush.core.studio import Studio
from longbrush.state.history import HISTORY_PICTURES
from tests.support.gallery import drawn, drawn_in_bulk

COUNT = 100_000
ROWS = (
    f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {COUNT})"
    " INSERT INTO images (size, modified_ns, fingerprint, made_s, position, job, job_kind, path)"
    " SELECT 1, 1, i, i, i, ?, ?, ? || (i / 200) || '/' || i || '-1234567890.png' FROM n"
)


def report(name, work, times=5):
    spans = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        spans.append(time.perf_counter() - started)
    print(f"{name}: {statistics.median(spans) * 1000:.2f} ms")


def main(folder):
    library = Studio(home := Home.at(folder / "home")).library
    catalogue, images = Gallery(library.database, home).catalogue, library.images
    newest = drawn(library, HISTORY_PICTURES)[-1]
    report("The whole history, alone", lambda: images.history(HISTORY_PICTURES))
    library.database.query(ROWS, [drawn_in_bulk(library, 1)[0].job, "bulk", "./bulk/"])
    report("The whole history, behind the bulk", lambda: images.history(HISTORY_PICTURES))
    report("A look for new pictures", lambda: images.history(HISTORY_PICTURES, newest.id))
    library.database.query("DELETE FROM images WHERE job_kind = 'bulk'")
    library.database.query(ROWS, [None, None, f"{folder.as_posix()}/old/day-"])
    library.database.query("INSERT INTO imported_folders VALUES (?)", [str(folder / "old")])
    report("The sidebar, counting 501 subfolders", catalogue.overview, 1)
    report("The sidebar again", catalogue.overview)
    for query in ("folder:day-7", "777-1234567890.png"):
        report(query, lambda query=query: catalogue.search(query))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name).resolve())
