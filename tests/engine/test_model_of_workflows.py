"""Steps, signals, children and output against a simple model, on an unreliable network."""

import itertools
import json
from collections import defaultdict
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule, run_state_machine_as_test

from pbqueue.engine import calls, output, workflows
from pbqueue.wire.calls import Refused
from pbqueue.wire.drivers import run
from pbqueue.wire.ids import run_of
from support.engine import LONG_AGO, faults
from support.network import LATE, PICK, WORKERS, UnreliableCalls, recent

NAMES = st.sampled_from(["a", "a", "b"])


@dataclass
class Run:
    claim: str | None = None
    worker: str | None = None
    steps: set = field(default_factory=set)
    mailbox: dict = field(default_factory=lambda: defaultdict(list))
    received: dict = field(default_factory=dict)
    children: list = field(default_factory=list)
    chunks: list = field(default_factory=list)
    waits_for: str | None = None
    """What its job has last looked for in vain: a signal's name, or "children"."""
    is_parked: bool = False


class Machine(UnreliableCalls):
    @initialize()
    def start(self):
        self.runs = {task: Run() for task in self.engine.push_all([1, 2], queue="runs", keep=True)}
        self.ended, self.numbers = set(), itertools.count()
        self.claim("w1")
        self.spawn(1, late=False)
        self.join(1, late=False)
        self.signal(0, "b", late=False)
        self.receive(0, "b", late=False)
        self.receive(0, "a", late=False)
        self.park(late=False)

    def job(self, pick):
        """Perhaps one that has lost its lease."""
        job = recent(self.jobs[-3:], pick)
        return job, self.runs[job.id], {"task": job.id, "claim": job.claim}

    @rule(worker=WORKERS)
    def claim(self, worker):
        for job in self.engine.claim(queue="runs", worker=worker):
            one = self.runs[job.id]
            assert not one.claim
            one.claim, one.worker, one.waits_for, one.is_parked = job.claim, worker, None, False
            self.jobs.append(job)

    @rule(worker=WORKERS)
    def leases_run_out(self, worker):
        gone = f"overdue = true, expires = '{LONG_AGO}' WHERE worker_id = '{worker}'"
        self.api.sql(f"UPDATE queue_locks SET {gone}")
        self.engine.upkeep(reap=True)
        for one in self.runs.values():
            if one.worker == worker:
                one.claim = one.worker = None

    @rule(pick=PICK, number=st.integers(0, 3), late=LATE)
    def step(self, pick, number, late):
        """It has no receipt, so each copy is judged by the fence."""
        job, one, fence = self.job(pick)
        checkpoint = workflows.Checkpoint(f"step{number}", "step", "1", 1, 2)
        (batch := workflows.Checkpoints()).add(fence, checkpoint, workflows.FEW)

        def expect(reply):
            assert (reply is not None) == (one.claim == job.claim)
            one.steps |= {checkpoint.name} if reply is not None else set()

        self.send(batch.call(), expect, late)

    def arrive(self, sent):
        super().arrive(sent)
        call, reply = self.arrived[-1]
        if reply in (None, "") or call.collection == calls.LOOKUPS:  # which keeps no receipts
            self.arrived.pop()
            self.api.sql("DELETE FROM queue_lookups")
            self.unarrived.append(sent)

    @rule(pick=PICK)
    def emit(self, pick):
        job, one, fence = self.job(pick)
        record = output.Record(len(one.chunks), [("", 1)], str(next(self.numbers)))
        try:
            for _ in range(2):
                run(output.append(self.engine.session, fence, "", record))
        except Refused:
            assert one.claim != job.claim
        else:
            assert one.claim == job.claim
            one.chunks.append(record.chunks)

    @rule(pick=PICK, name=NAMES, late=LATE)
    def signal(self, pick, name, late):
        task, value = recent(self.runs, pick), str(next(self.numbers))

        def expect(reply):
            assert reply
            self.runs[task].mailbox[name].append(value)

        call = calls.prepare("send", "runs", {"task": task, "name": name, "value": value})
        self.send(call, expect, late)

    @rule(pick=PICK, name=NAMES, late=LATE)
    def receive(self, pick, name, late):
        job, one, fence = self.job(pick)
        number = 1 + sum(step.startswith(name) for step in one.received)
        step = name if number == 1 else f"{name}\\{number}"

        def expect(reply):
            assert (reply is not None) == (one.claim == job.claim)
            if reply:
                if step not in one.received and one.mailbox[name]:
                    one.received[step] = one.mailbox[name].pop(0)
                    self.seen.add("received")
                assert json.loads(reply)[2] == one.received.get(step)
                one.waits_for = None if step in one.received else name

        params = {
            **fence,
            "step": step,
            "name": name,
            "timeout": None,
            "misfit": None,
            "misfit_at": None,
        }
        self.send(calls.prepare("receive", "", params), expect, late)

    @rule(pick=PICK, late=LATE)
    def spawn(self, pick, late):
        job, one, fence = self.job(pick)
        chunk = self.engine.chunk(1, 2, queue="parts", keep=True, spawned_by=job.id)
        chunk.spawn = {**fence, "step": "spawn", "number": 0, "started": 1, "is_last": True}
        call = chunk.call()

        def expect(reply):
            assert (reply is not None) == (one.claim == job.claim and not one.children)
            one.children += run_of(call.id, 2) if reply else []

        self.send(call, expect, late)

    @precondition(lambda self: any(one.children for one in self.runs.values()))
    @rule(pick=PICK, late=LATE)
    def join(self, pick, late):
        job, one, fence = self.job(pick)
        ids = list(one.children)

        def expect(reply):
            assert (reply is not None) == (one.claim == job.claim)
            if reply:
                must_wait = bool(set(ids) - self.ended)
                assert json.loads(reply) == must_wait
                one.waits_for = "children" if must_wait else None

        self.send(calls.prepare("join", "", {**fence, "name": "j", "ids": ids}), expect, late)

    @rule(state=st.sampled_from(["succeeded", "failed"]))
    def a_child_ends(self, state):
        for job in self.engine.claim(1, queue="parts"):
            self.engine.settle(job, state, wait=3600)
            self.engine.upkeep()
            self.ended.add(job.id)

    @precondition(lambda self: any(one.claim and one.waits_for for one in self.runs.values()))
    @rule(late=LATE)
    def park(self, late):
        task, one = next(item for item in self.runs.items() if item[1].claim and item[1].waits_for)
        (job,) = [job for job in self.jobs if (job.id, job.claim) == (task, one.claim)]
        outcome = {"state": "blocked", "parked_on": '[["receive", "a", null]]'}
        waits_for = one.waits_for

        def expect(reply):
            assert json.loads(reply)["refused"] == (
                [] if one.claim == job.claim else [[job.id, job.claim]]
            )
            if one.claim == job.claim:
                one.claim, one.worker, one.is_parked, one.waits_for = None, None, True, waits_for

        self.send(self.engine.report_call(outcomes=[(job, outcome)]), expect, late)

    def must_wait(self, one):
        if one.waits_for == "children":
            return bool(set(one.children) - self.ended)
        return not one.mailbox[one.waits_for]

    @invariant()
    def all_is_stored_once_and_no_run_is_left_parked(self):
        session = self.engine.session
        for task, one in self.runs.items():
            stored, _ = run(workflows.load(session, task))
            assert {step.name for step in stored if step.kind == "step"} == one.steps
            received = [step for step in stored if step.kind == "receive" and step.ended]
            assert {step.name: step.value for step in received} == one.received
            unreceived = [name for name in sorted(one.mailbox) for _ in one.mailbox[name]]
            assert [signal.name for signal in run(workflows.signals(session, task))] == unreceived
            assert [child.id for child in run(workflows.children(session, task))] == one.children
            page = run(output.read(session, task, 0))
            assert [record.chunks for record in page.records] == one.chunks
            if one.is_parked:
                self.seen.add(f"{page.state} after parking")
                assert page.state == "ready" or (page.state == "blocked" and self.must_wait(one))
            else:
                assert page.state == ("running" if one.claim else "ready")
        assert faults(self.api) == []


def test_workflows_do_what_the_model_does(engine, api):
    seen = set()
    budget = settings(max_examples=5, stateful_step_count=40)
    run_state_machine_as_test(lambda: Machine(engine, api, seen), settings=budget)
    assert seen == {"received", "blocked after parking", "ready after parking"}
