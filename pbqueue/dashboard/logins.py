"""Who is logged in: browsers' sessions, scrapers' credentials and one-time links."""

import base64
import contextlib
import hashlib
import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

from starlette.exceptions import HTTPException

from pbqueue.client.connection import Connection
from pbqueue.dashboard import identity
from pbqueue.errors import ServerUnavailable
from pbqueue.wire.drivers import arun

LINK_SECONDS = 600
RECHECK_SECONDS = 60
FAILURES_PER_ADDRESS = 10
FAILURES_IN_ALL = 60
FAILURE_SECONDS = 60


@dataclass
class Login:
    token: str | None
    """PocketBase's. A login by link has none."""
    ends: float
    checked: float


class Throttle:
    """Limits the failed logins of each address, and of all together."""

    def __init__(self) -> None:
        self._failures: dict[object, tuple[float, str]] = {}

    @contextlib.contextmanager
    def attempt(self, address: str) -> Iterator[None]:
        """It counts as failed until it has succeeded, so that parallel guesses count too."""
        now = monotonic()
        self._failures = {key: one for key, one in self._failures.items() if one[0] > now}
        everyones = [ends for ends, _ in self._failures.values()]
        own = [ends for ends, source in self._failures.values() if source == address]
        for ends, most in ((own, FAILURES_PER_ADDRESS), (everyones, FAILURES_IN_ALL)):
            if len(ends) >= most:
                wait = math.ceil(ends[0] - now)
                message = f"Too many failed logins. Try again in {wait} s."
                raise HTTPException(429, message, {"Retry-After": str(wait)})
        self._failures[key := object()] = (now + FAILURE_SECONDS, address)
        try:
            yield
        except ServerUnavailable:
            self._failures.pop(key, None)
            raise
        self._failures.pop(key, None)


class Logins:
    """Secrets are looked up by their hashes, so the time that a lookup takes tells nothing."""

    def __init__(self, connection: Connection, lifetime: float) -> None:
        self.lifetime = lifetime
        self._connection = connection
        self._logins: dict[bytes, Login] = {}
        self._links: dict[bytes, float] = {}
        self._throttle = Throttle()

    def new_link(self) -> str:
        code = secrets.token_urlsafe(24)
        self._links[_hashed(code)] = monotonic() + LINK_SECONDS
        return code

    def open_by_link(self, code: str, address: str) -> str:
        """Returns the secret of a new session."""
        with self._throttle.attempt(address):
            if self._links.pop(_hashed(code), -math.inf) < monotonic():
                raise HTTPException(401, "This link has been used or has expired.")
        return self._open(None)

    async def open_by_password(self, email: str, password: str, address: str) -> str:
        """With no email, the password is a token: that is how a superuser with MFA gets in."""
        return self._open(await self._token(email, password, address))

    def close(self, secret: str) -> None:
        self._logins.pop(_hashed(secret), None)

    async def is_open(self, secret: str) -> bool:
        """A login that PocketBase has revoked ends here within a minute."""
        login = self._logins.get(_hashed(secret))
        if login is None or login.ends < monotonic():
            return False
        if login.token and login.checked + RECHECK_SECONDS < monotonic():
            if not await arun(identity.is_valid(self._connection.session, login.token)):
                self.close(secret)
                return False
            login.checked = monotonic()
        return True

    async def admit_scraper(self, authorization: str, address: str) -> None:
        """The header then serves as a session's secret, which spares each scrape a bcrypt."""
        if not await self.is_open(authorization):
            self._open(await self._token(*_credentials(authorization), address), authorization)

    async def _token(self, email: str, password: str, address: str) -> str:
        session = self._connection.session
        with self._throttle.attempt(address):
            if email:
                token = await arun(identity.token_for(session, email, password))
            else:
                token = password if await arun(identity.is_valid(session, password)) else None
            if not token:
                raise HTTPException(
                    401, "That is not the login of a superuser, nor one made by `pbqueue account`."
                )
        return token

    def _open(self, token: str | None, secret: str = "") -> str:
        secret, now = secret or secrets.token_urlsafe(32), monotonic()
        self._logins = {key: login for key, login in self._logins.items() if login.ends > now}
        self._logins[_hashed(secret)] = Login(token, now + self.lifetime, now)
        return secret


def _hashed(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _credentials(authorization: str) -> tuple[str, str]:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return "", value
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            email, _, password = base64.b64decode(value).decode().partition(":")
            return email, password
    raise HTTPException(401, "Send an email and a password as Basic, or a token as Bearer.")
