"""Reports that a job makes from its own thread, because its caller waits for the answer."""

import contextlib
import json
import time

from pbqueue.engine import calls, working
from pbqueue.engine.working import Reported
from pbqueue.errors import LeaseLost, PBQueueError, ServerUnavailable
from pbqueue.wire import records
from pbqueue.wire.calls import Call, Refused
from pbqueue.wire.steps import Pause, Steps
from pbqueue.worker.claim import Held, Settled
from pbqueue.worker.reporter import check_renewal, lease_lost


def refuse_if_lost(held: Held) -> None:
    if isinstance(held.stop, LeaseLost):
        raise held.stop


def renew(held: Held) -> Steps[None]:
    asked_at, call = time.monotonic(), working.report_call([held.claim.id], [], [])
    reported = working.read_report((yield from calls.make(held.claim.feed.source.session, call)))
    check_renewal([held.claim], reported, asked_at)
    yield from _run_errands(held, reported)
    refuse_if_lost(held)


def settle(settled: Settled) -> Steps[None]:
    """Store an outcome, and with a success the job's record changes. Raises `LeaseLost`."""
    held, feed = settled.held, settled.held.claim.feed
    writes = held.writes if settled.outcome["state"] == "succeeded" else None
    outcome = working.fenced(held.id, held.claim.id, settled.outcome)
    call = working.report_call([], [], [outcome], strict=bool(writes))
    if writes:
        reply = yield from _commit(held, call, writes)
    else:
        reply = yield from calls.make(feed.source.session, call)
    reported = working.read_report(reply)
    if reported.refused:
        held.halt(lease_lost(held))
    else:
        settled.confirm()
        if settled.outcome["state"] in ("succeeded", "failed"):
            feed.worker.keeper.sweep_after(settled.outcome["wait"])
    # Errands come first: once the task is let go, a worker that is stopping may end the process.
    yield from _run_errands(held, reported)
    held.claim.open.pop(held.id, None)
    feed.stirred_at = time.monotonic()
    feed.worker.wake()
    if reported.refused:
        raise lease_lost(held)


def _commit(held: Held, call: Call, writes: records.Writes) -> Steps[dict[str, object]]:
    feed = held.claim.feed
    while True:
        try:
            (receipt,) = yield from records.commit(feed.source.session, [call], writes.items)
            return dict(json.loads(calls.reply_text(receipt)))
        except Refused:
            yield from renew(held)  # raises if the fence was the cause
            raise
        except ServerUnavailable:
            if not feed.isolates or feed.closed.done():
                raise
            yield Pause(1)  # a handler's work is kept for as long as the outage lasts


def _run_errands(held: Held, reported: Reported) -> Steps[None]:
    session, errands = held.claim.feed.source.session, reported.errands
    with contextlib.suppress(PBQueueError):  # the outcome is stored, and polls make up for these
        if errands.behind:
            more = (yield from working.upkeep(session, {}, patient=False)).errands
            errands = errands.along_with(more)
            held.claim.feed.worker.keeper.due |= more.behind
        yield from errands.run(session, patient=False)
