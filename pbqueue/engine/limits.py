"""Storing limits: a queue's own, and those that several share."""

from typing import Any

from pbqueue.engine import calls, commands
from pbqueue.engine.calls import FOR_EVER
from pbqueue.errors import InvalidOption
from pbqueue.model import options
from pbqueue.model.values import LimitInfo, TenantInfo, moment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps


def _checked(given: dict[str, Any], *known: str) -> dict[str, Any]:
    if not given or given.keys() - known:
        raise InvalidOption(f"configure takes any of {', '.join(known)}. None lifts a limit.")
    for name, value in given.items():
        if value is not None and name.endswith("max_running"):
            options.whole(name, value, 1, 1_000_000)
    if given.get("limit") is not None:
        options.name("limit", given["limit"])
    if given.get("rate") is not None:
        return given | options.Rate.parse(given["rate"])._asdict()
    return given


def configure(session: Session, queue: str, given: dict[str, Any]) -> Steps[None]:
    """A new cap on tenants holds once this returns."""
    checked = _checked(given, "max_running", "rate", "tenant_max_running", "limit")
    params = {name: value for name, value in checked.items() if name not in ("amount", "period")}
    return commands.run(session, "configure", queue, params)


def configure_shared(session: Session, name: str, given: dict[str, Any]) -> Steps[None]:
    params = {"name": name, **_checked(given, "max_running", "rate")}
    return commands.run(session, "configure_limit", params=params)


def pause_seconds(for_: object) -> float:
    return options.seconds_or_none("for_", for_, least=0.001) or FOR_EVER


def pause_shared(session: Session, name: str, seconds: float | None) -> Steps[None]:
    """None ends the pause."""
    return commands.run(session, "pause_limit", params={"name": name, "seconds": seconds})


def shared(session: Session) -> Steps[list[LimitInfo]]:
    clock, rows = yield from calls.query(session, "limits")
    return [
        LimitInfo(
            name=row["name"],
            queues=tuple(sorted(row["queues"])),
            max_running=row["max_running"],
            rate=row["rate"],
            running=row["running"],
            spent=row["spent"],
            paused=(until := row["paused_until"]) > clock,
            paused_until=moment(until) if clock < until < FOR_EVER else None,
        )
        for row in rows
    ]


def tenants(session: Session, queue: str, most: object) -> Steps[list[TenantInfo]]:
    params = {"most": options.whole("limit", most, 1, 1000)}
    return [TenantInfo(*row) for row in (yield from calls.query(session, "tenants", queue, params))]
