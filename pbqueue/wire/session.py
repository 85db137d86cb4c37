"""Requests to one server, with the login kept fresh and outages waited out."""

import base64
import contextlib
import functools
import json
import math
import random
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import httpx

from pbqueue.errors import (
    LoginError,
    RequestTooLarge,
    ServerError,
    ServerUnavailable,
    SettingsError,
    UnsupportedServer,
)
from pbqueue.wire.process import PerProcess
from pbqueue.wire.settings import SUPERUSERS, Settings
from pbqueue.wire.steps import Pause, Request, Response, Steps, Turns, caller

T = TypeVar("T")

TIMEOUT = 30.0
FIRST_CONTACT = 1.5  # a server that has never answered is more likely a wrong URL than an outage
PER_PAGE = 500
TOKENS_PER_REQUEST = 4  # a new token can die too, before its first use
SUPERUSERS_ID = "pbc_3142635823"
# PocketBase mails the account for each new pair of address and user agent, so this never varies.
HEADERS = {"User-Agent": "pbqueue", "Content-Type": "application/json"}

dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Encoded(NamedTuple):
    """A body that is not JSON."""

    content: bytes
    content_type: str


class Throttled(ServerUnavailable):
    def __init__(self, message: str, wait: float = 1) -> None:
        super().__init__(message)
        self.wait = wait


def segment(name: str) -> str:
    """Text as one part of a URL's path."""
    return quote(name, safe="").replace(".", "%2E")


class Session:
    def __init__(self, settings: Settings, retry_for: float) -> None:
        self._given = settings
        self._retry_for = retry_for
        self._logins = PerProcess(Turns)
        self._url = functools.lru_cache(64)(lambda path: httpx.URL(self.settings.url + path))
        self._locals = PerProcess(dict[object, Any])
        self._answered = False
        self._renew_at = 0.0
        self.token = ""
        self.is_superuser = False

    @functools.cached_property
    def settings(self) -> Settings:
        return self._given.complete()

    def __reduce__(self) -> tuple[type["Session"], tuple[Settings, float]]:
        """Another process gets the settings, and logs in by itself."""
        return Session, (self.settings, self._retry_for)

    def local(self, kind: Callable[["Session"], T]) -> T:
        """This process's one object of a kind, such as its realtime stream, for this session."""
        made = self._locals.get()
        found: T = made.get(kind) or made.setdefault(kind, kind(self))
        return found

    def request(self, method: str, path: str, timeout: float, body: bytes | None = None) -> Request:
        """A request without the login."""
        return Request(method, self._url(path), HEADERS, body, timeout)

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        patient: bool = True,
        timeout: float = TIMEOUT,
        on_sent: Callable[[], None] | None = None,
    ) -> Steps[Response]:
        """Send a request that is safe to repeat. Unless `patient`, an outage raises at once."""
        if isinstance(body, Encoded):
            headers, content = HEADERS | {"Content-Type": body.content_type}, body.content
        else:
            headers, content = HEADERS, b"" if body is None else dump(body).encode()
        request = Request(method, self._url(path), headers, content, timeout, on_sent)
        start, tries = time.monotonic(), 0
        while True:
            try:
                response = yield from self._authorized(request)
            except ServerUnavailable as error:
                backoff = min(2, 0.05 * 2 ** min(tries, 10)) * random.uniform(0.5, 1)
                wait = error.wait if isinstance(error, Throttled) else backoff
                patience = self._retry_for if self._answered else FIRST_CONTACT
                if not patient or time.monotonic() + wait > start + min(patience, self._retry_for):
                    raise
                tries += 1
                yield Pause(wait)
            else:
                return response._replace(repeated=True) if tries else response

    def fetch(self, method: str, path: str, body: Any = None, **how: Any) -> Steps[Any]:
        """The decoded answer to a request that must succeed."""
        response = yield from self.send(method, path, body, **how)
        if response.status >= 300:
            raise ServerError(f"PocketBase refused {method} {path}: {response.explain()}")
        return response.json() if response.body else None

    def fetch_all(self, path: str, query: str = "") -> Steps[list[dict[str, Any]]]:
        """The items of every page of a list."""
        items: list[dict[str, Any]] = []
        while True:
            paging = f"perPage={PER_PAGE}&skipTotal=1&page={len(items) // PER_PAGE + 1}"
            page = (yield from self.fetch("GET", f"{path}?{paging}&{query}".rstrip("&")))["items"]
            items += page
            if len(page) < PER_PAGE:
                return items

    def _authorized(self, request: Request) -> Steps[Response]:
        timeout = min(request.timeout, TIMEOUT)
        if time.time() >= self._renew_at:
            yield from self._replace_token(self.token, timeout)
        for _ in range(TOKENS_PER_REQUEST):
            token = self.token
            response = yield from self._signed(request, token)
            if not self._may_be_for_a_guest(response):
                break
            if (yield from self._refresh(token, timeout)).status == 200:
                break
            yield from self._replace_token(token, timeout, dead=True)
        else:
            raise ServerUnavailable(
                f"{self.settings.url} revokes each token as soon as it is made."
            )
        return self._permitted(response)

    def _may_be_for_a_guest(self, response: Response) -> bool:
        """PocketBase takes a dead token for a guest, whom a rule or a batch gives 400 or 404."""
        if response.status in (400, 404):
            return not self.is_superuser or b'"requests"' in response.body
        return response.status in (401, 403)

    def _permitted(self, response: Response) -> Response:
        if response.status in (401, 403) and "Batch" not in response.explain():
            raise LoginError(
                f"This login may not do that ({response.explain()}) "
                "Use a superuser, or for queue work a login made by `pbqueue account`."
            )
        return response

    def _signed(self, request: Request, token: str) -> Steps[Response]:
        return self._answer(request._replace(headers={**request.headers, "Authorization": token}))

    def _answer(self, request: Request) -> Steps[Response]:
        response: Response = yield request
        if response.status == 429:
            self._answered = True
            after = response.headers.get("retry-after", "")
            raise Throttled(
                f"{self.settings.url} is limiting requests (429). Raise its rate limits.",
                max(0.1, int(after)) if after.isdecimal() else 1,
            )
        if response.status in (408, 500) or response.status >= 502:
            raise ServerUnavailable(f"{self.settings.url} answered {response.explain()}.")
        if response.status == 413:
            raise RequestTooLarge(
                f"{self.settings.url} refused {len(request.body or b''):,} bytes (413). "
                "Raise the body limit of the proxy before it to 32 MB."
            )
        return response

    def _refresh(self, token: str, timeout: float) -> Steps[Response]:
        collection = _claims(token).get("collectionId") or self.settings.auth_collection
        path = f"/api/collections/{segment(str(collection))}/auth-refresh"
        return self._signed(self.request("POST", path, timeout), token)

    def _replace_token(self, old: str, timeout: float, *, dead: bool = False) -> Steps[None]:
        """Of all the callers who find the token stale, one gets the next."""
        while self.token == old and (dead or time.time() >= self._renew_at):
            yield from self._logins.get().lead_or_wait(caller(), lambda: self._log_in(timeout))

    def _log_in(self, timeout: float) -> Steps[None]:
        settings = self.settings
        borrowed = settings.borrow_token() if settings.borrow_token else ""
        for token in dict.fromkeys(filter(None, (self.token, borrowed, settings.token))):
            if (response := (yield from self._refresh(token, timeout))).status == 200:
                return self._accept(response)
        if settings.password:
            login = dump({"identity": settings.email, "password": settings.password}).encode()
            path = f"/api/collections/{segment(settings.auth_collection)}/auth-with-password"
            # A first login may wait for PocketBase to mail an alert, and has no lease to lose.
            request = self.request("POST", path, timeout if self.token else TIMEOUT, login)
            response = yield from self._answer(request)
            if response.status == 200:
                return self._accept(response)
        raise (yield from self._why_not())

    def _accept(self, response: Response) -> None:
        try:
            token = str(response.json()["token"])
        except (ValueError, KeyError, TypeError):
            raise self._not_pocketbase() from None
        claims = _claims(token)
        now = time.time()
        with contextlib.suppress(KeyError, ValueError):  # measure by the server's clock
            now = parsedate_to_datetime(response.headers["date"]).timestamp() + 1
        self.token = token
        self.is_superuser = claims.get("collectionId") == SUPERUSERS_ID
        self._renew_at = time.time() + max(0.5, (claims.get("exp", math.inf) - now) / 2)
        self._answered = True

    def _why_not(self) -> Steps[Exception]:
        settings = self.settings
        health = yield from self._answer(self.request("GET", "/api/health", TIMEOUT))
        if health.status != 200 or not health.complaint():
            return self._not_pocketbase(health.headers.get("location"))
        path = f"/api/collections/{SUPERUSERS}/auth-methods"
        if (yield from self._answer(self.request("GET", path, TIMEOUT))).status == 404:
            return UnsupportedServer(f"{settings.url} is older than PocketBase 0.23. Upgrade it.")
        if not settings.password:
            return LoginError(
                f"{settings.url} refused the token: it is wrong, expired or revoked. "
                "Get a new one, or set POCKETBASE_EMAIL and POCKETBASE_PASSWORD."
            )
        return LoginError(
            f"{settings.url} refused the login of {settings.email} in {settings.auth_collection}. "
            "Check the email and the password; with MFA on, use POCKETBASE_TOKEN."
        )

    def _not_pocketbase(self, moved_to: str | None = None) -> SettingsError:
        hint = f" It redirects to {moved_to!r}." if moved_to else ""
        return SettingsError(
            f"{self.settings.url} does not answer like a PocketBase.{hint} "
            "Set POCKETBASE_URL to the server's root."
        )


def _claims(token: str) -> dict[str, Any]:
    try:
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except (ValueError, IndexError, TypeError):
        return {}
