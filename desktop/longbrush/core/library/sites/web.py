"""Requests to a site. Redirects are followed here, so that the token goes to that site alone."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import httpx
import msgspec

from longbrush.core.certificates import certificates
from longbrush.core.library.metadata.model_info import clean_text
from longbrush.core.library.sites.tokens import SITES, Site, SiteTokens
from longbrush_agent.contract.backoff import Backoff, TryLaterError
from longbrush_agent.contract.errors import ErrorCode, LongbrushError
from longbrush_agent.contract.http import certificate_fault, certificate_remedy, retry_after_s

T = TypeVar("T")
MAX_HOPS = 8
MAX_REPLY_BYTES = 64 << 20
TIMEOUT_S = 30
BACKOFF_S = (1, 2, 4, 8, 15, 30)  # between tries that gain nothing; after the last it gives up
MAX_WAIT_S = 300  # that a site may ask for; a longer one is left to the user
_ONE_BYTE = "0-0"
# Civitai answers a browser's name with a web page where it would have refused.
_HEADERS = {"User-Agent": "longbrush"}


def is_offline() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true")


class BadRequestError(LongbrushError):
    """A site did not accept a request's parameters."""


class SiteClient:
    def __init__(self, site: Site, tokens: SiteTokens) -> None:
        self.site = site
        self._tokens = tokens

    def json(self, url: str, shape: type[T], body: object = None) -> T:
        try:
            return msgspec.json.decode(self.read(url, body=body), type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            message = f"{self.site.title} cannot be asked: its answer is not what was expected."
            raise LongbrushError("bad_reply", message, "Try again later.") from error

    def read(
        self, url: str, signed_in: bool = False, body: object = None, max_bytes: int = 0
    ) -> bytes:
        data = bytearray()
        with self.open(url, signed_in, body=body) as reply:
            for block in reply.iter_bytes():
                data += block
                if len(data) > (max_bytes or MAX_REPLY_BYTES):
                    raise self._refused("sent far more than was expected")
        return bytes(data)

    def signed_url(self, url: str) -> str:
        """Return a temporary URL that gives the file to anyone, and does not reveal the token."""
        with self.open(url, signed_in=True, span=_ONE_BYTE) as reply:
            address, token = str(reply.url), self._tokens.get(self.site)
            if "Authorization" in reply.request.headers or (token and token in address):
                remedy = "Download it to this computer, which then sends it to the machine."
                raise self._refused("gives this file only to the holder of your token", remedy)
        return address

    @contextlib.contextmanager
    def open(
        self, url: str, signed_in: bool = False, span: str = "", body: object = None
    ) -> Iterator[httpx.Response]:
        """Yield a successful response, not yet read. `span` is a byte range, such as `0-`."""
        if is_offline():
            message = f"{self.site.title} cannot be asked: HF_HUB_OFFLINE is set."
            raise LongbrushError("site_unreachable", message, "Unset it to go online.")
        ranged = {"Range": f"bytes={span}", "Accept-Encoding": "identity"} if span else {}
        try:
            with httpx.Client(
                headers=_HEADERS | ranged, timeout=TIMEOUT_S, verify=certificates()
            ) as client:
                yield self._follow(client, httpx.URL(url), signed_in, body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if fault := certificate_fault(error):
                message = f"This computer does not trust {self.site.title}'s certificate: {fault}."
                raise LongbrushError("certificate", message, certificate_remedy("its")) from None
            raise self.unreachable(str(error) or type(error).__name__) from None

    def unreachable(self, cause: str) -> LongbrushError:
        message = f"{self.site.title} cannot be asked: {clean_text(cause).rstrip('.')}."
        return LongbrushError("site_unreachable", message, "Check your connection.", transient=True)

    def _follow(
        self, client: httpx.Client, url: httpx.URL, signed_in: bool, body: object
    ) -> httpx.Response:
        """Follow redirects without the token, sending it again only if the site itself asks."""
        home, on_site = httpx.URL(self.site.endpoint), True
        for _ in range(MAX_HOPS):
            if url.scheme not in ("https", home.scheme):
                raise self._refused("points to an address that is not encrypted")
            on_site = on_site and (url.scheme, url.netloc) == (home.scheme, home.netloc)
            token = self._tokens.get(self.site) if signed_in and on_site else ""
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            method = "GET" if body is None else "POST"
            client.cookies.clear()  # or an address might work here and not on a host
            request = client.build_request(method, url, headers=headers, json=body)
            if on_site and request.headers.get("Range") == f"bytes={_ONE_BYTE}":
                del request.headers["Range"]  # a site could sign for that byte alone
            if (reply := client.send(request, stream=True)).is_success:
                return reply
            if reply.has_redirect_location:
                url, signed_in = url.join(reply.headers["Location"]), False
            elif reply.status_code in (401, 403) and on_site and not signed_in:
                signed_in = True
            else:
                raise self._failure(reply, on_site, bool(token))
            reply.close()
        raise self._refused("keeps redirecting")

    def _failure(self, reply: httpx.Response, on_site: bool, had_token: bool) -> LongbrushError:
        site, status = self.site, reply.status_code
        answer = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
        code = reply.headers.get("X-Error-Code", "")
        if status == 429 or status >= 500:
            message = f"{site.title} cannot be asked: it answered {answer}."
            if (wait_s := retry_after_s(reply.headers.get("Retry-After"))) > MAX_WAIT_S:
                remedy = f"It asks for a pause of {wait_s / 60:,.0f} minutes. Try again after that."
                return LongbrushError("site_refused", message, remedy)
            limited = "It limits how often it may be asked. Try again in a minute."
            remedy = limited if status == 429 else "Try again later."
            return TryLaterError("site_busy", message, remedy, wait_s)
        if status == 451:
            remedy = "Longbrush cannot change that. Look for the model on another site."
            return self._refused("is not available in your region, for legal reasons", remedy)
        if not on_site and status in (400, 401, 403):
            return self.unreachable(f"it answered {answer}")  # a signed address may have expired
        if code == "GatedRepo":
            message = "That model is gated: its makers ask you to sign in and accept a licence."
            remedy = f"Accept it on its page. {'' if had_token else site.how_to_sign_in}"
            return LongbrushError("gated_model", message, remedy.strip())
        if status in (404, 410) or code.endswith("NotFound"):
            fault = "has archived that model" if status == 410 else "has nothing at that link"
            remedy = "Check the link. A private model needs your token."
            return LongbrushError("not_found", f"{site.title} {fault}.", remedy)
        if status == 401:
            fault = "does not accept your token, or the maker allows no downloads"
            message = f"{site.title} {fault if had_token else 'wants you to sign in for that'}."
            return LongbrushError("token_needed", message, site.how_to_sign_in)
        if status == 403 and reply.url.path.startswith("/api/v1/"):  # which needs no account
            remedy = "Its firewall may distrust your network or VPN. Try again later."
            return self._refused("refuses to answer this computer", remedy)
        if status == 403:
            return self._refused("denies your account that file, which may be in early access")
        refusal = self._refused(f"answered {answer}")
        return (
            BadRequestError(refusal.code, refusal.message, "Update Longbrush.")
            if status == 400
            else refusal
        )

    def _refused(self, fault: str, remedy: str = "See the model's page.") -> LongbrushError:
        return LongbrushError("site_refused", f"{self.site.title} {fault}.", remedy)


def retry_while_busy(ask: Callable[[], T], stop: threading.Event) -> T:
    """Call `ask`, retrying with backoff while the site says that it is busy."""
    backoff = Backoff(BACKOFF_S, retries=len(BACKOFF_S))
    return backoff.retry(
        ask, LongbrushError, lambda error: error.code == ErrorCode.SITE_BUSY, stop.wait
    )


def client_for_url(address: str, tokens: SiteTokens) -> SiteClient:
    for site in SITES.values():
        if address.startswith(f"{site.endpoint}/"):
            return SiteClient(site, tokens)
    message = "A model was added from a site that Longbrush is no longer set to use."
    raise LongbrushError("site_refused", message, "Remove it, and add it again from its link.")
