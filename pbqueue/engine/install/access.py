"""Who besides superusers may use the queue. Every rule stays null until the user asks."""

from collections.abc import Collection
from typing import Any

from pbqueue.engine import calls, commands
from pbqueue.engine.calls import OUTPUT, STATUS
from pbqueue.engine.install.build import literal, script
from pbqueue.engine.install.schema import ACCOUNTS_ID
from pbqueue.engine.install.steps import Step, column, import_collections
from pbqueue.errors import InvalidOption, LoginError
from pbqueue.model import options
from pbqueue.wire.server import segment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

OWNER_RULE = '@request.auth.id != "" && owner = @request.auth.id'
# Only the engine makes this record, so a server that lacks the engine refuses users' pushes.
_IS_OPEN = (
    '@collection.queue_counts.state ?= "open" && @collection.queue_counts.queue ?= queue '
    "&& @collection.queue_counts.users ?= @request.auth.collectionId"
)
CREATE_RULE = f"{OWNER_RULE} && @request.body.id:isset = false && {_IS_OPEN}"
"""The server picks the id: a chosen one could stand in the way of another task's."""

ADMITTING_OWNERS = Step(
    "import",
    [
        "SELECT json_object('collection', json_object('id', id, "
        f"'listRule', coalesce(listRule, {literal(OWNER_RULE)}), "
        f"'viewRule', coalesce(viewRule, {literal(OWNER_RULE)}))) AS value "
        f"FROM _collections WHERE name IN ('{STATUS}', '{OUTPUT}') "
        "AND (listRule IS NULL OR viewRule IS NULL)"
    ],
)
"""As `admit_owners`, which must also work on servers that take no SQL."""

ACCOUNT_RULE = f'@request.auth.collectionId = "{ACCOUNTS_ID}"'
_SINCE_FORMAT_2 = [
    calls.VARIED_PUSHES,
    calls.ADMISSIONS,
    calls.CHECKPOINTS,
    calls.LOOKUPS,
    calls.LIMITED_EXCHANGES,
    OUTPUT,
]
INHERITING_RULES = Step(
    "import",
    [script("inherited_rules", owner=OWNER_RULE, account=ACCOUNT_RULE, added=_SINCE_FORMAT_2)],
)

SETTING_CREATE_RULE = Step(
    "import",
    [
        "SELECT json_object('collection', json_object('id', id, 'createRule', rule)) AS value "
        f"FROM _collections, (SELECT iif(max(user_cap), {literal(CREATE_RULE)}, NULL) AS rule "
        f"FROM _queue_settings) WHERE name = '{STATUS}' AND createRule IS NOT rule"
    ],
)
"""As in `allow_users`, likewise."""


def collection(session: Session, name: str) -> Steps[dict[str, Any]]:
    path = f"/api/collections/{segment(options.name('collection', name))}"
    response = yield from session.send("GET", path)
    if response.status != 200:
        raise InvalidOption(f"{session.settings.url} has no collection named {name!r}.")
    return dict(response.json())


def set_rules(session: Session, name: str, rules: dict[str, str | None]) -> Steps[None]:
    """By import: for a PATCH, automigrate writes a file that fails on a server with no queue."""
    live = yield from collection(session, name)
    yield from import_collections(session, [{"id": live["id"], **rules}])


def admit_owners(session: Session) -> Steps[None]:
    """Let owners read their status records and output, unless the user has a rule for that."""
    yield from calls.ping(session)
    if session.login.is_superuser:  # making a limited login has set the rules already
        for name in (STATUS, OUTPUT):
            live = yield from collection(session, name)
            if unset := [rule for rule in ("listRule", "viewRule") if live[rule] is None]:
                yield from set_rules(session, name, dict.fromkeys(unset, OWNER_RULE))


class Owners:
    """A process's first push of a task with an owner admits them all."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.admitted = False

    def admit(self) -> Steps[None]:
        if not self.admitted:
            yield from admit_owners(self._session)
            self.admitted = True


def allow_users(session: Session, queue: str, users: str, cap: int | None) -> Steps[None]:
    """Let the members of an auth collection push to a queue; with no `cap`, stop them."""
    yield from calls.ping(session)
    if not session.login.is_superuser:
        raise LoginError("Only a superuser may say which queues users push to.")
    params: dict[str, Any] = {"cap": cap, "collection": None}
    if cap:
        members = yield from collection(session, users)
        if members["type"] != "auth":
            raise InvalidOption(
                f"{users} is no auth collection. Name the one that users log in to."
            )
        params["collection"] = members["id"]
        yield from admit_owners(session)
    yield from commands.run(session, "allow_users", queue, params)
    # Another process may open another queue meanwhile, so look again after each change.
    while True:
        live = (yield from collection(session, STATUS))["createRule"]
        rule = create_rule((yield from calls.query(session, "open_queues")))
        if rule == live:
            return
        yield from set_rules(session, STATUS, {"createRule": rule})


def create_rule(open_queues: Collection[str]) -> str | None:
    return CREATE_RULE if open_queues else None


def marked_open(session: Session) -> Steps[list[str]]:
    """The queues that have the record which the create rule asks for."""
    return column(session, "SELECT queue FROM queue_counts WHERE state = 'open'")


def enable_batch(session: Session, *, dry_run: bool) -> Steps[list[str]]:
    batch = (yield from session.fetch("GET", "/api/settings"))["batch"]
    if batch["enabled"]:
        return []
    if not dry_run:
        yield from session.fetch("PATCH", "/api/settings", {"batch": batch | {"enabled": True}})
    return ["enable the batch API"]
