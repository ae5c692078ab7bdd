"""Pictures decoded off the GUI thread, in caches whose size is limited in bytes."""

import io
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar

from PySide6.QtCore import QBuffer, QObject, Qt, QTimer, Signal
from PySide6.QtGui import QColorSpace, QImage, QImageReader

from longbrush.core.library.gallery.catalogue import GalleryEntry
from longbrush.core.library.gallery.thumbnails import Pixels, read_pixels
from longbrush.state.background import Background, TaskQueue

MAX_DECODED_MB = 512  # enough for the largest print
MAX_DECODED_PX = 8192
MAX_WAITING = 64  # about a large screenful


class _Key(Protocol):
    @property
    def fingerprint(self) -> Hashable:
        """What the sizes of one picture have in common."""


K = TypeVar("K", bound=_Key)


class ImageKey(NamedTuple):
    path: Path | None  # None for a missing picture, since another file may have taken its name
    fingerprint: int
    side_px: int

    @staticmethod
    def of(entry: GalleryEntry, side_px: int) -> "ImageKey":
        return ImageKey(None if entry.missing else entry.path, entry.fingerprint, side_px)


class ImageCache(QObject, Generic[K]):
    """An LRU cache of images. Views request keys as they paint, so skipped ones are not decoded."""

    ready = Signal()

    def __init__(
        self, background: Background, lane: TaskQueue, decode: Callable[[K], QImage], limit: int
    ) -> None:
        super().__init__()
        self._background, self._lane, self._decode = background, lane, decode
        self._free_bytes = limit
        self._images: OrderedDict[K, QImage] = OrderedDict()
        self._latest: dict[Hashable, K] = {}  # by fingerprint
        self._keys_by_view: dict[object, frozenset[K]] = {}
        self._wanted: frozenset[K] = frozenset()
        self._loading: set[K] = set()
        self._missed: list[K] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._loading or self._missed)

    def fetch(self, key: K) -> QImage | None:
        """Return the image, or None while it is decoded. It is null if decoding failed.

        The misses of one paint become one request, so the view must repaint on `ready`.
        """
        if key in self._images:
            return self.closest(key)
        if not self._missed:
            QTimer.singleShot(0, self, self._request_missed)
        self._missed.append(key)
        return None

    def closest(self, key: K) -> QImage | None:
        """Return the image, else another size of it, else None. It is null if decoding failed."""
        if key not in self._images:
            key = self._latest.get(key.fingerprint, key)
        if key in self._images:
            self._images.move_to_end(key)
        return self._images.get(key)

    def request(self, view: object, keys: Iterable[K]) -> None:
        """Replace the keys that this view needs, and decode those that are not cached."""
        keys = list(keys)
        self._keys_by_view[view] = frozenset(keys)
        self._wanted = frozenset().union(*self._keys_by_view.values())
        for key in keys:
            if key not in self._images and key not in self._loading:
                self._load(key)

    def retry_failures(self) -> None:
        for key in [key for key, image in self._images.items() if image.isNull()]:
            del self._images[key]

    def _request_missed(self) -> None:
        missed, self._missed = self._missed, []
        self.request(None, missed[:MAX_WAITING])

    def _load(self, key: K) -> None:
        self._loading.add(key)
        self._background.run(
            self._lane,
            lambda: self._decode(key) if key in self._wanted else None,
            partial(self._cache, key),
            lambda error: self._cache(key, QImage()),
        )

    def _cache(self, key: K, image: QImage | None) -> None:
        self._loading.discard(key)
        if image is None:
            if key in self._wanted:  # it was skipped, and has been requested again since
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


def decode_untrusted(
    data: bytes, formats: list[str], is_small: Callable[[int, int], bool], side_px: int = 0
) -> QImage:
    """Decode a picture, fitted to any `side_px`; null if damaged, too large or of another format.

    A `QImageReader` on a `QBuffer` would deadlock with the GUI thread: it takes the GIL while it
    holds Qt's lock on image readers.
    """
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=formats) as opened:
            if not is_small(*opened.size):
                return QImage()
            picture = opened.convert("RGBA")
        if side_px:
            picture = ImageOps.contain(picture, (side_px, side_px))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return QImage()
    borrowed = QImage(picture.tobytes(), *picture.size, QImage.Format.Format_RGBA8888)
    return borrowed.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)


def encode_image(image: QImage, format: str) -> bytes:
    buffer = QBuffer()
    image.save(buffer, format)  # type: ignore[call-overload]
    return bytes(buffer.data().data())


def read_key(key: ImageKey) -> QImage:
    return read_image(key.path, key.side_px)


def read_image(path: Path | None, longest_px: int = MAX_DECODED_PX) -> QImage:
    """Read an image upright and in sRGB; null if the file is gone or damaged.

    The reader does the scaling, since `QImage.scaled` holds the GIL.
    """
    if path is None:
        return QImage()
    QImageReader.setAllocationLimit(MAX_DECODED_MB)
    reader = QImageReader(str(path))
    reader.setDecideFormatFromContent(True)
    reader.setAutoTransform(True)
    if reader.format().data() not in (b"png", b"jpeg", b"webp"):
        return as_image(read_pixels(path, longest_px))
    if max((size := reader.size()).width(), size.height()) > longest_px:
        keep_shape = Qt.AspectRatioMode.KeepAspectRatio
        reader.setScaledSize(size.scaled(longest_px, longest_px, keep_shape))
    image = reader.read()
    if (space := image.colorSpace()).isValid() and space.primaries() != QColorSpace.Primaries.SRgb:
        image.convertToColorSpace(QColorSpace(QColorSpace.NamedColorSpace.SRgb))
    return as_image(read_pixels(path, longest_px)) if image.isNull() else image
