"""Pictures decoded off the GUI thread, in caches whose size is limited in bytes."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColorSpace, QImage, QImageReader

from longbrush.core.library.gallery.catalogue import Entry
from longbrush.core.library.gallery.thumbnails import Pixels, read_pixels
from longbrush.state.background import Background, Lane

MAX_DECODED_MB = 512  # room for the largest print
MAX_DECODED_PX = 8192


class Wanted(NamedTuple):
    path: Path | None  # None for a missing picture, whose name another may have by now
    fingerprint: int
    side_px: int

    @staticmethod
    def of(entry: Entry, side_px: int) -> "Wanted":
        return Wanted(None if entry.missing else entry.path, entry.fingerprint, side_px)


class Decoded(QObject):
    """A view says what it wants each time it paints. What it has scrolled past is never decoded."""

    ready = Signal()

    def __init__(
        self, background: Background, lane: Lane, decode: Callable[[Wanted], QImage], limit: int
    ) -> None:
        super().__init__()
        self._background, self._lane, self._decode = background, lane, decode
        self._free_bytes = limit
        self._images: OrderedDict[Wanted, QImage] = OrderedDict()
        self._latest: dict[int, Wanted] = {}  # by fingerprint
        self._wishes: dict[object, frozenset[Wanted]] = {}
        self._wanted: frozenset[Wanted] = frozenset()
        self._loading: set[Wanted] = set()

    def closest(self, key: Wanted) -> QImage | None:
        """A null image if it cannot be decoded. Until it has been, it in another size, or None."""
        if key not in self._images:
            key = self._latest.get(key.fingerprint, key)
        if key in self._images:
            self._images.move_to_end(key)
        return self._images.get(key)

    def want(self, view: object, keys: Iterable[Wanted]) -> None:
        """In place of what this view wanted before."""
        keys = list(keys)
        self._wishes[view] = frozenset(keys)
        self._wanted = frozenset().union(*self._wishes.values())
        for key in keys:
            if key not in self._images and key not in self._loading:
                self._load(key)

    def retry_failures(self) -> None:
        for key in [key for key, image in self._images.items() if image.isNull()]:
            del self._images[key]

    def _load(self, key: Wanted) -> None:
        self._loading.add(key)
        self._background.run(
            self._lane,
            lambda: self._decode(key) if key in self._wanted else None,
            partial(self._keep, key),
            lambda error: self._keep(key, QImage()),
        )

    def _keep(self, key: Wanted, image: QImage | None) -> None:
        self._loading.discard(key)
        if image is None:
            if key in self._wanted:  # once more, since it was passed over
                self._load(key)
            return
        self._images[key], self._latest[key.fingerprint] = image, key
        self._free_bytes -= image.sizeInBytes()
        while self._free_bytes < 0 and (
            oldest := next((each for each in self._images if each not in self._wanted), None)
        ):
            self._free_bytes += self._images.pop(oldest).sizeInBytes()
            if self._latest.get(oldest.fingerprint) == oldest:
                del self._latest[oldest.fingerprint]
        self.ready.emit()


def as_image(pixels: Pixels | None) -> QImage:
    if pixels is None:
        return QImage()
    width, height, data = pixels
    borrowed = QImage(data, width, height, 4 * width, QImage.Format.Format_RGBA8888)
    return borrowed.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)


def read_image(path: Path | None, longest_px: int = MAX_DECODED_PX) -> QImage:
    """Upright and in sRGB; null if the file is gone or damaged. The reader does the scaling,
    since `QImage.scaled` holds the interpreter."""
    if path is None:
        return QImage()
    QImageReader.setAllocationLimit(MAX_DECODED_MB)
    reader = QImageReader(str(path))
    reader.setDecideFormatFromContent(True)
    reader.setAutoTransform(True)
    if reader.format().data() not in (b"png", b"jpeg", b"webp"):
        return as_image(read_pixels(path, longest_px))
    if max((size := reader.size()).width(), size.height()) > longest_px:
        reader.setScaledSize(
            size.scaled(longest_px, longest_px, Qt.AspectRatioMode.KeepAspectRatio)
        )
    image = reader.read()
    if (space := image.colorSpace()).isValid() and space.primaries() != QColorSpace.Primaries.SRgb:
        image.convertToColorSpace(QColorSpace(QColorSpace.NamedColorSpace.SRgb))
    return as_image(read_pixels(path, longest_px)) if image.isNull() else image
