"""The ground of the model tests: calls that are lost, late and repeated."""

import json

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from pbqueue.engine import calls
from pbqueue.engine.install import live
from pbqueue.wire.drivers import run

WORKERS = st.sampled_from(["w1", "w2"])
LATE = st.sampled_from([False, False, False, True])
PICK = st.integers(0, 7)


def recent(things, pick):
    things = list(things)
    return things[-1 - pick % len(things)]


class UnreliableCalls(RuleBasedStateMachine):
    """A call is made, and arrives now, later, several times or never.

    The model changes when the first copy arrives, and says what its reply must be.
    """

    def __init__(self, engine, api, seen):
        super().__init__()
        run(live.empty(engine.session))
        self.engine, self.api, self.seen = engine, api, seen
        self.unarrived, self.arrived, self.jobs = [], [], []
        self.latest = {}

    def send(self, call, expect, late):
        (self.unarrived.append if late else self.arrive)((call, expect))

    def post(self, call):
        """The reply, or None if the server has none for this copy."""
        response = self.api.post(call.path.removeprefix("/api"), json=call.body)
        receipt = response.is_success and call.receipt_in(response.json())
        receipt = receipt or run(call.stored_receipt(self.engine.session))
        return receipt and receipt.reply

    def arrive(self, sent):
        call, expect = sent
        reply = self.post(call)
        expect(reply)
        self.arrived.append((call, reply))
        if reply and '"upkeep_due":1' in reply:
            self.engine.upkeep()

    def command(self, op, queue, args, change, late):
        def expect(reply):
            assert json.loads(reply)["value"] == change()

        self.send(calls.prepare(op, queue, args), expect, late)

    @precondition(lambda self: self.unarrived)
    @rule(pick=PICK)
    def a_late_call_arrives(self, pick):
        self.arrive(self.unarrived.pop(pick % len(self.unarrived)))

    @precondition(lambda self: self.arrived)
    @rule(pick=PICK)
    def a_call_arrives_again(self, pick):
        call, first_reply = recent(self.arrived, pick)
        outdated = "seq" in call.fields and self.latest[call.fields["worker"]] is not call
        assert self.post(call) == (None if outdated else first_reply)
