"""Where the server is and how to log in: from arguments, the environment or `pbqueue serve`."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import httpx

from pbqueue.errors import SettingsError
from pbqueue.wire import budget

SUPERUSERS = "_superusers"
UNDER_TEST = "PBQUEUE_UNDER_TEST"
"""Set while the environment names a throwaway server of `pbqueue.testing`."""
SERVED = Path(".pbqueue", "server.json")
"""Where `pbqueue serve` leaves its URL and login, under the folder in which it runs."""


@dataclass(frozen=True)
class Settings:
    url: str = field(default="", repr=False)
    email: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    auth_collection: str = ""
    budget: str = ""
    borrow_token: Callable[[], str] | None = field(default=None, repr=False)
    """Asks the owner of the login, such as an SDK client, for its current token."""

    @classmethod
    def from_environment(cls) -> "Settings":
        names = ("URL", "EMAIL", "PASSWORD", "TOKEN", "AUTH_COLLECTION", "BUDGET")
        url, email, password, token, auth, budget = (
            os.getenv(f"POCKETBASE_{n}", "") for n in names
        )
        return cls(
            url.strip(), email.strip(), password, token.strip(), auth.strip(), budget.strip()
        )

    @property
    def has_login(self) -> bool:
        return bool(self.email or self.password or self.token or self.borrow_token)

    def over(self, other: "Settings") -> "Settings":
        """Fill the gaps from `other`. A login is taken whole, never mixed."""
        login = self if self.has_login else other
        auth = self.auth_collection or login.auth_collection
        return replace(
            login,
            url=self.url or other.url,
            auth_collection=auth,
            budget=self.budget or other.budget,
        )

    def complete(self) -> "Settings":
        settings = self.over(Settings.from_environment())
        served = _served()
        if served and (not settings.url or settings.url.rstrip("/") == served.url):
            settings = settings.over(served)
        settings._check()
        url = settings.url.rstrip("/").removesuffix("/_").removesuffix("/api")
        return replace(settings, url=url, auth_collection=settings.auth_collection or SUPERUSERS)

    def _check(self) -> None:
        if not self.url:
            raise SettingsError(
                "No PocketBase to connect to. Set POCKETBASE_URL, with POCKETBASE_EMAIL and "
                "POCKETBASE_PASSWORD or POCKETBASE_TOKEN; or run `pbqueue serve` in this folder."
            )
        try:
            url = httpx.URL(self.url)
        except (httpx.InvalidURL, TypeError):
            url = httpx.URL()
        if (
            url.scheme not in ("http", "https")
            or not url.host
            or "%" in url.host
            or (url.port or 0) > 65535
            or any((url.userinfo, url.query, url.fragment))
        ):
            raise SettingsError(
                "The PocketBase URL must look like http://127.0.0.1:8090, with no login in it. "
                "Check POCKETBASE_URL or the url argument."
            )
        if not (self.email and self.password) and not (self.token or self.borrow_token):
            raise SettingsError(
                f"No login for {self.url}. Set POCKETBASE_EMAIL and POCKETBASE_PASSWORD, "
                "or POCKETBASE_TOKEN, or pass email= and password=, or token=."
            )
        if self.budget:
            budget.parse(self.budget)
        if not (self.token.isascii() and self.token.isprintable()):
            raise SettingsError("The token has characters that no token has. Copy it again.")


def _served() -> Settings | None:
    try:
        saved = json.loads(SERVED.read_bytes())
        return Settings(saved["url"], saved["email"], saved["password"])
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError):
        raise SettingsError(f"Cannot read {SERVED}. Delete it, or run `pbqueue serve`.") from None
