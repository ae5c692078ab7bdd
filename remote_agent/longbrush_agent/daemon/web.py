"""A host's HTTP requests for model files. They carry no token, so a redirect cannot leak one."""

import contextlib
import functools
import http.client
import ssl
import urllib.error
from collections.abc import Iterator
from typing import IO, Any
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

from longbrush_agent.contract.backoff import TryLaterError
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.http import certificate_fault, certificate_remedy, retry_after_s
from longbrush_agent.contract.plan import ModelFile

TIMEOUT_S = 30
SEND_IT = "Download the model to your computer, which then sends it to the machine."
_BUSY = (408, 425, 429)


class RefusedError(LongbrushError):
    """An HTTP error that a retry will not fix."""


class InterruptedDownloadError(TryLaterError):
    def __init__(self, file: ModelFile, cause: object, wait_s: float = 0) -> None:
        message = f"The machine cannot download {file.path}: {str(cause).rstrip('.')}."
        remedy = "It tries again for a few minutes, from where it stopped."
        super().__init__("download", message, remedy, wait_s)


def tls_context() -> ssl.SSLContext:
    """Return a context that also trusts certifi: python.org's macOS builds have no CAs."""
    try:
        import certifi
    except ImportError:
        return _context_with(None)
    return _context_with(certifi.where())


@functools.cache
def _context_with(authorities: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if authorities:
        context.load_verify_locations(authorities)
    return context


class _NoDowngradeRedirects(HTTPRedirectHandler):
    def redirect_request(
        self, req: Request, fp: IO[bytes], code: int, msg: str, headers: Any, newurl: str
    ) -> Request | None:
        if not newurl.lower().startswith(("https://", f"{req.type}://")):
            reason = "to an address that is not encrypted"
            raise urllib.error.HTTPError(req.full_url, code, reason, headers, fp)
        return super().redirect_request(req, fp, code, msg, headers, newurl)


def request(file: ModelFile, url: str | None, span: str = "") -> http.client.HTTPResponse:
    """Open a URL and return the unread reply. `span` is a byte range: `100-199` or `100-`."""
    if not url or not url.startswith(("https://", "http://")):
        raise LongbrushError("download", f"{file.path} has no web address to download it from.")
    headers = {"User-Agent": "longbrush"} | ({"Range": f"bytes={span}"} if span else {})
    secure = HTTPSHandler(context=tls_context())
    with translate_errors(file):
        opener, asked = build_opener(_NoDowngradeRedirects, secure), Request(url, headers=headers)
        reply: http.client.HTTPResponse = opener.open(asked, timeout=TIMEOUT_S)
    return reply


@contextlib.contextmanager
def translate_errors(file: ModelFile) -> Iterator[None]:
    """Convert network errors to `LongbrushError`s that omit the URL, which may be signed."""
    try:
        yield
    except urllib.error.HTTPError as error:
        error.close()
        answer = f"{error.code} {error.reason}".partition("\n")[0].strip()
        if error.code in _BUSY or error.code >= 500:
            wait_s = retry_after_s(error.headers.get("Retry-After"))
            raise InterruptedDownloadError(file, f"the site answered {answer}", wait_s) from error
        message = f"The site refused the machine {file.path} ({answer})."
        raise RefusedError("download", message, SEND_IT) from error
    except (OSError, http.client.HTTPException, ValueError) as error:
        if fault := certificate_fault(error):
            message = (
                f"The machine cannot download {file.path}, because it does not trust the site's "
                f"certificate: {fault}."
            )
            remedy = certificate_remedy("the machine's")
            raise LongbrushError("certificate", message, remedy) from error
        if isinstance(error, ValueError | http.client.InvalidURL):
            message = f"The web address of {file.path} is not valid."
            raise LongbrushError("download", message, SEND_IT) from error
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        raise InterruptedDownloadError(file, cause) from error
