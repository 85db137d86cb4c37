"""One PocketBase: its address, and what its answers say about it."""

import functools
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from urllib.parse import quote

import httpx
from pydantic_core import to_json

from pbqueue.errors import RateLimited, RequestTooLarge, ServerUnavailable
from pbqueue.wire.budget import Budget, budget_for
from pbqueue.wire.settings import Settings
from pbqueue.wire.steps import Request, Response, Steps

TIMEOUT = 30.0
# PocketBase mails the account for each new pair of address and user agent, so this never varies.
HEADERS = {"User-Agent": "pbqueue", "Content-Type": "application/json"}

_RECORD = re.compile(rb'\A\{(?:\}|.*?"(?:id|expand|verb|items)":)', re.DOTALL)
"""A record or a list of them, with whichever fields were asked for."""
LONGEST_RETRY_AFTER = 3600


def dump(value: object) -> str:
    return to_json(value).decode()


class ProxyAnswered(ServerUnavailable):
    """In place of a PocketBase that has answered before."""


def segment(name: str) -> str:
    """Text as one part of a URL's path."""
    return quote(name, safe="").replace(".", "%2E")


class Server:
    def __init__(self, settings: Settings) -> None:
        self._given = settings
        self.url = functools.lru_cache(64)(lambda path: httpx.URL(self.settings.url + path))
        self.has_answered = False
        self._closed_until = 0.0

    @functools.cached_property
    def settings(self) -> Settings:
        return self._given.complete()

    @functools.cached_property
    def budget(self) -> Budget | None:
        settings = self.settings
        return budget_for(settings.url, settings.budget) if settings.budget else None

    def admit(self, *, is_paced: bool) -> None:
        """Count a request that is about to be sent, or raise if none may be."""
        now, url = time.monotonic(), self.settings.url
        if now < self._closed_until:
            wait = self._closed_until - now
            raise RateLimited(f"{url} has asked for no requests for another {wait:.0f} s.", wait)
        if budget := self.budget:
            if (wait := budget.room_at(now, may_use_reserve=is_paced) - now) > 0:
                used = (
                    f"The budget of {self.settings.budget} for {url} is used up for {wait:.0f} s."
                )
                raise RateLimited(f"{used} Send less, as with push_many, or raise it.", wait)
            budget.spend(now, is_paced=is_paced)

    def check_for_limit(self, status: int, headers: Mapping[str, str]) -> None:
        """After a Retry-After, no request is sent until its time."""
        asked = _retry_after(headers) if status in (429, 503) else None
        if asked is not None:
            self._closed_until = time.monotonic() + asked
        if status == 429 or asked is not None:
            self.has_answered = True
            wait = f", for {asked:.0f} s" if asked else ""
            raise RateLimited(
                f"{self.settings.url} is limiting requests ({status}){wait}. Raise its limits, "
                "or set POCKETBASE_BUDGET to stay within them.",
                asked or 1,
            )

    def request(self, method: str, path: str, timeout: float, body: bytes | None = None) -> Request:
        """A request without the login."""
        return Request(method, self.url(path), HEADERS, body, timeout)

    def send(self, request: Request, token: str = "") -> Steps[Response]:
        """Send it once. An answer that means an outage raises."""
        if token:
            request = request._replace(headers={**request.headers, "Authorization": token})
        self.admit(is_paced=request.is_paced)
        response: Response = yield request
        self.check_for_limit(response.status, response.headers)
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


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header has seconds, or a date on the server's clock."""
    text = headers.get("retry-after", "").strip()
    try:
        if re.fullmatch(r"[\d.]+", text):
            return min(max(0.1, float(text)), LONGEST_RETRY_AFTER)
        now = (
            parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
        )
        return min(max(0.1, parsedate_to_datetime(text).timestamp() - now), LONGEST_RETRY_AFTER)
    except ValueError:
        return None


def _is_pocketbases(request: Request, response: Response) -> bool:
    """While a server restarts, a proxy may answer with a 404 or a page of its own."""
    if response.status >= 300:
        return isinstance(response.complaint().get("data"), dict)
    if (path := request.url.raw_path) == b"/api/batch":
        return response.body.startswith(b"[")
    if b"/records" in path and response.status == 200:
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
