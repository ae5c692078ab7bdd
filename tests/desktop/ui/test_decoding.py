"""Decoding covers and previews, which come from elsewhere, on other threads."""

import io
import subprocess
import sys

from PIL import Image

from longbrush.state.civitai import _decode_cover
from longbrush.state.preview import MAX_PREVIEW_PX, read_preview

RACE = """
import sys, threading
from PySide6.QtGui import QImageIOHandler, QImageReader
from longbrush.state.civitai import _decode_cover
from longbrush.state.preview import read_preview

def decode(data=open(sys.argv[1], "rb").read()):
    for _ in range(500):
        assert not _decode_cover(data, 8).isNull() and not read_preview(data).isNull()

sys.setswitchinterval(1e-5)
(thread := threading.Thread(target=decode)).start()
while thread.is_alive():  # this call holds the GIL, and painting a style sheet's image makes it
    QImageReader(sys.argv[1]).supportsOption(QImageIOHandler.ImageOption.Size)
"""


def encoded(size, kind):
    Image.new("RGB", size, "lime").save(data := io.BytesIO(), kind)
    return data.getvalue()


def test_decoding_does_not_deadlock_with_the_gui_thread(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(encoded((16, 16), "JPEG"))
    done = subprocess.run([sys.executable, "-c", RACE, path], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_only_small_pictures_of_the_expected_kinds_are_decoded():
    cover = _decode_cover(png := encoded((40, 20), "PNG"), 10)
    assert (cover.size().toTuple(), cover.pixelColor(5, 2).name()) == ((10, 5), "#00ff00")
    for data in (b"", png[:50], encoded((8, 8), "BMP"), encoded((4001, 4000), "JPEG")):
        assert _decode_cover(data, 10).isNull()
    assert read_preview(encoded((MAX_PREVIEW_PX, 8), "JPEG")).width() == MAX_PREVIEW_PX
    for data in (b"", png, encoded((MAX_PREVIEW_PX + 1, 8), "JPEG")):
        assert read_preview(data).isNull()
