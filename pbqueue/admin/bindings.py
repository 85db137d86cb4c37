"""What has become of the bindings since the app's schema changed."""

from typing import Literal, NamedTuple

from pbqueue.admin.phrases import command, some
from pbqueue.admin.rules import may_admit_accounts
from pbqueue.engine import calls
from pbqueue.engine.install import binding_sql
from pbqueue.engine.install.schema import ACCOUNTS
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps


class Fault(NamedTuple):
    queue: str
    level: Literal["warning", "problem"]
    message: str
    fix: str


def faults(session: Session) -> Steps[list[Fault]]:
    reply = yield from calls.query(session, "bindings")
    present, found = set(reply["triggers"]), []
    for bound in reply["bindings"]:
        queue, name, spec, fields = (bound[key] for key in ("queue", "name", "spec", "fields"))
        if name is None:
            message = f"{queue} is bound to {spec['collection']}, which was deleted."
            fix = f"Run {command('unbind', queue, spec['collection'])}."
            found.append(Fault(queue, "warning", message, fix))
            continue
        fix = f"Run {command('bind', queue, name)} again, with its options."
        if {binding_sql.trigger_name(queue, bound["id"], on) for on in spec["on"]} - present:
            message = f"Changes to {name} do not reach {queue}: the binding's triggers are gone."
            found.append(Fault(queue, "problem", message, fix))
            continue
        if gone := [field for field in spec["changed"] if field.lower() not in fields]:
            message = f"Updates of {name} are held from {queue}: it has no field {some(gone)} now."
            found.append(Fault(queue, "problem", message, fix))
        elif bound["holds_changes"]:
            message = f"Updates of {name} from while it lacked a field are held from {queue}."
            found.append(Fault(queue, "problem", message, fix))
        is_limited = bound["has_limited_worker"] or not session.login.is_superuser
        if is_limited and not all(map(may_admit_accounts, bound["rules"])):
            message = f"A limited login cannot read {name}, which is bound to {queue}."
            admit = (
                f'Have its list and view rules admit @request.auth.collectionName = "{ACCOUNTS}".'
            )
            found.append(Fault(queue, "problem", message, admit))
        if bound["is_backfilling"]:
            message = f"The backfill of {name} into {queue} has not finished."
            found.append(Fault(queue, "warning", message, fix))
        for option in ("owner", "tenant"):
            if (field := spec.get(option)) and field.lower() not in fields:
                message = f"New tasks of {queue} have no {option}: {name} has no field {field} now."
                found.append(Fault(queue, "warning", message, fix))
    return found
