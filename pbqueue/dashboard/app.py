"""The routes, and the login that each of them needs."""

import contextlib
import copy
import functools
from collections.abc import Hashable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import quote
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from pbqueue import admin
from pbqueue.admin import phrases
from pbqueue.client.connection import Connection
from pbqueue.dashboard.actions import ACTIONS
from pbqueue.dashboard.guard import Guard, checked_hosts
from pbqueue.dashboard.logins import Logins
from pbqueue.dashboard.messages import ERROR_HANDLERS, answer, body
from pbqueue.dashboard.recent import Recent
from pbqueue.dashboard.views import PING_TIMEOUT, Query, View, Views, server_time
from pbqueue.engine import calls, read_ahead
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.wire.drivers import arun

STATIC = Path(__file__).with_name("static")
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
SHARED_FOR = 2  # seconds for which a view's data serves every page that asks
MOST_READINGS = 100
CHALLENGE = {"WWW-Authenticate": 'Basic realm="pbqueue", charset="UTF-8"'}


class Credentials(BaseModel, extra="forbid"):
    email: str = ""
    password: str = ""
    link: str | None = None


def create_app(
    connection: Connection | None = None,
    *,
    hosts: Iterable[str] = (),
    session_ttl: Duration = 12 * 3600,
) -> "Dashboard":
    """The dashboard as an ASGI app, to serve or to mount under any path. This does no I/O.

    It answers to localhost, to IP addresses and to the names in `hosts`.
    A browser's login lasts for `session_ttl`.
    """
    if not isinstance(connection, Connection | None):
        raise options.invalid("connection", connection, "a Connection")
    lifetime = options.seconds("session_ttl", session_ttl, least=1)
    return Dashboard(connection or Connection(), checked_hosts(hosts), lifetime)


class Dashboard:
    """What `create_app` returns. Sessions live in this object, so in one process."""

    def __init__(self, connection: Connection, hosts: frozenset[str], session_ttl: float) -> None:
        self._connection = connection
        self._logins = Logins(connection, session_ttl)
        self._hasty = copy.copy(connection)
        """It raises at once in an outage, which the page then shows."""
        self._hasty.session = connection.session.impatient(PING_TIMEOUT)
        self._recent = Recent()
        self._readings: dict[Hashable, read_ahead.Reading] = {}
        routes = [
            Route("/", _page),
            Mount("/static", _Static(directory=STATIC)),
            Route("/metrics", self._metrics),
            Route("/api/login", self._log_in, methods=["POST"]),
            Route("/api/logout", self._log_out, methods=["POST"]),
            Route("/api/{view}", self._show, methods=["GET"]),
            Route("/api/{action}", self._act, methods=["POST"]),
        ]
        self._app = Guard(Starlette(routes=routes, exception_handlers=ERROR_HANDLERS), hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def login_link(self, page_url: str) -> str:
        """A link to the page at this URL that logs in whoever opens it first, in ten minutes."""
        return f"{page_url.rstrip('/')}/#/login?code={self._logins.new_link()}"

    async def _log_in(self, request: Request) -> Response:
        given, address = await body(request, Credentials), _address(request)
        if given.link is None:
            secret = await self._logins.open_by_password(
                given.email.strip(), given.password, address
            )
        else:
            secret = self._logins.open_by_link(given.link, address)
        self._logins.close(_session_secret(request))
        return _with_cookie(request, secret, int(self._logins.lifetime))

    async def _log_out(self, request: Request) -> Response:
        self._logins.close(_session_secret(request))
        return _with_cookie(request, "", 0)

    async def _require_login(self, request: Request) -> None:
        if not await self._logins.is_open(_session_secret(request)):
            raise HTTPException(401, "Log in first.")

    async def _show(self, request: Request) -> Response:
        await self._require_login(request)
        view, query = request.path_params["view"], Query.model_validate(dict(request.query_params))
        read = functools.partial(self._read, view, query)
        return answer(await self._recent.get((view, query), SHARED_FOR, read))

    async def _read(self, view: str, query: Query) -> View:
        if view not in Views.NAMES:
            raise HTTPException(404, "There is no such view.")
        with await self._reading((view, query)):
            phrases.zone.set(_zone(query.zone))  # each reading has a context of its own
            now = await server_time(self._hasty)
            data: View = await getattr(Views(self._hasty, self._recent, query, now), view)()
        return data | {"now": now, "server": self._connection.url}

    async def _reading(self, key: Hashable) -> AbstractContextManager[None]:
        """In its block, the queries that were made for this key last time take one request."""
        last = self._readings.pop(key, None)
        reading = await arun(calls.begin_reading(self._hasty.session, last))
        self._readings[key] = reading
        if len(self._readings) > MOST_READINGS:
            del self._readings[next(iter(self._readings))]
        return read_ahead.using(reading)

    async def _act(self, request: Request) -> Response:
        await self._require_login(request)
        if (kind := ACTIONS.get(request.path_params["action"])) is None:
            raise HTTPException(404, "There is no such action.")
        action = await body(request, kind)
        # In an outage a click fails now, and does not take effect when nobody expects it.
        await server_time(self._connection)
        try:
            return answer(await action.do(self._connection))
        finally:
            self._recent.forget()

    async def _metrics(self, request: Request) -> Response:
        try:
            if authorization := request.headers.get("authorization"):
                await self._logins.admit_scraper(authorization, _address(request))
            else:
                await self._require_login(request)
        except HTTPException as refusal:
            refusal.headers = {**(refusal.headers or {}), **CHALLENGE}
            raise
        text = await self._recent.get("metrics", SHARED_FOR, self._read_metrics)
        return Response(text, media_type=admin.PROMETHEUS_TYPE)

    async def _read_metrics(self) -> str:
        with await self._reading("metrics"):
            return await admin.aprometheus(self._hasty)


class _Static(StaticFiles):
    """On Windows `mimetypes` reads the registry, where scripts are often plain text."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        if kind := MEDIA_TYPES.get(Path(path).suffix):
            response.headers["content-type"] = f"{kind}; charset=utf-8"
        return response


async def _page(request: Request) -> Response:
    return FileResponse(STATIC / "index.html", media_type="text/html")


def _zone(name: str) -> ZoneInfo | None:
    with contextlib.suppress(LookupError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _cookie_name(request: Request) -> str:
    """Browsers share cookies among a host's ports, where two dashboards would clash."""
    return f"pbqueue_session_{request.url.port or 'web'}"


def _session_secret(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def _with_cookie(request: Request, secret: str, seconds: int) -> Response:
    response = answer({})
    response.set_cookie(
        _cookie_name(request),
        secret,
        max_age=seconds,
        path=quote(request.scope.get("root_path") or "/"),
        secure=request.url.scheme == "https"
        or request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return response
