"""The pictures on models' cards: covers, which are kept here, and small copies of previews."""

import base64
import contextlib
import io
from pathlib import Path

from longbrush.core.library.hashes import key_of
from longbrush.core.library.metadata.pixels import eight_bit, upright
from longbrush.core.library.sidecars import THUMBNAIL_KEY
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes, write_durably
from longbrush_agent.contract.probe.header import SUFFIXES, read_header

COVER_PX = 640
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_BACKDROP = (38, 40, 45)


class Covers:
    def __init__(self, root: Path) -> None:
        self._root = root

    def path_of(self, preview: str) -> Path:
        return self._root / preview

    def keep(self, picture: Path | bytes) -> str:
        """A small copy without metadata, which outlives the picture. Return its place."""
        data = _shrunk(picture)
        place = f"covers/v1/{hash_bytes(data)[:32]}.jpg"
        write_durably(self._root / place, data)
        return place

    def small(self, preview: str) -> bytes:
        """A JPEG to show. Previews are often megabytes of PNG, so each is shrunk only once."""
        path = self.path_of(preview)
        if not Path(preview).is_absolute():
            return path.read_bytes()
        name = hash_bytes(ascii(key_of(path)).encode())[:32]
        copy = self._root / "previews" / "v1" / f"{name}.jpg"
        with contextlib.suppress(OSError):
            if (data := copy.read_bytes()).endswith(b"\xff\xd9"):  # or it was cut short
                return data
        data = _shrunk(_thumbnail_in(path) if path.suffix.lower() in SUFFIXES else path)
        with contextlib.suppress(OSError):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
        return data


def _thumbnail_in(model: Path) -> bytes:
    with contextlib.suppress(ValueError):
        return base64.b64decode(
            read_header(model).metadata.get(THUMBNAIL_KEY, "").partition(",")[2]
        )
    return b""


def _shrunk(picture: Path | bytes) -> bytes:
    from PIL import Image

    Image.init()
    source = picture if isinstance(picture, Path) else io.BytesIO(picture)
    try:
        with Image.open(
            source, formats=[name for name in _FORMATS if name in Image.OPEN]
        ) as opened:
            opened.draft("RGB", (COVER_PX, COVER_PX))
            opened.load()
            plain = eight_bit(upright(opened))
            image = plain.convert("RGBA" if plain.has_transparency_data else "RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        name = picture if isinstance(picture, Path) else "The preview"
        fault = getattr(error, "strerror", None) or "it is damaged, or is not a picture"
        message = f"{name} cannot be a cover: {fault}."
        raise LongbrushError("bad_picture", message, "Choose a PNG, JPEG or WebP.") from error
    image.thumbnail((COVER_PX, COVER_PX))
    flat, data = Image.new("RGB", image.size, _BACKDROP), io.BytesIO()
    flat.paste(image, mask=image if image.mode == "RGBA" else None)
    flat.save(data, "JPEG", quality=88)
    return data.getvalue()
