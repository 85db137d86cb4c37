"""Requests to one server, with the login kept fresh and outages waited out."""

import copy
import math
import random
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from pydantic_core import to_json

from pbqueue.errors import RateLimited, ServerError, ServerUnavailable
from pbqueue.wire.login import Login
from pbqueue.wire.process import PerProcess
from pbqueue.wire.server import HEADERS, TIMEOUT, Server
from pbqueue.wire.settings import Settings
from pbqueue.wire.steps import Pause, Request, Response, Steps

T = TypeVar("T")

FIRST_CONTACT = 1.5  # a server that has never answered is more likely a wrong URL than an outage
PER_PAGE = 500


class Encoded(NamedTuple):
    """A body that is not JSON."""

    content: bytes
    content_type: str


class Caller(Protocol):
    def waits_for(self, session: "Session") -> bool:
        """Whether to go on waiting out an outage after `retry_for` has passed."""


on_behalf_of: ContextVar[Caller | None] = ContextVar("pbqueue_job", default=None)
"""While a handler runs, its job."""

longest_pause: ContextVar[float] = ContextVar("pbqueue_pause", default=math.inf)
"""A call that a rate limit would hold up for longer than this raises at once."""


class Session:
    def __init__(self, settings: Settings, retry_for: float) -> None:
        self.server = Server(settings)
        self.login = Login(self.server)
        self.retry_for = retry_for
        self._timeout = TIMEOUT
        self._is_paced = False
        self.was_told_to_wait = False
        """Whether the user has set `retry_for`, which then overrules `longest_pause`."""
        self._original = self
        self._locals = PerProcess(dict[object, Any])

    @property
    def settings(self) -> Settings:
        return self.server.settings

    def __reduce__(self) -> tuple[type["Session"], tuple[Settings, float]]:
        """Another process gets the settings, and logs in by itself."""
        return Session, (self.login.settings_for_another_process(), self.retry_for)

    def __copy__(self) -> "Session":
        twin = object.__new__(Session)
        vars(twin).update(vars(self))
        return twin

    def impatient(self, timeout: float = TIMEOUT, *, is_paced: bool = False) -> "Session":
        """The same session for a caller who deals with outages itself: each raises at once."""
        twin = copy.copy(self)
        twin.retry_for, twin._timeout, twin._is_paced = 0, timeout, is_paced or self._is_paced
        return twin

    def local(self, kind: Callable[["Session"], T]) -> T:
        """This process's one object of a kind, such as its realtime stream, for this session."""
        made = self._locals.get()
        found: T = made.get(kind) or made.setdefault(kind, kind(self._original))
        return found

    def set_local(self, kind: Callable[["Session"], T], value: T) -> None:
        self._locals.get()[kind] = value

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        timeout: float | None = None,
        on_sent: Callable[[], object] | None = None,
    ) -> Steps[Response]:
        """Send a request that is safe to repeat."""
        if isinstance(body, Encoded):
            content, headers = body.content, HEADERS | {"Content-Type": body.content_type}
        else:
            content, headers = b"" if body is None else to_json(body), HEADERS
        url, timeout = self.server.url(path), timeout or self._timeout
        request = Request(method, url, headers, content, timeout, on_sent, self._is_paced)
        start, tries = time.monotonic(), 0
        while True:
            try:
                response = yield from self.login.send(request)
            except ServerUnavailable as error:
                backoff = min(2, 0.05 * 2 ** min(tries, 10)) * random.uniform(0.5, 1)
                wait = error.retry_after if isinstance(error, RateLimited) else backoff
                patience = self._patience()
                if isinstance(error, RateLimited) and not self.was_told_to_wait:
                    patience = min(patience, longest_pause.get())
                if time.monotonic() + wait > start + patience and not self.waits_on():
                    raise
                tries += 1
                yield Pause(wait)
            else:
                return response._replace(repeated=True) if tries else response

    def waits_on(self) -> bool:
        """Whether the caller is a job that waits for this server for as long as it takes."""
        caller = on_behalf_of.get()
        return bool(caller and self._original is self and caller.waits_for(self))

    def _patience(self) -> float:
        return self.retry_for if self.server.has_answered else min(FIRST_CONTACT, self.retry_for)

    def fetch(
        self, method: str, path: str, body: Any = None, *, timeout: float | None = None
    ) -> Steps[Any]:
        """The decoded answer to a request that must succeed."""
        response = yield from self.send(method, path, body, timeout=timeout)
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
