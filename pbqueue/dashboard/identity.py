"""Asking PocketBase whether a login is one that may run the queue."""

from pbqueue.engine.install.schema import ACCOUNTS_ID
from pbqueue.errors import ServerUnavailable
from pbqueue.wire.login import SUPERUSERS_ID
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Request, Response, Steps

# By id: a collection of the application's that happens to be named queue_accounts is not one.
COLLECTIONS = (SUPERUSERS_ID, ACCOUNTS_ID)
TIMEOUT = 30


def token_for(session: Session, email: str, password: str) -> Steps[str | None]:
    """None unless this is the password of a superuser or of a limited login."""
    body = dump({"identity": email, "password": password}).encode()
    for collection in COLLECTIONS:
        path = f"/api/collections/{collection}/auth-with-password"
        response = yield from _ask(session.server.request("POST", path, TIMEOUT, body))
        if response.status == 200:
            return str(response.json()["token"])
    return None


def is_valid(session: Session, token: str) -> Steps[bool]:
    """PocketBase refreshes a token only in the collection that it belongs to."""
    if not (token.isascii() and token.isprintable() and token == token.strip()):
        return False
    for collection in COLLECTIONS:
        request = session.server.request(
            "POST", f"/api/collections/{collection}/auth-refresh", TIMEOUT
        )
        signed = request._replace(headers={**request.headers, "Authorization": token})
        if (yield from _ask(signed)).status == 200:
            return True
    return False


def _ask(request: Request) -> Steps[Response]:
    """An outage must not read as a wrong password, nor log anybody out."""
    response: Response = yield request
    if response.status >= 500 or response.status in (408, 429):
        raise ServerUnavailable(f"PocketBase cannot check the login now: {response.explain()}")
    return response
