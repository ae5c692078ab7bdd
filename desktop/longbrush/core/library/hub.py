"""Asking Hugging Face what a model consists of. The host does the downloading."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import httpx
import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.plan import Manifest, ModelFile
from longbrush_agent.contract.probe import Layout, probe_layout
from longbrush_agent.contract.recipe import Sha256


class _Lfs(msgspec.Struct):
    sha256: Sha256
    size: int


class _Sibling(msgspec.Struct):
    rfilename: str
    lfs: _Lfs | None = None


class _Card(msgspec.Struct):
    license: str | list[str] | None = None


class _Repository(msgspec.Struct, rename="camel"):
    sha: str
    siblings: list[_Sibling]
    gated: bool | str = False
    card_data: _Card | None = None


def describe(hub_id: str) -> tuple[Layout, Manifest, str]:
    """The layout, the files as of today's commit, and the licence that the hub states."""
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true"):
        raise _unreachable(hub_id, "HF_HUB_OFFLINE is set")
    headers = {"User-Agent": "longbrush"}
    with httpx.Client(headers=headers, timeout=30, follow_redirects=True) as web:
        listing = _get(web, f"{endpoint}/api/models/{hub_id}/revision/main?blobs=true", hub_id)
        try:
            repository = msgspec.json.decode(listing, type=_Repository)
        except msgspec.DecodeError as error:
            raise _unreachable(hub_id, "its answer is not a list of files") from error
        if repository.gated:
            raise _gated(hub_id)
        large = {sibling.rfilename: sibling.lfs for sibling in repository.siblings}
        small: dict[str, bytes] = {}

        def address(path: str) -> str:
            return f"{endpoint}/{hub_id}/resolve/{quote(repository.sha)}/{quote(path)}"

        def read(path: str) -> bytes:
            if path not in small:
                small[path] = _get(web, address(path), hub_id)
            return small[path]

        def entry(path: str) -> ModelFile:
            if lfs := large[path]:
                return ModelFile(path, lfs.size, lfs.sha256, address(path))
            # The hub gives a SHA-256 only for large files.
            return ModelFile(path, len(read(path)), hash_bytes(read(path)), address(path))

        layout = probe_layout(hub_id, large, read, prefer_half=True)
        with ThreadPoolExecutor(6) as pool:
            manifest = Manifest(tuple(pool.map(entry, layout.paths)))
    licence = (repository.card_data and repository.card_data.license) or ""
    return layout, manifest, licence if isinstance(licence, str) else ", ".join(licence)


def cached_snapshot(hub_id: str) -> Path | None:
    """The copy that another tool has left in Hugging Face's cache on this computer, if any."""
    home = os.environ.get("HF_HOME") or Path.home() / ".cache" / "huggingface"
    cache = Path(os.environ.get("HF_HUB_CACHE") or Path(home, "hub")).expanduser()
    repository = cache / f"models--{hub_id.replace('/', '--')}"
    try:
        commit = (repository / "refs" / "main").read_text().strip()
    except OSError:
        return None
    return repository / "snapshots" / commit if re.fullmatch(r"\w+", commit) else None


def _get(web: httpx.Client, url: str, hub_id: str) -> bytes:
    try:
        reply = web.get(url)
    except httpx.HTTPError as error:
        raise _unreachable(hub_id, str(error) or type(error).__name__) from error
    if reply.headers.get("X-Error-Code") == "GatedRepo":
        raise _gated(hub_id)
    if reply.status_code in (401, 403, 404):  # it answers 401 rather than say what is private
        message = f"The model {hub_id} was not found: it is no folder here, and not on the hub."
        raise LongbrushError("missing_model", message, "Check its spelling and that it is public.")
    if not reply.is_success:
        raise _unreachable(hub_id, f"it answered {reply.status_code} {reply.reason_phrase}")
    return reply.content


def _gated(hub_id: str) -> LongbrushError:
    message = f"The model {hub_id} is gated: its makers ask you to sign in and accept a licence."
    return LongbrushError("gated_model", message, "Download it yourself and choose its folder.")


def _unreachable(hub_id: str, cause: str) -> LongbrushError:
    message = f"The model {hub_id} is no folder here, and Hugging Face cannot be asked: {cause}."
    return LongbrushError("hub_unreachable", message, "Check the name and your connection.")
