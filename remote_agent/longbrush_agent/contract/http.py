"""HTTP error handling for the desktop and the agent: Retry-After and certificate failures."""

import contextlib
import email.utils
import math
import ssl
import time


def retry_after_s(header: str | None, otherwise: float = 0) -> float:
    """Parse a Retry-After header (seconds or a date) to seconds, unless it is absent or invalid."""
    with contextlib.suppress(ValueError, OverflowError):
        if header and header.strip().replace(".", "", 1).isdecimal():
            return math.ceil(float(header))
        if header:
            return max(0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    return otherwise


def certificate_fault(error: BaseException | None) -> str | None:
    """Return why certificate verification failed, if that is what caused `error`."""
    while error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (error.verify_message or str(error)).rstrip(".")
        error = error.__cause__ or error.__context__
    return None


def certificate_remedy(whose: str) -> str:
    return (
        f"Check {whose} date and time. If a proxy or a virus scanner inspects its connections, "
        "name that program's certificate file in SSL_CERT_FILE."
    )
