"""The engine against a simple model, while calls are lost, late and repeated."""

import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pbqueue.model.values import STATES
from pbqueue.wire.ids import run_of
from support.engine import LONG_AGO, claimed, faults
from support.model import Model
from support.network import LATE, PICK, WORKERS, UnreliableCalls, recent

QUEUES = st.sampled_from(["a", "a", "b"])
OPTIONS = st.fixed_dictionaries(
    {"keep": st.booleans()},
    optional={
        "priority": st.sampled_from([-1, 1]),
        "key": st.sampled_from(["k", "l"]),
        "group": st.sampled_from(["g", "h"]),
    },
) | st.sampled_from([{}, {"keep": True}, {"delay": 3600}, {"group": "g"}, {"expires": 3600}])
OUTCOMES = st.sampled_from(["succeeded", "succeeded", "failed", "ready", "scheduled"])


class Machine(UnreliableCalls):
    def __init__(self, engine, api, seen):
        super().__init__(engine, api, seen)
        self.model = Model()

    @initialize(drawn=st.lists(OPTIONS, min_size=1, max_size=3), most=st.sampled_from([4, None]))
    def start_with_some_work(self, drawn, most):
        for options in [{"keep": True}, {"group": "g"}, *drawn]:
            self.push("a", options, 2, False)
        self.push("b", {"delay": 3600, "expires": 3600}, 1, False)
        self.push_child("b", [0, 1], False)
        self.limit("a", most, False)
        self.exchange("w1", "a", 3, [], False)

    @rule(queue=QUEUES, options=OPTIONS, count=st.integers(1, 3), late=LATE)
    def push(self, queue, options, count, late):
        chunk = self.engine.chunk(*range(count), queue=queue, **options)
        call = chunk.call()

        def expect(reply):
            if not self.model.may_follow(options.get("after", [])):
                assert json.loads(reply)["value"]["bad_parents"]
                return
            holders = [self.model.push(task, queue, **options) for task in run_of(call.id, count)]
            assert [stored.id for stored in chunk.stored(call, reply)] == holders

        self.send(call, expect, late)

    @precondition(lambda self: any(task.keep for task in self.model.tasks.values()))
    @rule(queue=QUEUES, picks=st.lists(PICK, min_size=1, max_size=2), late=LATE)
    def push_child(self, queue, picks, late):
        kept = [name for name, task in self.model.tasks.items() if task.keep]
        parents = list(dict.fromkeys(kept[pick % len(kept)] for pick in picks))
        self.push(queue, {"after": parents, "keep": True}, 1, late)

    @rule(worker=WORKERS, queue=QUEUES, want=st.integers(0, 3), done=st.lists(PICK), late=LATE)
    def exchange(self, worker, queue, want, done, late):
        plain = [job for job in self.jobs if job.queue == queue and not any(job.details)]
        done = [recent(plain, pick) for pick in done[:2] if plain]
        request = self.engine.request(want, queue=queue)
        exchange = self.engine.prepare_exchange(request, done=done, worker=worker)
        call = exchange.call

        def expect(reply):
            if worker in self.latest and self.latest[worker].fields["seq"] > call.fields["seq"]:
                assert reply is None
                return
            self.latest[worker] = call
            for job in done:
                self.model.settle(job.id, job.claim, "succeeded")
            jobs = claimed(exchange, exchange.read(reply))
            assert self.model.claim(queue, want, worker, f"{call.id}0", [job.id for job in jobs])
            self.jobs += jobs

        self.send(call, expect, late)

    @precondition(lambda self: self.jobs)
    @rule(ends=st.lists(st.tuples(PICK, OUTCOMES), min_size=1, max_size=3), late=LATE)
    def report(self, ends, late):
        states = {
            recent(self.jobs, pick).id: (recent(self.jobs, pick), state) for pick, state in ends
        }
        outcomes = [
            (job, {"state": state, "wait": 3600 * (state != "ready"), "drop": not job.details.keep})
            for job, state in states.values()
        ]

        def expect(reply):
            accepted = [self.model.settle(job.id, job.claim, end["state"]) for job, end in outcomes]
            refused = [
                [job.id, job.claim]
                for (job, _), ok in zip(outcomes, accepted, strict=True)
                if not ok
            ]
            assert sorted(json.loads(reply)["refused"]) == sorted(refused)

        self.send(self.engine.report_call(outcomes=outcomes), expect, late)

    @precondition(lambda self: self.model.tasks)
    @rule(op=st.sampled_from(["cancel", "purge"]), pick=st.integers(0, 20), late=LATE)
    def cancel_or_purge(self, op, pick, late):
        task = recent(self.model.tasks, pick)
        state, model = self.model.state(task), self.model
        changes = {"cancel": lambda: model.cancel(task), "purge": lambda: model.purge(task, state)}
        self.command(
            op, "", {"ids": [task]} | ({"state": state} if op == "purge" else {}), changes[op], late
        )

    @precondition(lambda self: any(task.end == "failed" for task in self.model.tasks.values()))
    @rule(pick=PICK, late=LATE)
    def retry(self, pick, late):
        task = recent((name for name, one in self.model.tasks.items() if one.end == "failed"), pick)
        self.command(
            "retry",
            "",
            {"delays": {task: 0}, "states": ["failed"]},
            lambda: self.model.retry(task),
            late,
        )

    @rule(queue=QUEUES, seconds=st.sampled_from([0, 0, 3600]), late=LATE)
    def pause_or_resume(self, queue, seconds, late):
        paused = self.model.paused
        op, args = ("pause", {"seconds": seconds}) if seconds else ("resume", {})
        self.command(op, queue, args, lambda: paused.update({queue: seconds > 0}), late)

    @rule(queue=QUEUES, most=st.sampled_from([None, 2, 4]), late=LATE)
    def limit(self, queue, most, late):
        limits, args = self.model.max_running, {"max_running": most}
        self.command("configure", queue, args, lambda: limits.update({queue: most}), late)

    @precondition(lambda self: self.model.tasks)
    @rule(pick=st.integers(0, 20))
    def delete_in_the_dashboard(self, pick):
        task = recent(self.model.tasks, pick)
        self.api.ok("DELETE", f"/collections/queue_tasks/records/{task}")
        self.engine.upkeep()
        self.model.delete(task)

    @rule(worker=WORKERS)
    def leases_run_out(self, worker):
        gone = f"overdue = true, expires = '{LONG_AGO}' WHERE worker_id = '{worker}'"
        self.api.sql(f"UPDATE queue_locks SET {gone}")
        self.engine.upkeep(reap=True)
        self.model.stall(worker)

    @rule()
    def an_hour_passes(self):
        self.api.sql(
            f"UPDATE queue_tasks SET due = '{LONG_AGO}', "
            f"expires = iif(expires = '', '', '{LONG_AGO}') "
            "WHERE state IN ('ready', 'scheduled', 'waiting', 'blocked')"
        )
        self.engine.upkeep("a", "b")
        self.model.wait_an_hour()

    @invariant()
    def the_rows_are_sound_and_as_the_model_says(self):
        rows = self.api.sql("SELECT id, state, stalls FROM queue_tasks")
        self.model.line_up()
        self.seen.update(state for _, state, _ in rows)
        assert {task: (state, int(stalls)) for task, state, stalls in rows} == {
            name: (self.model.state(name), task.stalls) for name, task in self.model.tasks.items()
        }
        assert faults(self.api) == []


def test_the_engine_does_what_the_model_does(engine, api):
    seen = set()
    budget = settings(max_examples=8, stateful_step_count=45)
    run_state_machine_as_test(lambda: Machine(engine, api, seen), settings=budget)
    assert seen == set(STATES)
