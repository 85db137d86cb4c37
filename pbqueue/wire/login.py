"""A login to one server, whose token is kept fresh."""

import base64
import contextlib
import json
import math
import time
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any

from pbqueue.errors import LoginError, ServerUnavailable, SettingsError, UnsupportedServer
from pbqueue.wire.process import PerProcess
from pbqueue.wire.server import TIMEOUT, Server, dump, segment
from pbqueue.wire.settings import SUPERUSERS, Settings
from pbqueue.wire.steps import Request, Response, SingleFlight, Steps, caller

TOKENS_PER_REQUEST = 4  # a new token can die too, before its first use
_NOT_ALLOWED = "You are not allowed to perform this request."
SUPERUSERS_ID = "pbc_3142635823"

renewed_tokens: dict[tuple[str, str], str] = {}
"""By URL and given token, the latest that came of it. The given one may have expired since."""


class Login:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._logins = PerProcess(SingleFlight)
        self._renew_at = 0.0
        self.token = ""
        self.is_superuser = False

    @property
    def renews_in(self) -> float:
        """A request after this many seconds refreshes the token, which then has half its life."""
        return self._renew_at - time.time()

    def settings_for_another_process(self) -> Settings:
        settings = self._server.settings
        return replace(settings, token=self.token or settings.token, borrow_token=None)

    def ensure(self) -> Steps[None]:
        """Log in, unless that has been done."""
        if not self.token:
            yield from self._replace_token("", TIMEOUT)

    def send(self, request: Request) -> Steps[Response]:
        """Send a request as this login, with a new token if the old one has died."""
        timeout = min(request.timeout, TIMEOUT)
        if time.time() >= self._renew_at:
            yield from self._replace_token(self.token, timeout)
        for _ in range(TOKENS_PER_REQUEST):
            token = self.token
            response = yield from self._server.send(request, token)
            if not self._may_be_for_a_guest(response):
                break
            if (yield from self._refresh(token, timeout)).status == 200:
                break
            yield from self._replace_token(token, timeout, dead=True)
        else:
            raise ServerUnavailable(
                f"{self._server.settings.url} revokes each token as soon as it is made."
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

    def _refresh(self, token: str, timeout: float) -> Steps[Response]:
        collection = _claims(token).get("collectionId") or self._server.settings.auth_collection
        path = f"/api/collections/{segment(str(collection))}/auth-refresh"
        return self._server.send(
            self._server.request("POST", path, timeout)._replace(is_paced=True), token
        )

    def _replace_token(self, old: str, timeout: float, *, dead: bool = False) -> Steps[None]:
        """Of all the callers who find the token stale, one gets the next."""
        while self.token == old and (dead or time.time() >= self._renew_at):
            yield from self._logins.get().run(
                caller(), lambda: self._log_in(timeout), timeout if old else None
            )

    def _log_in(self, timeout: float) -> Steps[None]:
        settings = self._server.settings
        borrowed = settings.borrow_token() if settings.borrow_token else ""
        renewed = renewed_tokens.get((settings.url, settings.token))
        response = None
        for token in dict.fromkeys(filter(None, (self.token, borrowed, renewed, settings.token))):
            if (response := (yield from self._refresh(token, timeout))).status == 200:
                return self._accept(response)
        if settings.password:
            login = dump({"identity": settings.email, "password": settings.password}).encode()
            path = f"/api/collections/{segment(settings.auth_collection)}/auth-with-password"
            # A first login may wait for PocketBase to mail an alert, and has no lease to lose.
            request = self._server.request("POST", path, timeout if self.token else TIMEOUT, login)
            response = yield from self._server.send(request._replace(is_paced=True))
            if response.status == 200:
                return self._accept(response)
        raise (yield from self._why_not(response))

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
        if given := self._server.settings.token:
            renewed_tokens[self._server.settings.url, given] = token
        self.is_superuser = claims.get("collectionId") == SUPERUSERS_ID
        self._renew_at = time.time() + max(0.5, (claims.get("exp", math.inf) - now) / 2)
        self._server.has_answered = True

    def _why_not(self, refusal: Response | None) -> Steps[Exception]:
        settings = self._server.settings
        health = yield from self._server.send(self._server.request("GET", "/api/health", TIMEOUT))
        if health.status != 200 or not health.complaint():
            return self._not_pocketbase(health.headers.get("location"))
        path = f"/api/collections/{SUPERUSERS}/auth-methods"
        if (yield from self._server.send(self._server.request("GET", path, TIMEOUT))).status == 404:
            return UnsupportedServer(f"{settings.url} is older than PocketBase 0.23. Upgrade it.")
        if refusal and refusal.status == 403 and _NOT_ALLOWED in refusal.explain():
            return LoginError(
                f"{settings.url} admits superusers only from listed addresses, and not from this "
                "one. Add it to the superuser IPs in PocketBase's settings, or use a login made by "
                "`pbqueue account`."
            )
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
            f"{self._server.settings.url} does not answer like a PocketBase.{hint} "
            "Set POCKETBASE_URL to the server's root."
        )


def _claims(token: str) -> dict[str, Any]:
    try:
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except (ValueError, IndexError, TypeError):
        return {}
