"""Making a dataset from a folder, or from pictures in the gallery."""

import contextlib
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from PIL import Image

from longbrush.core.jobs.training.captions import LOOK_PX, guess_trigger, tidy
from longbrush.core.library.datasets import Dataset, Item
from longbrush.core.library.inputs import open_flat
from longbrush.core.library.metadata.read import read_picture
from longbrush.core.library.reader import is_valid_text
from longbrush.core.text import decode_text, refuse_other_than_text, wide_encoding
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.emphasis import BREAK
from longbrush_agent.contract.prompt.parse import parse_prompt
from longbrush_agent.contract.training import MAX_CAPTION_CHARS, MAX_EXAMPLES, MAX_REPEATS

OnEach = Callable[[int, int], None]  # how many are done, and of how many
CAPTIONS = (".txt", ".caption")
_PICTURES = re.compile(r"(?i)\.(png|jpe?g|jfif|webp|bmp|tiff?|gif|avif|heic|heif|jxl|psd)\Z")
_KOHYA = re.compile(r"(\d{1,9})_(.+)")
_NOT_TO_LEARN = re.compile(r"(?i)reg|regulari[sz]ation(_?images)?")
_LITTER = ("__macosx", "@eadir", "$recycle.bin")


class _Source(NamedTuple):
    path: Path
    caption: str
    repeats: int = 1


def from_folder(folder: Path, on_each: OnEach | None = None) -> Dataset:
    if not folder.is_dir():
        remedy = "Choose a folder of pictures, each with its caption in a .txt file of its name."
        raise LongbrushError("bad_dataset", f"{folder} is not a folder.", remedy)
    faults, sources, concepts = list[str](), list[_Source](), set[str]()
    for place, names in _folders(folder, faults):
        parts = (folder.name, *place.relative_to(folder).parts)
        kohya = next(filter(None, map(_KOHYA.fullmatch, reversed(parts))), None)
        repeats, concept = (int(kohya[1]), tidy(kohya[2])) if kohya else (1, "")
        if repeats > MAX_REPEATS:  # a date, and no count
            repeats, concept = 1, ""
        found = list(_captioned(place, names, faults))
        if found and not repeats:
            faults.append(f"{place} is left out, since its name asks for 0 repeats.")
        elif found:
            sources += [_Source(path, caption or concept, repeats) for path, caption in found]
            concepts.add(concept)
        _check_count(len(sources), str(folder))
    dataset = _dataset(folder.name or "Pictures", sources, faults, str(folder), on_each)
    if len(concepts) == 1 and (concept := concepts.pop()):
        word, _, kind = concept.partition(" ")
        is_used = all(word.casefold() in item.caption.casefold() for item in dataset.items)
        return replace(dataset, trigger=word if is_used else dataset.trigger, kind=kind)
    return dataset


def from_pictures(name: str, paths: Sequence[Path], on_each: OnEach | None = None) -> Dataset:
    """Each starts with its own prompt, or with the caption beside it."""
    _check_count(len(paths), "The selection")
    faults, sources = list[str](), list[_Source]()
    for path in paths:
        beside = next(filter(Path.is_file, map(path.with_suffix, CAPTIONS)), None)
        sources.append(
            _Source(path, _own_prompt(path) or (_caption(beside, faults) if beside else ""))
        )
    return replace(_dataset(name, sources, faults, "The selection", on_each), trigger="")


def joined(dataset: Dataset, more: Dataset) -> Dataset:
    """A picture that it has already keeps its caption."""
    known = {item.path for item in dataset.items}
    items = (*dataset.items, *(item for item in more.items if item.path not in known))
    _check_count(len(items), dataset.name)
    return replace(dataset, items=items, faults=(*dict.fromkeys((*dataset.faults, *more.faults)),))


def _check_count(count: int, what: str) -> None:
    if count > MAX_EXAMPLES:
        message = f"{what} has more than the {MAX_EXAMPLES:,} pictures that a dataset can hold."
        raise LongbrushError("too_many", message, "Choose fewer; twenty good ones often do.")


def _folders(root: Path, faults: list[str]) -> Iterator[tuple[Path, list[str]]]:
    def complain(error: OSError) -> None:
        faults.append(f"{error.filename} cannot be read: {error.strerror}.")

    seen = set()
    for place, inner, names in os.walk(root, onerror=complain, followlinks=True):
        inner[:] = sorted(n for n in inner if not n.startswith(".") and n.lower() not in _LITTER)
        if (real := Path(place).resolve()) in seen:
            inner.clear()
        elif Path(place) != root and _NOT_TO_LEARN.fullmatch(Path(place).name):
            inner.clear()
            faults.append(f"{place} is left out: DreamBooth draws its own class pictures.")
        else:
            yield Path(place), sorted(name for name in names if not name.startswith("."))
        seen.add(real)


def _captioned(place: Path, names: list[str], faults: list[str]) -> Iterator[tuple[Path, str]]:
    """A caption is `cat.txt` or `cat.png.txt`, in any letter case."""
    texts = {_key(name): name for name in names if name.lower().endswith(CAPTIONS)}
    unused = dict(texts)
    for name in filter(_PICTURES.search, names):
        if Path(name).stem.endswith("-masklabel"):
            faults.append(f"{place / name} is left out: Longbrush does not train with masks.")
            continue
        keys = [_key(stem + end) for stem in (name, Path(name).stem) for end in CAPTIONS]
        own = [key for key in keys if key in texts]
        for key in own:
            unused.pop(key, None)
        yield place / name, _caption(place / texts[own[0]], faults) if own else ""
    faults += [f"{place / name} is the caption of no picture." for name in unused.values()]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _caption(path: Path, faults: list[str]) -> str:
    try:
        if path.is_fifo():  # reading it would wait for ever
            raise LongbrushError("bad_dataset", f"{path} is a pipe, and not a file.")
        with path.open("rb") as file:
            data = file.read(4 * MAX_CAPTION_CHARS + 8)
            if file.read(1) and not wide_encoding(data):
                # Half of a character at the cut would make all of it look like Windows-1252.
                data = re.sub(rb"[\xc0-\xff][\x80-\xbf]{0,3}\Z", b"", data)
        text = decode_text(data).rstrip("\0\x1a")
        refuse_other_than_text(path, data, text, "bad_dataset")
    except OSError as error:
        faults.append(f"{path} cannot be read: {error.strerror}.")
        return ""
    except LongbrushError as error:
        faults.append(str(error))
        return ""
    if len(text) > MAX_CAPTION_CHARS:
        faults.append(f"{path} is cut to its first {MAX_CAPTION_CHARS:,} characters.")
    elif not wide_encoding(data) and "\ufffd" in data.decode(errors="replace"):
        text, encoding = _in_old_encoding(data) or (text, "Windows-1252")
        faults.append(f"{path} is not Unicode, and was read as {encoding}. Check its caption.")
    return tidy(unicodedata.normalize("NFC", " ".join(text.splitlines())))


def _in_old_encoding(data: bytes) -> tuple[str, str] | None:
    """Western text seldom has four bytes above ASCII in a row, or in every other place."""
    if not re.search(rb"(?:[\x80-\xff].){2}[\x80-\xff]|[\x80-\xff]{4}", data):
        return None
    signs = (
        ("cp932", "Shift-JIS", "[ぁ-ヶ]"),
        ("gb2312", "GB 2312", "[一-鿿]"),
        ("cp1251", "Windows-1251", "[а-я]{4}"),
    )
    for codec, title, sign in signs:
        with contextlib.suppress(UnicodeError):
            if re.search(sign, text := data.decode(codec)):
                return text, title
    return None


def _own_prompt(path: Path) -> str:
    """Without its LoRAs, weights and comments."""
    with contextlib.suppress(LongbrushError):
        typed = (read_picture(path).prompt or "")[: 2 * MAX_CAPTION_CHARS]
        runs = parse_prompt(typed).runs
        return tidy("".join(", " if run == BREAK else run[0] for run in runs))
    return ""


def _dataset(
    name: str, sources: list[_Source], faults: list[str], what: str, on_each: OnEach | None
) -> Dataset:
    items = []
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        for done, found in enumerate(pool.map(_item, sources), 1):
            if isinstance(found, Item):
                items.append(found)
            else:
                faults.append(found)
            if on_each:
                on_each(done, len(sources))
    if not items:
        message = " ".join([f"{what} has no pictures that can be read.", *faults[-1:]])
        raise LongbrushError(
            "bad_dataset", tidy(message), "" if faults else "Choose PNG, JPEG or WebP files."
        )
    trigger = guess_trigger([item.caption for item in items])
    return Dataset(tidy(name), tuple(items), trigger, faults=tuple(map(tidy, faults)))


def _item(source: _Source) -> Item | str:
    if not is_valid_text(path := source.path.absolute()):
        return f"{str(path)!a} is left out, since its name is not valid text. Rename it."
    try:
        if not path.is_file():  # reading a pipe would wait for ever
            return f"{path} is left out: it is missing, or is not a file."
        picture, _ = open_flat(path)
    except LongbrushError as error:
        return f"{error.problem.message} It is left out."
    look = picture.resize((LOOK_PX, LOOK_PX), Image.Resampling.BILINEAR).tobytes()
    return Item(str(path), picture.size, look, source.caption, source.repeats)
