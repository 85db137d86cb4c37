"""A client of the `pocketbase` SDK that borrows a connection's login."""

import httpx
from pocketbase import PocketBase
from pocketbase.stores.base_auth_store import BaseAuthStore

from pbqueue.wire import http
from pbqueue.wire.drivers import run
from pbqueue.wire.server import HEADERS, TIMEOUT
from pbqueue.wire.session import Session


class _LiveLogin(BaseAuthStore):
    """The SDK never renews a token, so it is asked for before each request."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    @property
    def token(self) -> str:
        if self.base_token:  # the client has logged in as someone else
            return self.base_token
        if self._session.login.renews_in <= 0:
            run(self._session.fetch("GET", "/api/health"))
        return self._session.login.token


class _SharedTransport(httpx.HTTPTransport):
    def __init__(self, session: Session) -> None:
        super().__init__(**http.transport_options(httpx.URL(session.settings.url)))
        self._server = session.server

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Its requests count in the connection's budget."""
        self._server.admit(is_paced=False)
        return super().handle_request(request)

    def close(self) -> None:
        """It serves all of this process's clients."""


def client(session: Session) -> PocketBase:
    return PocketBase(
        session.settings.url,
        auth_store=_LiveLogin(session),
        transport=session.local(_SharedTransport),
        headers={"User-Agent": HEADERS["User-Agent"]},
        timeout=TIMEOUT,
    )
