"""Captions as other trainers store them: a text file for each picture, or a table of them all."""

import csv
import io
import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from longbrush.core.text import USUAL_ENCODINGS, csv_heading, read_text
from longbrush.core.training.captions import tidy
from longbrush.core.training.layout import DatasetFolder, match_path, name_key
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.training import MAX_CAPTION_CHARS

CAPTIONS = (".txt", ".caption")
_TABLES = (".jsonl", ".json", ".csv", ".tsv")
_ENCODINGS = (*USUAL_ENCODINGS, "cp1251", "cp932", "gb18030")
_PICTURE_KEYS = ("file_name", "filename", "image_path", "image", "file", "path")
_CAPTION_KEYS = ("caption", "text", "prompt")


def read_caption(path: Path, faults: list[str], first_line: bool = False) -> str:
    lines = _text_of(path, faults).strip().splitlines()
    if first_line and len(lines) > 1:
        faults.append(f"Only the first line of {path} is used, as in kohya's trainer.")
        del lines[1:]
    return _as_caption(" ".join(lines), path, faults)


def captions_beside(folder: DatasetFolder, faults: list[str]) -> Iterator[tuple[Path, str]]:
    """Yield each picture with the text of `cat.txt` or `cat.png.txt`, in any letter case."""
    endings = tuple(filter(None, (folder.ending.lower(), *CAPTIONS)))
    texts = {name_key(name): name for name in folder.others if name.lower().endswith(endings)}
    unused = dict(texts)
    for name in folder.pictures:
        path = folder.path / name
        if path.stem.endswith(("-masklabel", "-condlabel")):  # OneTrainer's
            faults.append(f"{path} is left out: Longbrush does not train with masks.")
            continue
        keys = [name_key(stem + end) for stem in (name, path.stem) for end in endings]
        own = [texts[key] for key in keys if key in texts]
        for key in keys:
            unused.pop(key, None)
        yield path, read_caption(folder.path / own[0], faults, folder.is_kohyas) if own else ""
    faults += [f"{folder.path / name} is the caption of no picture." for name in unused.values()]


def captions_in_tables(
    folders: list[DatasetFolder], pictures: Iterable[Path], faults: list[str]
) -> dict[Path, str]:
    """Read captions from the JSON and CSV files that lie beside or above the pictures."""
    by_name: dict[str, dict[Path, Path]] = defaultdict(dict)  # a table may leave out the suffix
    for picture in pictures:
        for form in (picture, picture.with_suffix("")):
            by_name[name_key(form.name)][form] = picture
    places = {place for forms in by_name.values() for form in forms for place in form.parents}
    found: dict[Path, tuple[bool, str]] = {}  # whether it was named exactly, and its caption
    for table in (f.path / name for f in folders if f.path in places for name in f.others):
        if table.suffix.lower() == ".parquet":
            faults.append(f"{table} is not read. Save its captions as metadata.jsonl or .csv.")
        if table.suffix.lower() not in _TABLES:
            continue
        lost, twice = [], []
        for written, caption in _entries(table, faults):
            forms = by_name.get(name_key(PureWindowsPath(written).name), {})
            near = (form for form in forms if form.is_relative_to(table.parent))
            if not (meant := match_path(written, table.parent, near)):
                lost.append(written)
                continue
            new = meant[1], _as_caption(caption, table, faults)
            old = found.setdefault(picture := forms[meant[0]], new)
            if old[1] != new[1]:
                found[picture] = new if new[0] > old[0] else old
                twice.append(picture.name)
        for names, fault in (
            (lost, "names pictures that are not used"),
            (twice, "gives a second caption, and only one is used, for"),
        ):
            more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            faults += [f"{table} {fault}: {name[:200]}{more}." for name in names[:1]]
    return {picture: caption for picture, (_, caption) in found.items()}


def _entries(table: Path, faults: list[str]) -> list[tuple[str, str]]:
    """Return each picture's name as the table writes it, with its caption."""
    try:
        records = _records(table, _text_of(table, faults))
    except (ValueError, csv.Error, RecursionError) as error:
        faults.append(f"No caption is read from {table}: {error}.")
        return []
    entries = []
    for name, record in records:
        fields = {"_".join(str(key).lower().split()): value for key, value in record.items()}
        caption = next(filter(None, map(fields.get, _CAPTION_KEYS)), "")
        parts = [caption[0] if isinstance(caption, list) else caption, fields.get("tags", "")]
        parts[1:] = parts[1] if isinstance(parts[1], list) else parts[1:]
        if text := ", ".join(part for part in parts if isinstance(part, str) and part):
            entries.append((str(next(filter(None, map(fields.get, _PICTURE_KEYS)), name)), text))
    if not entries and _is_named_for_captions(table):
        faults.append(f"{table} has no captions under the names text, caption, prompt or tags.")
    return entries


def _records(table: Path, text: str) -> list[tuple[str, dict[Any, Any]]]:
    """Parse a table's records, each with a picture name to use if the record gives none."""
    suffix, rows = table.suffix.lower(), list[Any]()
    if suffix in (".csv", ".tsv"):
        heading, delimiter, _ = csv_heading(rest := io.StringIO(text))
        lines = [heading, *rest]
        rows += csv.DictReader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        if any(any(row.get(None, ())) for row in rows):
            raise ValueError("a row has more cells than there are columns, so quote its caption")
    elif suffix == ".jsonl":
        for number, line in enumerate(text.split("\n"), 1):
            try:
                rows += [json.loads(line, strict=False)] if line.strip() else []
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number:,} is not JSON") from error
    elif isinstance(whole := json.loads(text or "[]", strict=False), list):
        rows = whole
    elif isinstance(whole, dict) and not whole.keys() & {*_CAPTION_KEYS, "tags"}:
        is_table = _is_named_for_captions(table)
        return [
            (name, record if isinstance(record, dict) else {"caption": record})
            for name, record in whole.items()
            if is_table or isinstance(record, dict)
        ]
    elif isinstance(whole, dict):  # a generator's notes on a picture have its raw `prompt`
        rows = [whole | {"prompt": ""}]
    return [(table.stem, row) for row in rows if isinstance(row, dict)]


def _is_named_for_captions(table: Path) -> bool:
    return table.stem.lower().startswith(("meta", "caption"))


def _text_of(path: Path, faults: list[str]) -> str:
    if path.is_fifo():  # reading it would wait for ever
        faults.append(f"{path} is a pipe, and not a file.")
        return ""
    try:
        return read_text(path, "bad_dataset", faults.append, _ENCODINGS)
    except LongbrushError as error:
        faults.append(str(error))
        return ""


def _as_caption(text: str, file: Path, faults: list[str]) -> str:
    if len(text) > MAX_CAPTION_CHARS:
        faults.append(f"A caption in {file} is cut to its first {MAX_CAPTION_CHARS:,} characters.")
    text = " ".join(text[: 4 * MAX_CAPTION_CHARS].split())
    for separator in ("|||", ";;;"):  # kohya's marks for the tags that are not shuffled
        text = text.replace(separator, ", ")
    return tidy(unicodedata.normalize("NFC", text))
