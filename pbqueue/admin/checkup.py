"""Checks of the server and the queue's installation, each with its fix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pbqueue.admin import bindings, health
from pbqueue.admin.phrases import command, count, some
from pbqueue.client.connection import Connection
from pbqueue.engine import calls, limits, queues, schedules, workers
from pbqueue.engine.disk import CannotWrite
from pbqueue.engine.install import access, live, schema, steps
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
    login = "a superuser" if session.login.is_superuser else "a limited login"
    findings = [Finding("server", "ok", f"{connection.url} takes the login as {login}.")]
    findings.append((yield from _engine(session)))
    for name, check in _SUPERUSER_CHECKS.items():
        if not session.login.is_superuser:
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
    if message and isinstance(error, CannotWrite | SchemaError | SettingsError | LoginError):
        return Finding(check, "problem", f"{message}.", fix)
    return Finding(check, "problem", str(error), "See that PocketBase runs, and read its log.")


def _engine(session: Session) -> Steps[Finding]:
    try:
        build = (yield from calls.ping(session))["build"]
    except PBQueueError as error:
        return _problem("engine", error)
    return Finding("engine", "ok", f"Version {calls.VERSION}, build {build}, answers.")


def _schema(session: Session) -> Steps[Finding]:
    if changes := (yield from live.install(session, dry_run=True)):
        message = f"It differs from this pbqueue's. An import would {some(changes)}."
        return Finding("schema", "problem", message, IMPORT)
    return Finding("schema", "ok", "The collections and the triggers are up to date.")


def _indexes(session: Session) -> Steps[Finding]:
    """SQLite is asked, since a collection may list an index that was dropped behind its back."""
    if missing := (yield from live.missing_indexes(session)):
        return Finding("indexes", "problem", f"Missing: {some(list(missing))}.", IMPORT)
    return Finding("indexes", "ok", f"All {len(schema.index_names())} are there.")


def _bindings(session: Session) -> Steps[Finding]:
    if faults := (yield from bindings.faults(session)):
        worst = next((fault for fault in faults if fault.level == "problem"), faults[0])
        return Finding("bindings", worst.level, worst.message, worst.fix)
    bound = (yield from calls.query(session, "bindings"))["bindings"]
    return Finding("bindings", "ok", f"{count(len(bound), 'binding')}, none broken.")


def _user_pushes(session: Session) -> Steps[Finding]:
    """The rule travels with a copy of the collections, and the settings behind it do not."""
    open_queues = yield from calls.query(session, "open_queues")
    allowed = set(open_queues)
    rule = (yield from access.collection(session, calls.STATUS))["createRule"]
    marked = yield from access.marked_open(session)
    said = f"Users may push to {some(sorted(allowed)) or 'no queue'}"
    if rule == access.create_rule(open_queues) and allowed == set(marked):
        return Finding("user pushes", "ok", f"{said}.")
    message = f"{said}, but the create rule of {calls.STATUS} disagrees."
    fix = "Run `pbqueue allow-users` for each queue that is open, or `pbqueue forbid-users`."
    return Finding("user pushes", "warning", message, fix)


def _relations(session: Session) -> Steps[Finding]:
    """The engine deletes in SQL, so PocketBase does not clear what points at the record."""
    collections = yield from live.collections(session)
    ours = {one["id"] for one in collections if one["name"] in schema.IDS}
    fields = [
        f"{collection['name']}.{field['name']}"
        for collection in collections
        if collection["id"] not in ours and collection["type"] != "view"
        for field in collection["fields"]
        if field.get("collectionId") in ours
    ]
    if not fields:
        return Finding("relations", "ok", "None of your app's points at the queue's records.")
    message = f"Once the queue deletes what {some(fields)} points at, that record cannot be saved."
    return Finding("relations", "warning", message, "Keep the task's id in a text field instead.")


def _migrations(session: Session) -> Steps[Finding]:
    if edit := (yield from live.edit_before_the_engine(session)):
        message = f"{edit} fails on a fresh server, where nothing has made that collection yet."
        return Finding(
            "migrations", "warning", message, "Run `pbqueue export-setup pb_migrations`."
        )
    return Finding("migrations", "ok", "None edits a queue collection before the queue exists.")


def _request_log(session: Session) -> Steps[Finding]:
    logs = (yield from session.fetch("GET", "/api/settings"))["logs"]
    if not logs["maxDays"] or logs["minLevel"] > 0:
        return Finding("request log", "ok", "PocketBase does not log successful requests.")
    hours = yield from session.fetch("GET", "/api/logs/stats", timeout=steps.SLOW)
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
    collections = yield from live.collections(session)
    if all(collection["id"] != schema.ACCOUNTS_ID for collection in collections):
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
    names = (*calls.CALLS, calls.OUTPUT)
    tags = ["*:create", *(f"{name}:create" for name in names)]
    paths = [f"{verb}/api/collections/{name}/records" for name in names for verb in ("", "POST ")]
    as_prefix = label.endswith("/") and any(path.startswith(label) for path in paths)
    return rule["audience"] != "@guest" and (label in tags or label in paths or as_prefix)


def _queues(session: Session) -> Steps[list[Finding]]:
    alive = [worker for worker in (yield from workers.listed(session)) if worker.alive]
    consumed = {name for worker in alive for name in worker.queues}
    ticking = {schedule.queue for schedule in (yield from schedules.listed(session))}
    infos = yield from queues.all_infos(session)
    checkup = yield from health.check(session, infos)
    findings = [Finding("queues", "problem", one.message, one.fix) for one in checkup.problems]
    if checkup.all_paused_note:
        fix = "Run `pbqueue resume --all`."
        findings.append(Finding("queues", "warning", checkup.all_paused_note, fix))
    for shared in (yield from limits.shared(session)):
        if shared.paused and not shared.paused_until:
            fix = f"Run {command('resume', '--limit', shared.name)}."
            findings.append(
                Finding("queues", "warning", f"The limit {shared.name} is paused.", fix)
            )
        elif shared.queues and not (shared.rate or shared.max_running):
            message = f"The limit {shared.name} of {shared.queues[0]} limits nothing."
            fix = f"Set it with {command('limit', shared.name)}, or correct its name."
            findings.append(Finding("queues", "warning", message, fix))
    for info in infos:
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
    "user pushes": _user_pushes,
    "relations": _relations,
    "migrations": _migrations,
    "request log": _request_log,
    "rate limits": _rate_limits,
}

adoctor = awaitable(doctor)
