"""Asking Hugging Face what a model consists of.

Its list of files and its small files are kept here, so it is asked once. The large files are
downloaded by the host.
"""

import contextlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import httpx
import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes, write_durably
from longbrush_agent.contract.plan import ModelFile
from longbrush_agent.contract.probe.folder import weights_form
from longbrush_agent.contract.recipe import Sha256


class _Lfs(msgspec.Struct):
    sha256: Sha256
    size: int


class _Sibling(msgspec.Struct):
    rfilename: str
    lfs: _Lfs | None = None


class _Card(msgspec.Struct):
    license: str | list[str] | None = None


class _Listing(msgspec.Struct, rename="camel"):
    sha: str
    siblings: list[_Sibling]
    gated: bool | str = False
    card_data: _Card | None = None


class HubModel:
    """A repository at the commit that it had when it was first asked about."""

    def __init__(self, hub_id: str, cache: Path) -> None:
        self._hub_id = hub_id
        self._folder = cache / hub_id.replace("/", "--")
        self._endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        saved = self._folder / ".listing.json"
        url = f"{self._endpoint}/api/models/{hub_id}/revision/main?blobs=true"
        try:
            self._listing = msgspec.json.decode(
                saved.read_bytes() if saved.exists() else self._get(url), type=_Listing
            )
        except msgspec.DecodeError as error:
            raise self._unreachable("its answer is not a list of files") from error
        if self._listing.gated and not _token():
            raise self._gated()
        if not saved.exists():
            write_durably(saved, msgspec.json.encode(self._listing))
        self.paths = {sibling.rfilename: sibling.lfs for sibling in self._listing.siblings}

    @property
    def licence(self) -> str:
        stated = (self._listing.card_data and self._listing.card_data.license) or ""
        return stated if isinstance(stated, str) else ", ".join(stated)

    def read(self, path: str) -> bytes:
        if not (self._folder / path).exists():
            write_durably(
                self._folder / path, self._get(self._address(path), bool(self._listing.gated))
            )
        return (self._folder / path).read_bytes()

    def files(self, paths: tuple[str, ...]) -> list[ModelFile]:
        with ThreadPoolExecutor(6) as pool:
            return list(pool.map(self._file, paths))

    def _file(self, path: str) -> ModelFile:
        if (lfs := self.paths[path]) and weights_form(path):
            if self._listing.gated:  # a host is never given the token
                raise self._gated()
            return ModelFile(path, lfs.size, lfs.sha256, self._address(path))
        data = self.read(path)
        return ModelFile(path, len(data), hash_bytes(data), local=str(self._folder / path))

    def _address(self, path: str) -> str:
        return f"{self._endpoint}/{self._hub_id}/resolve/{quote(self._listing.sha)}/{quote(path)}"

    def _get(self, url: str, signed_in: bool = False) -> bytes:
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true"):
            raise self._unreachable("HF_HUB_OFFLINE is set")
        headers = {"User-Agent": "longbrush"}
        if signed_in and (token := _token()):  # httpx drops it on a redirect to another site
            headers["Authorization"] = f"Bearer {token}"
        try:
            reply = httpx.get(url, headers=headers, timeout=30, follow_redirects=True)
        except httpx.HTTPError as error:
            raise self._unreachable(str(error) or type(error).__name__) from error
        if reply.headers.get("X-Error-Code") == "GatedRepo":
            raise self._gated()
        if reply.status_code in (401, 403, 404):  # it answers 401 rather than say what is private
            message = (
                f"The model {self._hub_id} was not found: it is no folder here, and not on the hub."
            )
            raise LongbrushError(
                "missing_model", message, "Check its spelling and that it is public."
            )
        if not reply.is_success:
            raise self._unreachable(f"it answered {reply.status_code} {reply.reason_phrase}")
        return reply.content

    def _gated(self) -> LongbrushError:
        message = (
            f"The model {self._hub_id} is gated: its makers ask you to sign in and accept a "
            "licence."
        )
        return LongbrushError("gated_model", message, "Download it yourself and choose its folder.")

    def _unreachable(self, cause: str) -> LongbrushError:
        message = (
            f"The model {self._hub_id} is no folder here, and Hugging Face cannot be asked: "
            f"{cause}."
        )
        return LongbrushError("hub_unreachable", message, "Check the name and your connection.")


def _hub_home() -> Path:
    return Path(os.environ.get("HF_HOME") or "~/.cache/huggingface").expanduser()


def _token() -> str:
    """The one that the user has given to Hugging Face's own tools, which opens gated configs."""
    with contextlib.suppress(OSError, UnicodeError):
        token = (os.environ.get("HF_TOKEN") or (_hub_home() / "token").read_text()).strip()
        return token if re.fullmatch(r"[\w.-]+", token, re.A) else ""
    return ""


def cached_snapshot(hub_id: str) -> Path | None:
    """The copy that another tool has left in Hugging Face's cache on this computer, if any."""
    cache = Path(os.environ.get("HF_HUB_CACHE") or _hub_home() / "hub").expanduser()
    repository = cache / f"models--{hub_id.replace('/', '--')}"
    try:
        commit = (repository / "refs" / "main").read_text().strip()
    except OSError:
        return None
    return repository / "snapshots" / commit if re.fullmatch(r"\w+", commit) else None
