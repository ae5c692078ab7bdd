"""Pictures for model cards: stored covers, and cached thumbnails of previews."""

import base64
import contextlib
import io
from pathlib import Path

from longbrush.core.library.metadata.formats import FORMAT_TITLES, DamageError
from longbrush.core.library.metadata.pixels import decode_picture, picture_bytes, shrunk
from longbrush.core.library.metadata.sidecars import THUMBNAIL_KEY
from longbrush.core.library.models.hashes import key_of
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes, write_durably
from longbrush_agent.contract.probe.header import SUFFIXES, read_header

COVER_PX = 640
_BACKDROP = (38, 40, 45)


class Covers:
    def __init__(self, root: Path) -> None:
        self._root = root

    def path_of(self, preview: str) -> Path:
        return self._root / preview

    def store(self, picture: Path | bytes) -> str:
        """Store a small copy without metadata, and return its relative path."""
        data = _cover_jpeg(picture)
        place = f"covers/v1/{hash_bytes(data)[:32]}.jpg"
        write_durably(self._root / place, data)
        return place

    def thumbnail(self, preview: str) -> bytes:
        """Return a preview as a small JPEG. Previews are often large PNGs, so it is cached."""
        path = self.path_of(preview)
        if not Path(preview).is_absolute():
            return path.read_bytes()
        name = hash_bytes(ascii(key_of(path)).encode())[:32]
        copy = self._root / "previews" / "v1" / f"{name}.jpg"
        with contextlib.suppress(OSError):
            if (data := copy.read_bytes()).endswith(b"\xff\xd9"):  # or it was cut short
                return data
        data = _cover_jpeg(_thumbnail_in(path) if path.suffix.lower() in SUFFIXES else path)
        with contextlib.suppress(OSError):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
        return data


def _thumbnail_in(model: Path) -> bytes:
    with contextlib.suppress(ValueError):
        data_url = read_header(model).metadata.get(THUMBNAIL_KEY, "")
        return base64.b64decode(data_url.partition(",")[2])
    return b""


def _cover_jpeg(picture: Path | bytes) -> bytes:
    from PIL import Image

    try:
        encoded = picture_bytes(picture) if isinstance(picture, Path) else picture
        image = shrunk(decode_picture(encoded, COVER_PX), COVER_PX)
    except (OSError, DamageError) as error:
        name = picture if isinstance(picture, Path) else "The preview"
        fault = getattr(error, "strerror", None) or error
        message = f"{name} cannot be a cover: {fault}."
        raise LongbrushError("bad_picture", message, f"Choose a {FORMAT_TITLES}.") from error
    flat, data = Image.new("RGB", image.size, _BACKDROP), io.BytesIO()
    flat.paste(image, mask=image)
    flat.save(data, "JPEG", quality=88)
    return data.getvalue()
