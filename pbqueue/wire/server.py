"""One PocketBase: its address, and what its answers say about it."""

import functools
import json
import re
from urllib.parse import quote

import httpx

from pbqueue.errors import RequestTooLarge, ServerUnavailable
from pbqueue.wire.settings import Settings
from pbqueue.wire.steps import Request, Response, Steps

TIMEOUT = 30.0
# PocketBase mails the account for each new pair of address and user agent, so this never varies.
HEADERS = {"User-Agent": "pbqueue", "Content-Type": "application/json"}

_RECORD = re.compile(rb'\A\{(?:\}|.*?"(?:id|expand|verb|items)":)', re.DOTALL)
"""A record or a list of them, with whichever fields were asked for."""

dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Throttled(ServerUnavailable):
    def __init__(self, message: str, wait: float = 1) -> None:
        super().__init__(message)
        self.wait = wait


class ProxyAnswered(ServerUnavailable):
    """In place of a PocketBase that has answered before."""


def segment(name: str) -> str:
    """Text as one part of a URL's path."""
    return quote(name, safe="").replace(".", "%2E")


class Server:
    def __init__(self, settings: Settings) -> None:
        self._given = settings
        self._url = functools.lru_cache(64)(lambda path: httpx.URL(self.settings.url + path))
        self.has_answered = False

    @functools.cached_property
    def settings(self) -> Settings:
        return self._given.complete()

    def request(self, method: str, path: str, timeout: float, body: bytes | None = None) -> Request:
        """A request without the login."""
        return Request(method, self._url(path), HEADERS, body, timeout)

    def send(self, request: Request, token: str = "") -> Steps[Response]:
        """Send it once. An answer that means an outage raises."""
        if token:
            request = request._replace(headers={**request.headers, "Authorization": token})
        response: Response = yield request
        if response.status == 429:
            self.has_answered = True
            after = response.headers.get("retry-after", "")
            raise Throttled(
                f"{self.settings.url} is limiting requests (429). Raise its rate limits.",
                max(0.1, int(after)) if after.isdecimal() else 1,
            )
        if response.status in (408, 500) or response.status >= 502:
            raise ServerUnavailable(f"{self.settings.url} answered {response.explain()}.")
        if response.status == 413:
            raise _too_large(self.settings.url, request, response)
        if self.has_answered and not _is_pocketbases(request, response):
            raise ProxyAnswered(
                f"Something other than PocketBase answered {response.status} at "
                f"{self.settings.url}. Check the proxy before it."
            )
        return response


def _is_pocketbases(request: Request, response: Response) -> bool:
    """While a server restarts, a proxy may answer with a 404 or a page of its own."""
    if response.status >= 300:
        return isinstance(response.complaint().get("data"), dict)
    if request.url.raw_path == b"/api/batch":
        return response.body.startswith(b"[")
    if b"/records" in request.url.raw_path and response.status == 200:
        return bool(_RECORD.search(response.body)) or "content-disposition" in response.headers
    if response.body[:1] in (b"{", b"[") or response.status == 204:
        return True
    return "content-disposition" in response.headers  # a file


def _too_large(url: str, request: Request, response: Response) -> RequestTooLarge:
    refused = f"{url} refused {len(request.body or b''):,} bytes (413)."
    if "data" not in response.complaint():
        return RequestTooLarge(f"{refused} Raise the body limit of the proxy before it.")
    if request.url.path.endswith("/api/batch"):
        return RequestTooLarge(
            f"{refused} PocketBase's batch API takes 128 MiB by default. "
            "Save less at once, or raise the batch's largest body size in its settings."
        )
    return RequestTooLarge(f"{refused} That is PocketBase's own limit. Send less at once.")
