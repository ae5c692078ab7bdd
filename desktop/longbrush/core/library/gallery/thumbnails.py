"""Thumbnails, made when they are first shown and kept in a cache of limited size."""

import contextlib
import io
import os
import threading
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from longbrush.core.library.metadata.formats import DamageError
from longbrush.core.library.metadata.pixels import shrunk
from longbrush.core.library.pictures.media import READERS, media_type_at

SIDES_PX = (320, 640)  # what is kept on disk; a tile is made from the first that is large enough
CACHE_BYTES = 1 << 30


class Pixels(NamedTuple):
    """Rows of RGBA."""

    width: int
    height: int
    data: bytes


class ThumbnailCache:
    """Thumbnails on disk. Pillow scales them: Qt would hold the GIL and stall the window."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def tile(self, path: Path | None, fingerprint: int, side_px: int) -> Pixels | None:
        """Return a picture upright and fitted to a square, or None if it cannot be read. With no
        path, use only the cache."""
        kept_px = next((side for side in SIDES_PX if side >= side_px), SIDES_PX[-1])
        cached = self._path(fingerprint, kept_px)
        for source in (cached, path):
            if source and (pixels := read_pixels(source, kept_px)):
                break
        else:
            return None
        picture = Image.frombytes("RGBA", pixels[:2], pixels.data)
        if source is path and max(picture.size) == kept_px:  # smaller ones are quick to read again
            file, clear = io.BytesIO(), picture.getchannel("A").getextrema() != (255, 255)
            if clear:
                picture.save(file, "PNG", compress_level=1)
            else:
                picture.convert("RGB").save(file, "JPEG", quality=88, subsampling=0)
            _write_cached(cached, file.getvalue())
        scale = side_px / max(picture.size)
        size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
        return Pixels(*size, picture.resize(size, Image.Resampling.BICUBIC).tobytes())

    def forget(self, fingerprint: int) -> None:
        for side_px in SIDES_PX:
            with contextlib.suppress(OSError):
                self._path(fingerprint, side_px).unlink()

    def prune(self, limit_bytes: int = CACHE_BYTES) -> None:
        """Delete the oldest thumbnails beyond the size limit."""
        kept = []
        for path in self._folder.glob("*/*"):
            with contextlib.suppress(OSError):
                status = path.stat()
                kept.append((status.st_mtime_ns, status.st_size, os.fspath(path)))
        for _, size, name in sorted(kept, reverse=True):
            if (limit_bytes := limit_bytes - size) < 0:
                with contextlib.suppress(OSError):
                    Path(name).unlink()

    def _path(self, fingerprint: int, side_px: int) -> Path:
        name = f"{fingerprint % 2**64:016x}-{side_px}"
        return self._folder / name[:2] / name


def read_pixels(path: Path, longest_px: int) -> Pixels | None:
    """Decode a file's still upright, in sRGB, and no larger than a square of `longest_px`."""
    try:
        picture = shrunk(READERS[media_type_at(path)].still(path, longest_px), longest_px)
    except (OSError, DamageError):
        return None
    return Pixels(*picture.size, picture.tobytes())


def _write_cached(path: Path, data: bytes) -> None:
    """Write a thumbnail without fsync, ignoring errors: it can be made again."""
    partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
