"""When to claim, renew and give back. The rules take the time, so nothing here waits."""

import logging
import math
import time
from types import SimpleNamespace

import pytest

from pbqueue.engine.claim import ClaimReply, Details
from pbqueue.worker.buffer import Buffer, Capacity
from pbqueue.worker.claims import Claim
from pbqueue.worker.completer import ACK_DELAY, Completer
from pbqueue.worker.config import ClaimOptions, QueueConfig
from pbqueue.worker.events import Listeners
from pbqueue.worker.flusher import Flusher
from pbqueue.worker.heartbeat import Heartbeat
from pbqueue.worker.isolation import MOMENT, MORE_CHANCES, OWN_QUEUE_WAITS, Isolation
from pbqueue.worker.mailbox import Mailbox
from pbqueue.worker.poller import Poller
from pbqueue.worker.prefetch import MOST, Prefetch
from pbqueue.worker.slots import Slots


def reply(tasks=(), exhausted=True, throttled_for=None):
    return ClaimReply(
        "c", 1, list(tasks), 0, False, False, exhausted, throttled_for, math.inf, None
    )


class Outbox:
    """Takes the completer's place. `store` is the server's answer."""

    def __init__(self):
        self.outcomes, self.notes, self._waiting = {}, {}, []

    def complete(self, completion):
        task = completion.task
        if task.claim.open.pop(task.id, None):
            self.outcomes[task.id] = completion.outcome
            self._waiting.append(lambda: task.claim.unlock(1))

    def note(self, task, note, then=None):
        self.notes[task.id] = self.notes.get(task.id, {}) | note
        self._waiting += filter(None, [then])

    def store(self):
        while self._waiting:
            self._waiting.pop(0)()


@pytest.fixture
def outbox():
    return Outbox()


@pytest.fixture
def make_buffer(outbox):
    def make(concurrency=2, slots=None, prefetch=0, batch=1, **options):
        queue = QueueConfig(
            "jobs", 0, *[None] * 3, False, 60, 60, Listeners(), logging.Logger(""), {}
        )
        capacity = Capacity(
            slots or Slots(concurrency), concurrency, Prefetch(prefetch, concurrency), batch
        )
        return Buffer(queue, ClaimOptions(30, 3, **options), capacity, outbox, lambda _: None)

    return make


def claim(buffer, now, **tasks):
    """Each keyword is a task's id, with its details."""
    made = Claim("".join(tasks), buffer.queue, buffer.options, now, now, clock=1000 + now)
    buffer.add_claim(made)
    return made.fill(
        reply([id, "0", details and Details(**details)] for id, details in tasks.items())
    )


def test_a_queue_is_asked_until_it_is_exhausted_and_again_after_a_push():
    poller = Poller()
    for exhausted, due_at in [(False, 0), (True, math.inf)]:
        poller.on_request()
        poller.on_reply(reply(exhausted=exhausted), 1)
        assert poller.due_at(wants=True, has_plenty=False) == due_at
    poller.on_push(2)
    assert poller.due_at(wants=True, has_plenty=False) == 0
    assert poller.due_at(wants=True, has_plenty=True) == math.inf
    assert poller.due_at(wants=False, has_plenty=False) == math.inf


def test_a_push_during_a_request_outlives_its_empty_reply():
    poller = Poller()
    poller.on_request()
    poller.on_push(1)
    poller.on_reply(reply(), 1)
    assert poller.due_at(wants=True, has_plenty=False) == 0


def test_a_throttled_queue_is_asked_at_its_next_token_and_not_at_a_push():
    poller = Poller()
    poller.on_request()
    poller.on_reply(reply(throttled_for=5), 1)
    poller.on_push(2)
    assert poller.due_at(wants=True, has_plenty=False) == 6


def test_a_loser_in_a_large_fleet_is_not_due_at_once():
    poller = Poller()
    poller.backoff.set_rivals(100)
    poller.on_push(1)
    poller.on_request()
    poller.on_reply(reply(), 1)
    poller.backoff.on_claim(won=False)
    poller.on_push(2)
    assert 2 < poller.due_at(wants=True, has_plenty=False) <= 3


@pytest.mark.parametrize(
    ("seconds", "ends", "extra"),
    [(0, 0, 0), (1, 100, 0), (0.2, 100, 0), (0.01, 100, 20), (0.1, 100, 2), (1e-6, 1000, MOST)],
)
def test_auto_prefetch_is_what_would_start_within_the_horizon(seconds, ends, extra):
    prefetch = Prefetch("auto", concurrency=2)
    for _ in range(ends):
        prefetch.record(seconds, now=100)
    assert (prefetch.extra(now=100), prefetch.extra(now=101)) == (extra, 0)


@pytest.mark.parametrize(
    ("setting", "seconds", "round_trips", "extra", "low_water"),
    [
        ("auto", 0.01, 0.02, 120, 35),
        ("auto", 0.01, 0.4, 500, 250),
        ("auto", 1e-6, 0.02, MOST, MOST // 2),
        (100, 0.01, 0.02, 100, 50),
    ],
)
def test_the_next_claim_comes_as_late_as_is_safe(setting, seconds, round_trips, extra, low_water):
    prefetch = Prefetch(setting, concurrency=10)
    prefetch.allow_for(round_trips)
    for _ in range(1000):
        prefetch.record(seconds, now=100)
    assert prefetch.extra(now=100) == pytest.approx(extra, abs=1)
    assert prefetch.low_water(extra) == pytest.approx(low_water, abs=1)


@pytest.mark.parametrize(
    ("prefetch", "batch", "waiting", "incoming", "has_plenty"),
    [
        (4, 1, 2, 0, False),
        (4, 1, 3, 0, True),
        (4, 1, 1, 2, False),
        (2, 5, 4, 0, False),
        (0, 1, 2, 0, False),
        ("auto", 1, 1, 0, False),
        ("auto", 1, 1, 3, True),
    ],
)
def test_no_claim_is_needed_while_plenty_waits(
    make_buffer, prefetch, batch, waiting, incoming, has_plenty
):
    buffer = make_buffer(prefetch=prefetch, batch=batch)
    for _ in range(100):
        buffer.capacity.prefetch.record(0.011, now=0)
    tasks = claim(buffer, 0, **dict.fromkeys("abcd"[: waiting + incoming]))
    buffer.waiting += tasks[:waiting]
    buffer.incoming += tasks[waiting:]
    buffer.reserve_slots(0, 0, limited=False)
    assert (buffer.has_plenty, buffer.expects_more_ends) == (has_plenty, bool(prefetch))


def test_only_the_acknowledgements_of_a_busy_queue_wait_and_not_for_long(make_buffer):
    wakes = []
    completer = Completer(SimpleNamespace(wake=lambda: wakes.append(1)), None, 1, None)
    busy, quiet = make_buffer(), make_buffer()
    assert completer.acks_due_at({busy.queue}) == math.inf
    before = time.monotonic()
    first, second, last = claim(busy, 0, a=None, b=None, c=None)
    completer.acknowledge(first)
    due_at = completer.acks_due_at({busy.queue})
    assert before <= due_at - ACK_DELAY <= time.monotonic()
    completer.acknowledge(second)
    completer.acknowledge(last)
    assert (completer.acks_due_at({busy.queue}), len(wakes)) == (due_at, 2)
    completer.acknowledge(*claim(quiet, 0, d=None))
    assert completer.acks_due_at({busy.queue}) == 0


def test_queues_that_share_slots_claim_no_more_than_those_together(make_buffer):
    slots = Slots(3, shared=True)
    busy, other = make_buffer(3, slots), make_buffer(3, slots)
    claim(busy, 0, a=None, b=None)
    busy.reserve_slots(0, 0, limited=False)
    assert (busy.demand(), other.demand()) == ((1, 1), (1, 1))


@pytest.mark.parametrize(("limited", "demand"), [(False, (7, 2)), (True, (2, 2))])
def test_nothing_is_prefetched_under_a_limit(make_buffer, limited, demand):
    buffer = make_buffer(prefetch=5)
    buffer.reserve_slots(0, 0, limited=limited)
    assert buffer.demand() == demand


def test_what_was_prefetched_goes_back_after_its_time_and_spends_nothing(make_buffer, outbox):
    buffer = make_buffer(1, prefetch="auto")
    buffer.waiting.extend(claim(buffer, 10, a=None, b=None))
    assert buffer.take(10).id == "a"
    due_at = buffer.tick(10)
    assert due_at == pytest.approx(10.3) and not outbox.outcomes
    buffer.tick(due_at)
    assert outbox.outcomes == {"b": {"state": "ready", "started": False, "unstarted": True}}


def test_a_task_does_not_start_past_its_lease_or_its_expiry(make_buffer, outbox):
    buffer = make_buffer()
    buffer.waiting.extend(claim(buffer, 0, stale=None))
    buffer.waiting.extend(claim(buffer, 20, late={"expires": 1030}, fresh={"expires": 1040}))
    assert buffer.take(31).id == "fresh"
    assert {id: one["state"] for id, one in outbox.outcomes.items()} == {
        "stale": "ready",
        "late": "expired",
    }
    assert outbox.notes == {"fresh": {"started": True}}


def test_a_stop_gives_back_what_waits_at_once_and_what_runs_at_its_deadline(make_buffer, outbox):
    buffer = make_buffer()
    buffer.waiting.extend(claim(buffer, 0, running=None, waiting=None))
    running = buffer.take(0)
    buffer.stop(30)
    assert (buffer.tick(buffer.stop_by - 1), [*outbox.outcomes]) == (buffer.stop_by, ["waiting"])
    buffer.tick(buffer.stop_by)
    assert outbox.outcomes["running"]["started"] and running.stop


def test_a_lease_is_renewed_in_good_time_until_its_outcome_is_stored(make_buffer, outbox):
    heartbeat = Heartbeat(SimpleNamespace(due_at=lambda *_: math.inf, forget=id), print)
    buffer, reserved = make_buffer(), make_buffer(renews=False)
    (task,) = claim(buffer, 100, a=None)
    heartbeat.add(claim(reserved, 90, b=None)[0].claim)
    heartbeat.add(task.claim)
    buffer.give_back(task)
    assert heartbeat.due_at(101) == 110
    outbox.store()
    assert (heartbeat.due_at(101), heartbeat.holds_locks(119), heartbeat.holds_locks(121)) == (
        math.inf,
        True,
        False,
    )
    heartbeat.stop()


@pytest.fixture
def trial(outbox, make_buffer):
    """Two queues under one isolation. `started` lists the tasks that it has let start."""
    started, own, other = [], make_buffer(), make_buffer()
    isolation = Isolation(outbox, lambda _, tasks: started.extend(task.id for task in tasks))

    def offer(buffer, now, **stalls):
        tasks = claim(buffer, now, **{id: {"stalls": count} for id, count in stalls.items()})
        isolation.admit(buffer, tasks, now)
        tick(now)
        return tasks

    def tick(now):
        outbox.store()
        isolation.tick(now, [own, other])
        outbox.store()

    return SimpleNamespace(**locals(), waits_until=isolation.claims_wait_until)


def test_a_suspect_runs_alone_and_is_blamed_only_while_it_is(trial, outbox):
    trial.offer(trial.own, 100, neighbour=1, suspect=2, second=2)
    assert (trial.started, sorted(outbox.outcomes)) == (["suspect"], ["neighbour", "second"])
    assert outbox.notes["suspect"]["fallback"]["state"] == "failed"
    assert trial.waits_until(trial.other) == 100 + 2 * MOMENT
    assert trial.waits_until(trial.own) == 100 + OWN_QUEUE_WAITS
    trial.offer(trial.other, 103, mail=0)
    assert (trial.started, outbox.notes["suspect"]["fallback"]) == (["suspect", "mail"], "")


@pytest.mark.parametrize(("stalls", "blamed"), [(2, False), (2 + MORE_CHANCES, True)])
def test_beside_a_long_job_a_suspect_starts_after_a_moment_with_more_chances(
    trial, outbox, stalls, blamed
):
    trial.offer(trial.other, 0, long=0)
    trial.offer(trial.own, 100, suspect=stalls)
    assert trial.started == ["long"]
    trial.tick(100 + MOMENT)
    assert (trial.started, "suspect" in outbox.notes) == (["long", "suspect"], blamed)


def test_one_suspect_after_another_does_not_keep_the_other_queues_waiting(trial):
    waited = 0
    for now in range(100, 200):
        (suspect,) = trial.offer(trial.own, now, **{f"suspect{now}": 2})
        waited += trial.waits_until(trial.other) > now
        trial.own.give_back(suspect)
        trial.tick(now)
    assert 0 < waited <= 20


def test_a_suspect_of_another_queue_is_put_off_and_its_queue_goes_on(trial, outbox):
    trial.offer(trial.own, 100, first=2)
    trial.offer(trial.other, 110, second=2, mail=0)
    assert trial.started == ["first", "mail"]
    assert outbox.outcomes == {"second": {"state": "scheduled", "wait": 10, "unstarted": True}}


def test_output_that_its_job_has_flushed_takes_no_turn_and_is_let_go():
    class Output:
        sent_at, has_unsent = 0, True

    flusher, output = Flusher(Mailbox(lambda: None)), Output()
    flusher.add(output)
    assert flusher.due_at(0) < math.inf
    output.has_unsent = False
    assert flusher.due_at(0) == math.inf
