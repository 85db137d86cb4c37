"""Checks of the server and the queue's installation, each with its fix."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pbqueue.admin.phrases import command, count, some
from pbqueue.connection import Connection
from pbqueue.engine import binding_sql, calls, install, reading, schema
from pbqueue.errors import LoginError, PBQueueError, SchemaError, SettingsError, UnsupportedServer
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

LOG_ENTRY_BYTES = 700
LOG_BUDGET = 10**9
IMPORT = "Run `pbqueue import-schema`."


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "skipped", "warning", "problem"]
    message: str
    fix: str = ""


@blocking
def doctor(connection: Connection) -> Steps[list[Finding]]:
    """A finding for each check. After a problem, those that depend on it are left out."""
    session = connection.session
    try:
        yield from session.fetch("GET", "/api/health")
    except PBQueueError as error:
        return [_problem("server", error)]
    login = "a superuser" if session.is_superuser else "a limited login"
    findings = [Finding("server", "ok", f"{connection.url} takes the login as {login}.")]
    findings.append((yield from _engine(session)))
    for name, check in _SUPERUSER_CHECKS.items():
        if not session.is_superuser:
            findings.append(Finding(name, "skipped", "It takes a superuser to look."))
            continue
        try:
            findings.append((yield from check(session)))
        except UnsupportedServer:
            findings.append(Finding(name, "skipped", "It takes PocketBase 0.39 to look."))
        except PBQueueError as error:
            problem = _problem(name, error)
            if all(problem.message != finding.message for finding in findings):
                findings.append(problem)
    if not any(finding.level == "problem" for finding in findings):
        findings += yield from _queues(session)
    return findings


def _problem(check: str, error: PBQueueError) -> Finding:
    """An error of pbqueue's ends with its fix."""
    message, _, fix = str(error).rpartition(". ")
    if message and isinstance(error, SchemaError | SettingsError | LoginError):
        return Finding(check, "problem", f"{message}.", fix)
    return Finding(check, "problem", str(error), "See that PocketBase runs, and read its log.")


def _engine(session: Session) -> Steps[Finding]:
    try:
        build = (yield from calls.query(session, "ping"))["build"]
    except PBQueueError as error:
        return _problem("engine", error)
    return Finding("engine", "ok", f"Version {calls.VERSION}, build {build}, answers.")


def _schema(session: Session) -> Steps[Finding]:
    if changes := (yield from install.install(session, dry_run=True)):
        message = f"It differs from this pbqueue's. An import would {some(changes)}."
        return Finding("schema", "problem", message, IMPORT)
    return Finding("schema", "ok", "The collections and the triggers are up to date.")


def _indexes(session: Session) -> Steps[Finding]:
    """SQLite is asked, since a collection may list an index that was dropped behind its back."""
    rows = yield from install.sql(session, "SELECT name FROM sqlite_schema WHERE type = 'index'")
    present = {name for (name,) in rows}
    statements = [index for wanted in schema.collections() for index in wanted.get("indexes", [])]
    by_name = {re.findall(r"INDEX (\w+)", statement)[0]: statement for statement in statements}
    if missing := [name for name in by_name if name not in present]:
        fix = f"{IMPORT} If that changes nothing, run this SQL: {by_name[missing[0]]}"
        return Finding("indexes", "problem", f"Missing: {some(missing)}.", fix)
    return Finding("indexes", "ok", f"All {len(by_name)} are there.")


def _bindings(session: Session) -> Steps[Finding]:
    present = yield from install.names_of(session, "trigger")
    bindings = (yield from calls.query(session, "catalog"))["bindings"]
    for queue, collection_id, name, spec in bindings:
        if name is None:
            message = f"{queue} is bound to {spec['collection']}, which was deleted."
            fix = f"Run {command('unbind', queue, spec['collection'])}."
            return Finding("bindings", "warning", message, fix)
        if {binding_sql.trigger_name(queue, collection_id, on) for on in spec["on"]} - present:
            message = f"Changes to {name} do not reach {queue}: the binding's triggers are gone."
            fix = f"Run {command('bind', queue, name)} again, with its options."
            return Finding("bindings", "problem", message, fix)
    return Finding("bindings", "ok", f"{count(len(bindings), 'binding')}, none broken.")


def _request_log(session: Session) -> Steps[Finding]:
    logs = (yield from session.fetch("GET", "/api/settings"))["logs"]
    if not logs["maxDays"] or logs["minLevel"] > 0:
        return Finding("request log", "ok", "PocketBase does not log successful requests.")
    hours = yield from session.fetch("GET", "/api/logs/stats", timeout=install.SLOW)
    return log_growth([hour["total"] for hour in sorted(hours, key=_date)], logs["maxDays"])


def _date(hour: dict[str, Any]) -> str:
    return str(hour["date"])


def log_growth(hourly: list[int], days: int) -> Finding:
    """Where the log ends up if requests keep coming as in its last day."""
    recent = hourly[-24:] or [0]
    size = max(sum(hourly), sum(recent) / len(recent) * 24 * days) * LOG_ENTRY_BYTES
    message = (
        f"It holds {count(sum(hourly), 'request')}, and at this pace takes about "
        f"{size / 1e6:,.0f} MB for its {count(days, 'day')}."
    )
    if size < LOG_BUDGET:
        return Finding("request log", "ok", message)
    fix = "In PocketBase's Logs settings, set the minimum level to 4, or keep fewer days."
    return Finding("request log", "warning", message, fix)


def _rate_limits(session: Session) -> Steps[Finding]:
    limits = (yield from session.fetch("GET", "/api/settings"))["rateLimits"]
    rules = [rule for rule in limits["rules"] or () if limits["enabled"] and _hits_workers(rule)]
    if not rules:
        return Finding("rate limits", "ok", "None applies to the queue's calls.")
    named = some([f"{r['label']} ({r['maxRequests']} in {r['duration']} s)" for r in rules])
    live = yield from install.live_collections(session)
    if all(collection["id"] != install.ACCOUNTS_ID for collection in live):
        return Finding("rate limits", "ok", f"Superusers are exempt from {named}.")
    excluded = f", except at {some(ips)}" if (ips := limits.get("excludedIPs")) else ""
    return Finding(
        "rate limits",
        "warning",
        f"Workers with a limited login are held to {named}{excluded}.",
        "In PocketBase's settings, exclude the workers' addresses from rate limiting.",
    )


def _hits_workers(rule: dict[str, Any]) -> bool:
    label: str = rule["label"]
    names = (calls.PUSHES, calls.EXCHANGES, calls.REPORTS, calls.COMMANDS, calls.QUERIES)
    tags = ["*:create", *(f"{name}:create" for name in names)]
    paths = [f"{verb}/api/collections/{name}/records" for name in names for verb in ("", "POST ")]
    as_prefix = label.endswith("/") and any(path.startswith(label) for path in paths)
    return rule["audience"] != "@guest" and (label in tags or label in paths or as_prefix)


def _queues(session: Session) -> Steps[list[Finding]]:
    workers = [worker for worker in (yield from reading.workers(session)) if worker.alive]
    consumed = {name for worker in workers for name in worker.queues}
    ticking = {schedule.queue for schedule in (yield from reading.schedules(session))}
    findings = []
    for info in (yield from reading.queues(session)):
        if info.paused and not info.paused_until:
            fix = f"Run {command('resume', info.queue)}."
            findings.append(Finding("queues", "warning", f"{info.queue} is paused.", fix))
        if info.queue not in consumed and (info.pending_tasks or info.queue in ticking):
            work = count(info.pending_tasks, "task") if info.pending_tasks else "a schedule"
            message = f"Nobody consumes {info.queue}, which has {work}."
            fix = "Start a worker for it with `pbqueue worker MODULE`, or correct the queue's name."
            findings.append(Finding("queues", "warning", message, fix))
    return findings or [Finding("queues", "ok", "Each that has work has a worker.")]


_SUPERUSER_CHECKS: dict[str, Callable[[Session], Steps[Finding]]] = {
    "schema": _schema,
    "indexes": _indexes,
    "bindings": _bindings,
    "request log": _request_log,
    "rate limits": _rate_limits,
}

adoctor = awaitable(doctor)
