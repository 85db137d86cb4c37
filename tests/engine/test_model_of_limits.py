"""Tenants, shared limits and debounce against their rules, on an unreliable network."""

import itertools
import json
from collections import Counter, defaultdict

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule, run_state_machine_as_test

from pbqueue.engine import calls, limits
from pbqueue.wire.drivers import run
from support.engine import LONG_AGO, claimed, faults
from support.network import LATE, PICK, WORKERS, UnreliableCalls, recent

QUEUES = st.sampled_from(["a", "a", "b"])
TENANTS = st.sampled_from([None, "s", "t", "u"])
SLOTS, AMOUNT = 5, 4000  # a burst of the rate is 100
ROWS = "SELECT id, queue, state, ltrim(tenant_name, char(92)), unique_key, task FROM queue_tasks"


class Machine(UnreliableCalls):
    @initialize(cap=st.sampled_from([1, 2, None]))
    def start(self, cap):
        self.numbers, self.spent, self.last_payload, self.ran = itertools.count(), 0, {}, set()
        self.cap, session = None, self.engine.session
        run(limits.configure_shared(session, "x", {"max_running": SLOTS, "rate": f"{AMOUNT}/d"}))
        for queue in "ab":
            self.engine.command("configure", queue, limit="x")
        self.set_cap(cap, late=False)
        for tenant in ("s", None, "t"):
            self.push("a", tenant, 3, 1, late=False)
        self.debounce("k", "s", late=False)
        self.exchange("w1", "a", 2, [], late=False)

    def arrive(self, sent):
        super().arrive(sent)
        self.engine.upkeep("a", "b")

    @rule(cap=st.sampled_from([1, 2, None]), late=LATE)
    def set_cap(self, cap, late):
        call = calls.prepare("configure", "a", {"tenant_max_running": cap})
        self.send(call, lambda reply: setattr(self, "cap", cap), late)

    @rule(
        queue=QUEUES,
        tenant=TENANTS,
        count=st.integers(1, 4),
        cost=st.sampled_from([1, 1, 9]),
        late=LATE,
    )
    def push(self, queue, tenant, count, cost, late):
        options = ({"tenant": tenant} if tenant else {}) | ({"cost": cost} if cost > 1 else {})
        self.send(self.engine.chunk(*[-1] * count, queue=queue, **options).call(), id, late)

    @rule(key=st.sampled_from("kl"), tenant=st.sampled_from("st"), late=LATE)
    def debounce(self, key, tenant, late):
        number = next(self.numbers)
        chunk = self.engine.chunk(
            number, queue="a", key=key, debounce=3600, tenant=tenant, priority=1
        )
        self.send(chunk.call(), lambda reply: self.last_payload.update({key: number}), late)

    @rule()
    def an_hour_passes(self):
        self.api.sql(
            f"UPDATE queue_tasks SET due = '{LONG_AGO}' WHERE state IN ('scheduled', 'blocked')"
        )
        self.api.sql("UPDATE _queue_members SET waits_until = 0")
        self.engine.upkeep("a", "b")

    @rule(worker=WORKERS, queue=QUEUES, want=st.integers(1, 4), done=st.lists(PICK), late=LATE)
    def exchange(self, worker, queue, want, done, late):
        done = [recent(self.jobs, pick) for pick in done[:2] if self.jobs]
        request = self.engine.request(want, queue=queue)
        exchange = self.engine.prepare_exchange(request, done=done, worker=worker, corrections=[])

        def expect(reply):
            if reply:
                self.latest[worker] = exchange.call
                jobs = claimed(exchange, exchange.read(reply))
                self.spent += sum(job.details.cost for job in jobs)
                self.ran.update(job.payload for job in jobs)
                self.jobs += jobs

        self.send(exchange.call, expect, late)

    @rule(queue=QUEUES)
    def a_plain_exchange_gets_nothing(self, queue):
        assert self.engine.claim(queue=queue, worker="plain") == []

    @precondition(lambda self: self.jobs)
    @rule(pick=PICK, state=st.sampled_from(["succeeded", "failed", "ready"]), late=LATE)
    def report(self, pick, state, late):
        outcome = {"state": state, "wait": 3600 * (state != "ready")}
        self.send(self.engine.report_call(outcomes=[(recent(self.jobs, pick), outcome)]), id, late)

    @rule(worker=WORKERS)
    def leases_run_out(self, worker):
        gone = f"overdue = true, expires = '{LONG_AGO}' WHERE worker_id = '{worker}'"
        self.api.sql(f"UPDATE queue_locks SET {gone}")
        self.engine.upkeep("a", "b", reap=True)

    @rule(pick=st.integers(0, 20), verb=st.sampled_from(["cancel", "purge"]), late=LATE)
    def cancel_or_purge(self, pick, verb, late):
        if plain := [row[0] for row in self.api.sql(ROWS) if not row[4]]:
            params = {"ids": [recent(plain, pick)]} | ({"state": None} if verb == "purge" else {})
            self.send(calls.prepare(verb, "", params), id, late)

    @invariant()
    def no_limit_is_exceeded_and_none_holds_back_more_than_it_must(self):
        rows = self.api.sql(ROWS)
        states = defaultdict(Counter)
        for _, queue, state, tenant, _, _ in rows:
            states[queue, tenant][state] += 1
            self.seen.add(state)
        assert sum(counts["running"] for counts in states.values()) <= SLOTS
        for (queue, _), counts in states.items():
            cap = (queue == "a" and self.cap) or 1000
            room = max(0, cap - counts["running"])  # a new cap stops nothing that runs
            assert counts["ready"] == min(room, counts["ready"] + counts["waiting"])
        (limit,) = run(limits.shared(self.engine.session))
        assert limit.spent == self.spent <= 101 + 9 + 60  # its burst, one task and a slow minute
        for key, number in self.last_payload.items():
            waiting = [json.loads(row[5]) for row in rows if row[4] == key and row[2] != "running"]
            assert number in self.ran or number in waiting
        assert faults(self.api) == []


def test_limits_keep_their_rules(engine, api):
    seen = set()
    budget = settings(max_examples=5, stateful_step_count=35)
    run_state_machine_as_test(lambda: Machine(engine, api, seen), settings=budget)
    assert seen >= {"ready", "running", "waiting", "scheduled"}
