"""Downloading model files on the host, resumably. huggingface_hub starts a broken file again."""

import http.client
import threading
import urllib.error
import urllib.request

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.plan import ModelFile
from longbrush_agent.daemon.store import ModelStore

TIMEOUT_S = 30


class RefusedError(LongbrushError):
    pass


def download(store: ModelStore, file: ModelFile, url: str | None, stop: threading.Event) -> None:
    """Bring the file into the store. If this raises or is stopped, the next call goes on."""
    if store.received(file.sha256) < file.size:
        with _open(file, url, store.received(file.sha256)) as reply:
            resumed = f"bytes {store.received(file.sha256)}-"
            if reply.status == 206 and not reply.headers.get("Content-Range", "").startswith(
                resumed
            ):
                store.discard_partial(file.sha256)
                raise _interrupted(file, "the site sent another part than the one asked for")
            if reply.status != 206:
                store.discard_partial(file.sha256)  # the server does not resume
            offset = store.received(file.sha256)
            while offset < file.size:
                if stop.is_set():
                    return
                try:
                    block = reply.read1(min(1 << 20, file.size - offset))
                except (OSError, http.client.HTTPException) as error:
                    raise _interrupted(file, error) from error
                if not block:
                    raise _interrupted(file, "the connection closed")
                store.append(file.sha256, offset, block)
                offset += len(block)
    store.append(file.sha256, file.size, b"")  # an empty file has had no write yet
    store.seal(file.sha256)


def _open(file: ModelFile, url: str | None, offset: int) -> http.client.HTTPResponse:
    if not url or not url.startswith(("https://", "http://")):
        raise LongbrushError("download", f"{file.path} has no web address to download it from.")
    headers = {"User-Agent": "longbrush"} | ({"Range": f"bytes={offset}-"} if offset else {})
    try:
        request = urllib.request.Request(url, headers=headers)
        reply: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=TIMEOUT_S)
    except urllib.error.HTTPError as error:
        if error.code == 429 or error.code >= 500:
            raise _interrupted(file, error) from error
        message = f"The site refused the host {file.path} ({error.code} {error.reason})."
        remedy = "Download the model to your computer, which then sends it to the host."
        raise RefusedError("download", message, remedy) from error
    except (OSError, http.client.HTTPException) as error:
        raise _interrupted(file, getattr(error, "reason", error)) from error
    return reply


def _interrupted(file: ModelFile, cause: object) -> LongbrushError:
    message = f"The host cannot download {file.path}: {cause}."
    remedy = "Check its internet connection; the download resumes by itself."
    return LongbrushError("download", message, remedy, transient=True)
