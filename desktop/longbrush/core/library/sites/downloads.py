"""Downloading models to this computer. A download resumes where it stopped, across restarts."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import httpx
from msgspec.structs import replace

from longbrush.core.disk import check_room
from longbrush.core.library.hashes import digests_of, key_of
from longbrush.core.library.known import KnownModel
from longbrush.core.library.models import Models
from longbrush.core.library.sites.lookup import site_about
from longbrush.core.library.sites.offers import Offer
from longbrush.core.library.sites.pending import Download
from longbrush.core.library.sites.remote import glimpse
from longbrush.core.library.sites.web import BACKOFF_S, Web, web_for
from longbrush_agent.contract.errors import LongbrushError, disk_problem
from longbrush_agent.contract.files import rename_durably
from longbrush_agent.contract.http import asked_wait_s
from longbrush_agent.contract.probe.file import Kind, probe_file

OnStage = Callable[[str, int], None]  # what is being done, and how many bytes of it are done


def already_here(models: Models, offer: Offer) -> KnownModel | None:
    for model in models.records.with_hash(offer.sha256):
        if model.is_here and models.reader().is_unchanged(model.files):
            return model
    return None


def begin(models: Models, offer: Offer, folder: Path | None) -> Download:
    """Register a download. `folder` defaults to an earlier attempt's, or else Longbrush's own."""
    earlier = models.pending.get(offer.sha256)
    if earlier and folder in (None, Path(earlier.folder)):
        return earlier
    size, facts = glimpse(web_for(offer.address, models.tokens), offer)
    folder = folder or models.own_folder / f"{facts.kind if facts else Kind.CHECKPOINT}s"
    download = Download(offer, str(folder), size)
    if earlier:
        discard(models, earlier)
    with _writing(download):
        folder.mkdir(parents=True, exist_ok=True)
        _check_room(download)
        download.partial.touch()
    models.pending.keep(download)
    return download


def finish(
    models: Models, download: Download, on_stage: OnStage, stop: threading.Event
) -> KnownModel | None:
    """Fetch the rest, verify it, and add it to the library. Return None if stopped first."""
    with _download_lock(models, download), _writing(download):
        if not (model := already_here(models, download.offer)):
            Path(download.folder).mkdir(exist_ok=True)
            _check_room(download)
            _fetch(web_for(download.offer.address, models.tokens), download, on_stage, stop)
            if download.received < download.size:
                return None
            path = _verify_and_rename(models, download, on_stage)
            models.pending.drop(download)
            model = models.records.save([models.reader().model(path)])[0]
        models.pending.drop(download)
    about = site_about(models, download.offer)
    return models.records.change_one(model, lambda now: replace(now, from_site=about))


def discard(models: Models, download: Download) -> None:
    with _download_lock(models, download):
        models.pending.drop(download)


def _fetch(web: Web, download: Download, on_stage: OnStage, stop: threading.Event) -> None:
    """Download with retries. Each try starts at the site, to get a fresh signed URL."""
    failures, furthest = 0, download.received
    while download.received < download.size and not stop.is_set():
        try:
            _stream(web, download, on_stage, stop)
        except LongbrushError as error:
            if download.received > furthest:
                failures, furthest = 0, download.received
            if not error.problem.transient or failures == len(BACKOFF_S):
                raise
            on_stage("Trying again", download.received)
            stop.wait(max(BACKOFF_S[failures], asked_wait_s(error)))
            failures += 1


def _stream(web: Web, download: Download, on_stage: OnStage, stop: threading.Event) -> None:
    offer, offset = download.offer, download.received
    with (
        web.open(offer.address, offer.closed, f"{offset}-") as reply,
        download.partial.open("ab", buffering=0) as file,
    ):
        is_part = reply.status_code == httpx.codes.PARTIAL_CONTENT
        if is_part and not reply.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
            file.truncate(0)
            raise web.unreachable("it sent another part than the one asked for")
        if not is_part:
            offset = file.truncate(0)
        for block in reply.iter_bytes():
            wanted = memoryview(block)[: download.size - offset]
            while wanted:  # a disk that is filling up takes only some
                written = file.write(wanted)
                offset, wanted = offset + written, wanted[written:]
            on_stage("Downloading", offset)
            if stop.is_set() or offset == download.size:
                return
    raise web.unreachable("the connection closed")


def _verify_and_rename(models: Models, download: Download, on_stage: OnStage) -> Path:
    """Verify the download's hash, and rename it to a free name."""
    done, data_start = 0, None

    def count(size: int) -> None:
        nonlocal done
        on_stage("Checking", done := done + size)

    with contextlib.suppress(LongbrushError):  # the hash gives the better message
        facts = probe_file(download.partial)
        data_start = facts.header.data_start if facts.kind == Kind.LORA else None
    digests = digests_of(download.partial, data_start, count)
    if digests.sha256 != download.offer.sha256:
        download.partial.unlink()
        on_stage("Checking", 0)
        message = f"{download.offer.name} arrived with the wrong checksum, and was deleted."
        raise LongbrushError("bad_hash", message, "Try again; it will be fetched afresh.")
    wanted = Path(download.folder, download.offer.name)
    others = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    path = next(each for each in itertools.chain([wanted], others) if not os.path.lexists(each))
    rename_durably(download.partial, path)
    models.hashes.remember(key_of(path), digests)
    return path


def _check_room(download: Download) -> None:
    needed, remedy = download.size - download.received, "Free some space, or choose another folder."
    check_room(Path(download.folder), needed, download.offer.name, remedy, transient=False)


@contextlib.contextmanager
def _writing(download: Download) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LongbrushError.of(disk_problem(error, download.folder, "This computer's")) from error


@contextlib.contextmanager
def _download_lock(models: Models, download: Download) -> Iterator[None]:
    lock = filelock.FileLock(models.locks / f"download-{download.offer.sha256[:16]}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        message = f"{download.offer.name} is being downloaded already."
        raise LongbrushError("busy", message, "Wait for that window or command.") from None
    try:
        yield
    finally:
        lock.release()
