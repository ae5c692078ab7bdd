"""A shared SSL context, since loading the CA certificates takes longer than a request."""

import functools
import ssl

import httpx


@functools.cache
def certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()
