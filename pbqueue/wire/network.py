"""What all connections share: TLS, the environment's proxy, and how a failure is told."""

import functools
import ssl
import urllib.request
from typing import Any

import httpx

from pbqueue.errors import ServerUnavailable, SettingsError
from pbqueue.wire.steps import Request

CONNECT_TIMEOUT = 5


@functools.cache
def tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def proxy_for(url: httpx.URL) -> str | None:
    if url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host):
        return None
    proxy = urllib.request.getproxies().get(url.scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def failure(error: Exception, url: httpx.URL) -> Exception:
    where = f"{url.scheme}://{url.netloc.decode()}"
    if "CERTIFICATE_VERIFY_FAILED" in str(error) or "WRONG_VERSION_NUMBER" in str(error):
        return SettingsError(
            f"TLS failed at {where}: {error}. Check the URL's scheme, "
            "or name your certificate authority's file in SSL_CERT_FILE."
        )
    return ServerUnavailable(
        f"Cannot reach PocketBase at {where}: {str(error)[:200] or type(error).__name__}. "
        "Check that it is running and that the URL is right."
    )


def transport_options(url: httpx.URL) -> dict[str, Any]:
    """Transports are used without an `httpx.Client`, which logs every request and costs more."""
    return {
        # Loading the certificates takes tens of milliseconds, and plain HTTP needs none.
        "verify": tls() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        "proxy": proxy_for(url),
    }


def for_httpx(request: Request) -> httpx.Request:
    connect, rest = min(request.timeout, CONNECT_TIMEOUT), request.timeout
    return httpx.Request(
        request.method,
        request.url,
        headers=request.headers,
        content=request.body,
        extensions={"timeout": {"connect": connect, "read": rest, "write": rest, "pool": None}},
    )
