"""The authorities that HTTPS trusts. Reading them takes longer than a request."""

import functools
import ssl

import httpx


@functools.cache
def certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()
