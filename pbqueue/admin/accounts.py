"""Limited logins, which can do all queue work and nothing to the schema. These need a superuser.

A limited login is used with `POCKETBASE_AUTH_COLLECTION=queue_accounts`.
"""

import re
import secrets
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pbqueue.admin.rules import opens_to_accounts
from pbqueue.client.connection import Connection
from pbqueue.engine import calls
from pbqueue.engine.install import access, live, schema
from pbqueue.engine.install.access import ACCOUNT_RULE
from pbqueue.engine.install.schema import ACCOUNTS, ACCOUNTS_ID
from pbqueue.engine.install.steps import import_collections
from pbqueue.errors import InvalidOption, SchemaError
from pbqueue.model import options
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.server import segment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

_RECORDS = f"/api/collections/{ACCOUNTS}/records"
_ACTIONS = ("list", "view", "create", "update", "delete", "manage")
# Realtime events follow the list rule.
_GRANTS = {
    **dict.fromkeys(
        (calls.PUSHES, calls.VARIED_PUSHES, calls.ADMISSIONS, calls.COMMANDS, calls.REPORTS),
        ("list", "view", "create"),
    ),
    **dict.fromkeys((calls.EXCHANGES, calls.QUERIES, calls.LOOKUPS), ("view", "create")),
    calls.LIMITED_EXCHANGES: ("view", "create"),
    calls.CHECKPOINTS: ("create",),
    calls.OUTPUT: ("list", "view", "create"),
    calls.TASKS: ("list", "view", "create"),
    calls.STATUS: ("list", "view", "update"),
    calls.STATS: ("list", "view"),
}


@dataclass(frozen=True)
class Account:
    email: str
    created: datetime


@dataclass(frozen=True)
class Login:
    """The password is told once: PocketBase keeps only its hash."""

    email: str
    password: str = field(repr=False)
    auth_collection: str = ACCOUNTS


@blocking
def exposed(connection: Connection) -> Steps[dict[str, list[str]]]:
    """The application's collections whose rules a limited login would pass, with the actions."""
    found = {
        collection["name"]: [a for a in _ACTIONS if opens_to_accounts(collection.get(f"{a}Rule"))]
        for collection in (yield from live.collections(connection.session))
        if collection["name"] not in schema.IDS and not collection["system"]
    }
    return {name: actions for name, actions in found.items() if actions}


@blocking
def create(connection: Connection, name: str) -> Steps[Login]:
    """Make a login with a generated password. `name` is a word or an email address."""
    session, login = connection.session, Login(_email(name), secrets.token_hex(20))
    yield from access.admit_owners(session)  # a limited login could not set that rule later
    if not (yield from _has_collection(session)):
        yield from import_collections(session, [schema.ACCOUNTS_COLLECTION])
    if login.email in (yield from _members(session)):
        raise InvalidOption(f"{login.email} exists. Revoke it first, or choose another name.")
    yield from _grant(session)
    record = {"email": login.email, "password": login.password, "passwordConfirm": login.password}
    yield from session.fetch("POST", _RECORDS, record)
    return login


@blocking
def existing(connection: Connection) -> Steps[list[Account]]:
    members = yield from _members(connection.session)
    return [Account(email, datetime.fromisoformat(m["created"])) for email, m in members.items()]


@blocking
def revoke(connection: Connection, name: str) -> Steps[bool]:
    """Delete a login, which ends its tokens at once. False if there was none."""
    if member := (yield from _members(connection.session)).get(_email(name)):
        yield from connection.session.fetch("DELETE", f"{_RECORDS}/{segment(member['id'])}")
    return bool(member)


def _email(name: str) -> str:
    """PocketBase logs in by email. The domain of a bare name can receive no mail."""
    if not re.fullmatch(r"[\w+-]+(\.[\w+-]+)*(@[\w-]+(\.[\w-]+)+)?", options.name("name", name)):
        raise options.invalid("A login's name", name, "like worker-1, or an email address")
    return (name if "@" in name else f"{name}@pbqueue.invalid").lower()


def _has_collection(session: Session) -> Steps[bool]:
    for collection in (yield from live.collections(session)):
        if (collection["name"] == ACCOUNTS) != (collection["id"] == ACCOUNTS_ID):
            raise SchemaError(
                f"Limited logins need the name {ACCOUNTS} for a collection of their own. "
                f"Rename {collection['name']}. Nothing was changed."
            )
        if collection["id"] == ACCOUNTS_ID:
            return True
    return False


def _members(session: Session) -> Steps[dict[str, dict[str, Any]]]:
    if not (yield from _has_collection(session)):
        return {}
    members = yield from session.fetch_all(_RECORDS, "sort=email")
    return {member["email"]: member for member in members}


def _grant(session: Session) -> Steps[None]:
    for name, actions in _GRANTS.items():
        old = yield from access.collection(session, name)
        rules = {key: _widened(old[key]) for key in (f"{action}Rule" for action in actions)}
        if any(rule != old[key] for key, rule in rules.items()):
            yield from access.set_rules(session, name, dict(rules))


def _widened(rule: str | None) -> str:
    """The user's own rule stays in force. It may end in a comment, hence the line break."""
    if rule is None:
        return ACCOUNT_RULE
    return rule if rule == "" or rule.startswith(ACCOUNT_RULE) else f"{ACCOUNT_RULE} || ({rule}\n)"


aexposed = awaitable(exposed)
acreate = awaitable(create)
aexisting = awaitable(existing)
arevoke = awaitable(revoke)
