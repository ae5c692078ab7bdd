"""Undoing what web pages, chats and mail do to parameter text on its way to the clipboard."""

import html
import re

from longbrush.core.library.metadata.infotext import FIELDS, NEGATIVE_LABEL

_SPACES = {"\xa0": " ", "\u202f": " ", "\u200b": "", "\ufeff": "", "\u2028": "\n", "\r": "\n"}
_NOISE = re.compile(r"\x1b\[[\d;]{0,20}m|[\0\x1a]")  # a terminal's colours, and padding
_LINE_TAG = re.compile(r"(?i)<br ?/?>|</?(?:p|div|pre)(?: [^<>]{0,500})?>")
_INLINE_TAG = re.compile(r"(?i)</?(?:span|b|strong|code)(?: [^<>]{0,500})?>")
_ENTITY = re.compile(r"&(?:lt|gt|quot|amp|nbsp|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")
_KEYS = "|".join(FIELDS)
_BOLD_LABEL = re.compile(rf"(?i)\*\*((?:positive |negative )?prompt|{_KEYS})(?::\*\*|\*\*:)")
_HEADING = re.compile(r"(?i)\A(?:parameters[ \t]*(?:\n|:)|(?:positive )?prompt[ \t]*(?:\n|:))\s*")
_RUN_ON_SETTINGS = re.compile(rf"(?<=[^\n])\b(?=Steps: ?\d+, ?(?i:{_KEYS}):)")
_SETTING = re.compile(rf"(?i)(?:{_KEYS}) ?:")
_OTHER_SETTING = re.compile(r"(?i)(?!(?:negative )?(?:template|prompt):)\w[\w /+.-]{0,80}:")


def unwrapped(text: str) -> str:
    """Normalise odd spaces and line ends, and strip any code fence."""
    text = _NOISE.sub("", text).replace("\r\n", "\n").translate(str.maketrans(_SPACES)).strip()
    if text.startswith("```") and text.endswith("```"):
        text = re.sub(r"\A```(?:\w*\n)?", "", text[:-3]).strip()
    return text


def tidied(text: str) -> str:
    """Strip quoting, HTML and Markdown, and restore A1111's line layout."""
    if text.startswith('"') and text.endswith('"') and "Steps:" in text:  # a spreadsheet's cell
        inner = text[1:-1]
        if '"' not in inner.replace('""', ""):
            text = inner.replace('""', '"')
    if all(line.startswith(">") for line in text.split("\n")):
        text = re.sub(r"(?m)^> ?", "", text)
    text = _INLINE_TAG.sub("", _LINE_TAG.sub("\n", text))
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text).replace("\xa0", " ")
    text = _HEADING.sub("", _BOLD_LABEL.sub(r"\1:", text).strip())
    text = re.sub(r"(?im)^negative prompt[ \t]*\n", "Negative prompt: ", text, count=1)
    if not NEGATIVE_LABEL.search(text):
        text = text.replace("Negative prompt:", "\nNegative prompt:", 1)
    if not re.search(r"(?m)^Steps:", text):
        text = _RUN_ON_SETTINGS.sub(_new_line_unless_in_settings, text, count=1)
    return _with_settings_joined(text)


def _new_line_unless_in_settings(match: re.Match[str]) -> str:
    line_start = match.string.rfind("\n", 0, match.start()) + 1
    return "" if _SETTING.match(match.string, line_start) else "\n"


def _with_settings_joined(text: str) -> str:
    """Join settings that were wrapped, or listed one to a line, into one line."""
    lines = [line.strip() for line in text.split("\n")]
    starts = [at for at, line in enumerate(lines) if re.match(r"(?i)steps ?: ?\d", line)]
    if not starts:
        return text
    first = last = starts[-1]
    while first and _SETTING.match(lines[first - 1]):
        first -= 1
    while last + 1 < len(lines) and (
        not lines[last + 1]
        or _OTHER_SETTING.match(lines[last + 1])
        or _SETTING.search(lines[last + 1])
        or lines[last].endswith(":")
    ):
        last += 1
    pieces: list[str] = []
    for line in filter(None, lines[first : last + 1]):
        continues = pieces and (pieces[-1].endswith((",", ":")) or not _starts_pair(pieces, line))
        pieces += [" " if continues else ", ", line]
    settings = "".join(pieces[1:]).replace("“", '"').replace("”", '"')
    return "\n".join([*text.split("\n")[:first], settings, *lines[last + 1 :]])


def _starts_pair(pieces: list[str], line: str) -> bool:
    """Tell whether a line starts a pair, rather than ending a key as in `CFG` and `scale: 7`."""
    return ":" in pieces[-1].rpartition(",")[2] and bool(_OTHER_SETTING.match(line))
