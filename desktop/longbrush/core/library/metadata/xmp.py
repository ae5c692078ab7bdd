"""The texts in XMP, under the names that a PNG would give them."""

import re
import struct
from collections.abc import Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from longbrush.core.library.metadata.values import decode

PNG_NAME, PNG_HEX_NAME = "XML:com.adobe.xmp", "Raw profile type xmp"  # the second is ImageMagick's
JPEG_HEADER = b"http://ns.adobe.com/xap/1.0/\0"
JPEG_EXTENSION_HEADER = b"http://ns.adobe.com/xmp/extension/\0"
_EXTENSION_PART = struct.Struct(">32sII")  # the packet's digest and length, and the part's offset
_NAMES = {
    "description": "Description",
    "ImageDescription": "Description",
    "CreatorTool": "Software",
}
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def read_xmp(packet: bytes) -> dict[str, str]:
    """Return each property's text, by its name without the prefix. Damage is a ValueError."""
    texts: dict[str, str] = {}
    for name, text in _properties(_parse(packet)):
        name = name.rpartition(":")[2]
        if text.strip():
            texts.setdefault(_NAMES.get(name, name), text)
    return texts


def jpeg_extension(parts: list[bytes], packet: bytes) -> bytes:
    """Join the segments of extended XMP that `packet` names. A missing one is a ValueError."""
    name = re.search(rb"HasExtendedXMP\W{1,9}(\w{32})", packet)
    if not name:
        return b""
    start = _EXTENSION_PART.size
    named = [part for part in parts if part.startswith(name[1]) and len(part) >= start]
    named.sort(key=_EXTENSION_PART.unpack_from)
    whole = b"".join(part[start:] for part in named)
    if not named or len(whole) != _EXTENSION_PART.unpack_from(named[0])[1]:
        raise ValueError("a part is missing")
    return whole


def gif_packet(data: bytes) -> bytes:
    """Extract a GIF's XMP: plain text in an application block, before a countdown from 255."""
    return data.partition(b"\x21\xff\x0bXMP DataXMP")[2].partition(b"\x01\xff\xfe")[0]


def _parse(packet: bytes) -> Element:
    """Parse XML with no namespace processing and no DOCTYPE, so that nothing can expand."""

    def refuse(*_: object) -> None:
        raise ValueError("it has a DOCTYPE")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, refuse
    parser.buffer_text = True
    try:
        parser.Parse(_NOT_XML.sub("", decode(packet)).strip(), True)
    except expat.ExpatError as error:
        raise ValueError("it is not XML") from error
    return builder.close()


def _properties(root: Element) -> Iterator[tuple[str, str]]:
    """Yield the properties: attributes, and elements in their default language."""
    for description in next(root.iter("rdf:RDF"), root):
        yield from description.items()
        for element in description:
            items = element.findall("*/*") or [element]
            default = (item for item in items if item.get("xml:lang") == "x-default")
            yield element.tag, next(default, items[0]).text or ""
