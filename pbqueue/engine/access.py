"""Who besides superusers may use the queue. Every rule stays null until the user asks."""

from typing import Any

from pbqueue.engine import acting, calls
from pbqueue.engine.calls import STATUS
from pbqueue.errors import InvalidOption
from pbqueue.wire.session import Session, segment
from pbqueue.wire.steps import Steps

OWNER_RULE = '@request.auth.id != "" && owner = @request.auth.id'


def collection(session: Session, name: str) -> Steps[dict[str, Any]]:
    response = yield from session.send("GET", f"/api/collections/{segment(name)}")
    if response.status != 200:
        raise InvalidOption(f"{session.settings.url} has no collection named {name!r}.")
    return dict(response.json())


def set_rules(session: Session, name: str, rules: dict[str, str | None]) -> Steps[None]:
    yield from session.fetch("PATCH", f"/api/collections/{segment(name)}", rules)


class Owners:
    """The first task with an owner asks that owners may read their status records."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._admitted = False

    def admit(self) -> Steps[None]:
        if self._admitted:
            return
        yield from calls.query(self._session, "ping")
        if self._session.is_superuser:  # making a limited login has set the rules already
            status = yield from collection(self._session, STATUS)
            if unset := [rule for rule in ("listRule", "viewRule") if status[rule] is None]:
                yield from set_rules(self._session, STATUS, dict.fromkeys(unset, OWNER_RULE))
        self._admitted = True


def allow_users(session: Session, queue: str, users: str, cap: int | None) -> Steps[None]:
    """Let the members of an auth collection push to a queue; with no `cap`, stop them."""
    members = (yield from collection(session, users)) if cap else {"type": "auth", "id": None}
    if members["type"] != "auth":
        raise InvalidOption(f"{users} is no auth collection. Name the one that users log in to.")
    if cap:
        yield from session.local(Owners).admit()
    settings = {"user_cap": cap, "user_collection": members["id"]}
    yield from acting.act(session, "configure", queue, settings)
    catalog = yield from calls.query(session, "catalog")
    clauses = [
        f'(queue = "{_escaped(name)}" && @request.auth.collectionId = "{_escaped(member_of)}")'
        for name, (*_, member_of, most) in catalog["settings"].items()
        if most
    ]
    rule = f"{OWNER_RULE} && ({' || '.join(clauses)})" if clauses else None
    yield from set_rules(session, STATUS, {"createRule": rule})


def _escaped(name: str) -> str:
    """Names have no backslashes, so this is all that a filter needs."""
    return name.replace('"', '\\"')


def enable_batch(session: Session, *, dry_run: bool) -> Steps[list[str]]:
    batch = (yield from session.fetch("GET", "/api/settings"))["batch"]
    if batch["enabled"]:
        return []
    if not dry_run:
        yield from session.fetch("PATCH", "/api/settings", {"batch": batch | {"enabled": True}})
    return ["enable the batch API"]
