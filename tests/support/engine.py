"""The engine's calls made by hand, with no worker in between."""

import itertools
import json
from typing import NamedTuple

from pbqueue.engine import calls, reading, working
from pbqueue.engine.pushing import Chunk
from pbqueue.wire.drivers import run

LONG_AGO = "2001-01-01 00:00:00.000Z"
_SEQUENCE = itertools.count(1)


class Claimed(NamedTuple):
    id: str
    claim: str
    queue: str
    text: str
    details: working.Details

    @property
    def payload(self):
        return json.loads(self.text)


class Engine:
    def __init__(self, connection, queue="jobs"):
        self.session = connection.session
        self.queue = queue

    def chunk(self, *payloads, queue=None, **options):
        chunk = Chunk(queue or self.queue)
        assert all(chunk.add(json.dumps(payload), options) for payload in payloads)
        return chunk

    def push_all(self, payloads, **options):
        return [stored.id for stored in run(self.chunk(*payloads, **options).store(self.session))]

    def push(self, payload=None, **options):
        return self.push_all([payload], **options)[0]

    def turn(self, want=0, *, queue=None, slots=None, lease=600, done=()):
        acks = {}
        for job in done:
            acks.setdefault(job.claim, []).append(job.id)
        return working.Turn(queue or self.queue, want, slots or want, lease, acks)

    def exchange_call(self, *turns, worker="worker", room=1000):
        return working.exchange_call(worker, next(_SEQUENCE), room, list(turns))

    def exchange(self, *turns, call=None, **how):
        call = call or self.exchange_call(*turns, **how)
        grants = run(working.exchange(self.session, call, list(turns))).grants
        return [
            Claimed(task, grant.claim, turn.queue, text, working.Details(*details))
            for turn, grant in zip(turns, grants, strict=True)
            for task, text, *details in grant.tasks
        ]

    def claim(self, want=100, *, worker="worker", **how):
        return self.exchange(self.turn(want, **how), worker=worker)

    def ack(self, *jobs):
        self.exchange(self.turn(queue=jobs[0].queue, done=jobs))

    def report_call(self, renew=(), notes=(), outcomes=()):
        """Notes and outcomes are pairs of a job and a dict."""
        return working.report_call(
            [job.claim for job in renew],
            [working.fenced(job.id, job.claim, note) for job, note in notes],
            [working.fenced(job.id, job.claim, outcome) for job, outcome in outcomes],
        )

    def report(self, **parts):
        return working.read_report(self.make(self.report_call(**parts)))

    def settle(self, job, state, **outcome):
        """Whether the outcome was accepted."""
        return not self.report(outcomes=[(job, {"state": state, **outcome})]).refused

    def make(self, call):
        return run(calls.make(self.session, call))

    def command(self, op, args=None, *, queue=None, payload=""):
        queue = self.queue if queue is None else queue
        return run(calls.command(self.session, op, queue, args, payload))[0]

    def query(self, op, args=None):
        return run(calls.query(self.session, op, self.queue, args))

    def upkeep(self, **args):
        """Step until nothing more is due."""
        while run(working.upkeep(self.session, args)).more:
            pass

    def bury(self, worker="worker"):
        """Declare a worker dead, as its supervisor does."""
        run(working.leave(self.session, worker, dead=True))

    def status(self, task):
        shown = run(reading.show(self.session, [task]))[0]
        return shown and shown.status

    def states(self, *tasks):
        return [shown and shown.status.state for shown in run(reading.show(self.session, [*tasks]))]

    def counts(self, queue=None):
        """The states that have tasks, from `queue_stats`."""
        stats = run(reading.counted(self.session, queue or self.queue))
        return {state: count for state in reading.STATES if (count := getattr(stats, state))}


_RULES = {
    "the counts differ from the rows": """
        SELECT queue FROM (
          SELECT queue, iif(state = 'running', 'ready', state) AS state, 1 AS tasks FROM queue_tasks
          UNION ALL SELECT queue, state, -tasks FROM queue_counts WHERE id = state || queue
        ) GROUP BY queue, state HAVING sum(tasks) != 0""",
    "running without a lock, or locked without running": """
        SELECT id FROM queue_tasks
        WHERE (state = 'running') != (id IN (SELECT task FROM queue_locks))
        UNION ALL SELECT task FROM queue_locks WHERE task NOT IN (SELECT id FROM queue_tasks)""",
    "a group has two heads": """
        SELECT group_name FROM queue_tasks
        WHERE group_name != '' AND state IN ('ready', 'scheduled', 'running')
        GROUP BY queue, group_name HAVING count(*) > 1""",
    "a call was stored without being run": " UNION ALL ".join(
        f"SELECT id FROM queue_{kind} WHERE me = ''"
        for kind in ("pushes", "exchanges", "reports", "commands", "queries")
    ),
}


def faults(api):
    """What is wrong with the stored rows. Always empty, whoever wrote them."""
    found = (f"SELECT '{fault}', * FROM ({query})" for fault, query in _RULES.items())
    return api.sql(" UNION ALL ".join(found))
