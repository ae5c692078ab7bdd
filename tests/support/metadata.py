"""Pictures with metadata as other tools write it, and model files for it to name."""

import gzip
import io
import json
import struct
import zlib
from xml.sax.saxutils import escape

import msgspec
from PIL import Image

from longbrush_agent.contract.picture import PictureRecord, parameters_text
from tests.support.models import LIBRARY

SETTINGS = "Steps: 20, Sampler: Euler a, CFG scale: 7, Seed: 42, Size: 512x768, Model: practice"
INFOTEXT = f"a red kite\nNegative prompt: blurry\n{SETTINGS}"
WORLDLY = "桜, café 🌸"
P3 = {"color_primaries": 12, "transfer_characteristics": 13}
IN_P3, IN_SRGB = (200, 100, 60), (215, 93, 46)  # one colour, by the two spaces' matrices


def encoded(kind="png", picture=None, **options):
    file = io.BytesIO()
    (picture or Image.new("RGB", (48, 32), "teal")).save(file, kind, **options)
    return file.getvalue()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def text_chunk(name, value):
    text = value if isinstance(value, str) else json.dumps(value)
    return chunk(b"iTXt", name.encode() + bytes(5) + text.encode())


def png(*chunks, picture=None, **texts):
    data, after_header = encoded("png", picture), 33
    added = [*chunks, *(text_chunk(name, value) for name, value in texts.items())]
    return b"".join([data[:after_header], *added, data[after_header:]])


def own_png(recipe):
    record = msgspec.json.encode(PictureRecord(LIBRARY, "2" * 16, 0, recipe, "cpu")).decode()
    return png(parameters=parameters_text(recipe), longbrush=record)


def commented(kind, comment, picture=None, **tags):
    """With an EXIF UserComment: bytes as they are, or text as A1111 writes it."""
    exif = Image.Exif()
    exif.update({int(tag.lstrip("_"), 16): value for tag, value in tags.items()})
    body = b"UNICODE\0" + comment.encode("utf-16-be") if isinstance(comment, str) else comment
    exif.get_ifd(0x8769)[0x9286] = body
    return encoded(kind, picture, exif=exif.tobytes())


def xmp(**properties):
    """A packet as Apple's ImageIO writes it. `dc_description` is `dc:description`."""
    body = "".join(
        f'<{name}><rdf:Alt><rdf:li xml:lang="x-default">{escape(text)}</rdf:li></rdf:Alt></{name}>'
        for name, text in ((key.replace("_", ":"), text) for key, text in properties.items())
    )
    return (
        '<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="">{body}</rdf:Description></rdf:RDF></x:xmpmeta>'
        '<?xpacket end="r"?>'
    ).encode()


def heic(picture=None, bits=8, **options):
    """With an EXIF orientation, the encoder also writes HEIF's own rotation, as an iPhone does."""
    import pillow_heif

    picture = picture or Image.new("RGB", (48, 32), "teal")
    file, mode, data = io.BytesIO(), picture.mode, picture.tobytes()
    if bits == 10:
        mode, data = f"{mode};16", bytes(value for value in data for _ in range(2))
    pillow_heif.encode(mode, picture.size, data, file, quality=95, **options)
    return file.getvalue()


def photo(kind, orientation=6, **options):
    """Black, with a colour in the corner that is stored first."""
    picture, exif = Image.new("RGB", (96, 64)), Image.Exif()
    picture.paste(IN_P3, (0, 0, 32, 32))
    exif[0x0112] = orientation
    if kind == "heif":
        return heic(picture, exif=exif.tobytes(), **options)
    return encoded(kind, picture, exif=exif.tobytes(), lossless=True, **options)


def hiding(text, bands="A", packed=True, over=None):
    body = gzip.compress(text.encode()) if packed else text.encode()
    mark = f"stealth_{'png' if bands == 'A' else 'rgb'}{'comp' if packed else 'info'}".encode()
    bits = "".join(f"{byte:08b}" for byte in mark + struct.pack(">I", 8 * len(body)) + body)
    picture = over or Image.radial_gradient("L").resize((64, 64))
    picture = picture.convert("RGBA" if bands == "A" else "RGB")
    for at, bit in enumerate(bits):
        place, band = divmod(at // len(bands), picture.height), 3 if bands == "A" else at % 3
        pixel = list(picture.getpixel(place))
        pixel[band] = pixel[band] & 0xFE | int(bit)
        picture.putpixel(place, tuple(pixel))
    return picture


def node(kind, **inputs):
    """A tuple such as `("4",)` is a link."""
    linked = {k: [v[0], 0] if isinstance(v, tuple) else v for k, v in inputs.items()}
    return {"class_type": kind, "inputs": linked}


def sampler(**changes):
    inputs = {"seed": 42, "steps": 20, "cfg": 7, "sampler_name": "euler", "scheduler": "karras"}
    links = {"model": ("model",), "positive": ("yes",), "negative": ("no",)}
    return node("KSampler", **inputs | links | {"latent_image": ("empty",), "denoise": 1} | changes)


def graph(**changes):
    return {
        "no": node("CLIPTextEncode", text="blurry", clip=("model",)),
        "yes": node("CLIPTextEncode", text="a red kite", clip=("model",)),
        "model": node("CheckpointLoaderSimple", ckpt_name="practice.safetensors"),
        "empty": node("EmptyLatentImage", width=512, height=768, batch_size=1),
        "sampler": sampler(),
        "decode": node("VAEDecode", samples=("sampler",), vae=("model",)),
        "save": node("SaveImage", images=("decode",)),
    } | changes


def weights_file(path, shapes, body):
    """A safetensors file that can be indexed, though not loaded."""
    entry = {"dtype": "F16", "data_offsets": [0, len(body)]}
    header = json.dumps({name: entry | {"shape": shape} for name, shape in shapes.items()}).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(header).to_bytes(8, "little") + header + body)
    return path
