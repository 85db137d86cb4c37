"""Changes to a server's set-up as a list of steps, and carrying those out over HTTP.

Every decision is a SQL query, so that steps.js can carry out the same list inside a migration.
Each query has the one column `value`, and one that names a missing table has no rows.
"""

import json
from typing import Any, Literal, NamedTuple

from pbqueue.engine.install.build import REQUEST_BYTES
from pbqueue.errors import (
    PBQueueError,
    SchemaError,
    ServerError,
    ServerUnavailable,
    UnsupportedServer,
)
from pbqueue.wire.server import ProxyAnswered
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Response, Steps

SLOW = 600  # seconds for a request that may index millions of rows
MOST_ROWS = 1000  # that /api/sql returns


class Step(NamedTuple):
    """What a step does with the rows of its queries depends on its kind.

    stop:   with any row, the list ends here, and nothing is wrong
    refuse: each is a message that says why the list cannot go on
    import: each is JSON with a `label` and a `collection` to import
    sql:    each is JSON with a `label` and some `sql` to run
    unless: with no row, run `statements`
    """

    kind: Literal["stop", "refuse", "import", "sql", "unless"]
    queries: list[str]
    statements: tuple[str, ...] = ()
    """Each is one transaction."""
    label: str | None = None
    reloads: bool = False
    """Whether its SQL changes collections, which the server must then read again."""
    repeats: bool = False
    """Whether to go on until its queries have no rows."""


class _Work(NamedTuple):
    labels: list[str]
    collections: list[dict[str, Any]]
    statements: list[str]


def carry_out(
    session: Session,
    steps: list[Step],
    *,
    dry_run: bool = False,
    refusal: type[PBQueueError] = SchemaError,
) -> Steps[list[str]]:
    """Returns the label of each change."""
    labels: list[str] = []
    for step in steps:
        rows = yield from _rows(session, step)
        if step.kind == "refuse" and rows:
            raise refusal(f"{rows[0]} Nothing was changed.")
        if step.kind == "stop" and rows:
            break
        work = _work(step, rows)
        labels += work.labels
        while not dry_run and (work.collections or work.statements):
            work = yield from _do(session, step, work)
    return labels


def _rows(session: Session, step: Step) -> Steps[list[str]]:
    values = []
    for query in step.queries:
        try:
            values += [value for (value,) in (yield from sql(session, query))]
        except ServerError as error:
            if "no such table" not in str(error) and "no such column" not in str(error):
                raise
    return values


def _work(step: Step, rows: list[str]) -> _Work:
    if step.kind == "unless":
        needed = not rows
        return _Work([step.label] * needed if step.label else [], [], [*step.statements] * needed)
    changes = list(map(json.loads, rows))
    return _Work(
        [change["label"] for change in changes if change.get("label")],
        [change["collection"] for change in changes if "collection" in change],
        [change["sql"] for change in changes if "sql" in change],
    )


def _do(session: Session, step: Step, work: _Work) -> Steps[_Work]:
    """Returns what is left. Processes that start together install together, and may clash."""
    try:
        if work.collections:
            yield from import_collections(session, work.collections)
        for request in packed(work.statements):
            yield from sql(session, request)
    except (SchemaError, ServerError):
        if (left := _work(step, (yield from _rows(session, step)))) == work:
            raise
        return left
    if step.reloads:
        yield from reload(session)
    more = step.repeats or (step.kind == "sql" and len(work.statements) >= MOST_ROWS)
    return _work(step, (yield from _rows(session, step))) if more else _Work([], [], [])


def packed(statements: list[str]) -> list[str]:
    """As few requests as will hold them. No item is split, so each is atomic."""
    requests = [""]
    for statement in statements:
        if len(requests[-1]) + len(statement) > REQUEST_BYTES:
            requests.append("")
        requests[-1] += statement
    return list(filter(None, requests))


def sql(session: Session, statements: str) -> Steps[list[list[Any]]]:
    """Rows come back as text. Statements that start with a write are one transaction."""
    response = yield from _post_sql(session, statements)
    if not response or response.status == 404:
        raise UnsupportedServer(
            f"{session.settings.url} cannot change triggers over HTTP, which takes PocketBase "
            "0.39 or later and a host that passes /api/sql. Use a migration: pass "
            "`--migration pb_migrations` and restart it. `pocketbase migrate down` undoes one."
        )
    if response.status != 200:
        raise ServerError(f"PocketBase refused the queue's SQL: {response.explain()}")
    rows: list[list[Any]] = response.json()["rows"]
    return rows


def _post_sql(session: Session, statements: str) -> Steps[Response | None]:
    """None if a proxy keeps refusing this path while it passes others."""
    body = {"query": statements}
    for _ in range(3):
        try:
            return (yield from session.impatient().send("POST", "/api/sql", body, timeout=SLOW))
        except ProxyAnswered:
            yield from session.send("GET", "/api/health")
        except ServerUnavailable:
            if not session.retry_for:
                raise
            return (yield from session.send("POST", "/api/sql", body, timeout=SLOW))
    return None


def column(session: Session, query: str) -> Steps[list[Any]]:
    """The values of a query with one column, however many."""
    gathering = f"WITH found (value) AS ({query}) SELECT json_group_array(value) FROM found"
    ((listed,),) = yield from sql(session, gathering)
    return list(json.loads(listed))


def import_collections(session: Session, collections: list[dict[str, Any]]) -> Steps[None]:
    body = {"collections": collections, "deleteMissing": False}
    try:
        yield from session.fetch("PUT", "/api/collections/import", body, timeout=SLOW)
    except ServerError as error:
        yield from reload(session)  # a failed import rolls back the database, but not the cache
        raise SchemaError(f"Nothing was changed. {error}") from None


def reload(session: Session) -> Steps[None]:
    """Any save makes the server read its collections again."""
    yield from session.send("PATCH", "/api/collections/_superusers", {})
