"""The engine's calls made by hand, with no worker in between."""

import itertools
import json
from typing import NamedTuple

from pbqueue.engine import calls, commands, report, schedules, tasks, workers
from pbqueue.engine.claim import Ack, ClaimRequest, Details, Exchange
from pbqueue.engine.push import Chunk
from pbqueue.model.values import STATES
from pbqueue.wire.drivers import run

LONG_AGO = "2001-01-01 00:00:00.000Z"
_SEQUENCE = itertools.count(1)


class Claimed(NamedTuple):
    id: str
    claim: str
    queue: str
    text: str
    details: Details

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

    def request(self, want=0, *, queue=None, slots=None, lease=600, shared=False):
        return ClaimRequest(queue or self.queue, want, slots or want, lease, shared)

    def prepare_exchange(self, *requests, done=(), worker="worker", **more):
        acks = [Ack(job.queue, job.claim, 0, 2**53, [job.id]) for job in done]
        return Exchange(worker, next(_SEQUENCE), acks, list(requests), **more)

    def exchange(self, *requests, **more):
        exchange = self.prepare_exchange(*requests, **more)
        return claimed(exchange, run(exchange.send(self.session)))

    def claim(self, want=100, *, worker="worker", **more):
        return self.exchange(self.request(want, **more), worker=worker)

    def ack(self, *jobs):
        self.exchange(done=jobs)

    def renew(self, *jobs):
        return run(report.renew(self.session, [job.claim for job in jobs]))

    def report_call(self, notes=(), outcomes=()):
        """Notes and outcomes are pairs of a job and a dict."""
        return report.prepare(
            [(job.id, job.claim, note) for job, note in notes],
            [(job.id, job.claim, outcome) for job, outcome in outcomes],
        )

    def report(self, **parts):
        return report.read(self.make(self.report_call(**parts)))

    def settle(self, job, state, **outcome):
        """Whether the outcome was accepted."""
        return not self.report(outcomes=[(job, {"state": state, **outcome})]).refused

    def make(self, call):
        return run(calls.make(self.session, call))

    def command(self, verb, queue=None, **params):
        queue = self.queue if queue is None else queue
        return run(commands.send(self.session, verb, queue, params)).value

    def query(self, verb, **params):
        return run(calls.query(self.session, verb, self.queue, params))

    def upkeep(self, *queues, reap=False):
        """Step until nothing more is due."""
        while True:
            step = run(commands.upkeep(self.session, [self.queue, *queues], reap=reap))
            if not (step.unfinished or step.cascading):
                return

    def sweep(self):
        return run(commands.sweep(self.session, ""))

    def schedule(self, name, next_at, timing, payload="1", queue=None, **options):
        row = {"name": name, "timing": timing, "next_at": next_at, "options": options}
        self.command("save_schedules", queue, schedules=[row | {"payload": payload}])

    def tick(self):
        """Make the ticks that are due, as a worker does."""
        clock, stored = run(schedules.page(self.session, None))
        own = [schedule for schedule in stored if schedule.queue == self.queue]
        rows = list(filter(None, (schedule.advance(clock) for schedule in own)))
        run(schedules.advance(self.session, self.queue, "worker", rows))

    def register(self, worker="worker", failed_ttl=3600, **info):
        return run(workers.register(self.session, worker, info, {self.queue: failed_ttl}))

    def bury(self, worker="worker"):
        """Declare a worker dead, as its supervisor does."""
        run(workers.leave(self.session, worker, dead=True))

    def status(self, task):
        shown = run(tasks.show(self.session, [task]))[0]
        return shown and shown.status

    def states(self, *ids):
        return [shown and shown.status.state for shown in run(tasks.show(self.session, [*ids]))]

    def counts(self, queue=None):
        """The states that have tasks, from the view `queue_stats`."""
        rows = run(self.session.fetch_all(f"/api/collections/{calls.STATS}/records"))
        row = next((row for row in rows if row["id"] == (queue or self.queue)), {})
        return {state: row[state] for state in STATES if row.get(state)}


def claimed(exchange, reply):
    return [
        Claimed(task, got.claim, request.queue, text, Details(*(details[0] if details else ())))
        for request, got in zip(exchange.requests, reply.claims, strict=True)
        for task, text, *details in got.tasks
    ]


_RULES = {
    "the counts differ from the rows": """
        SELECT queue FROM (
          SELECT queue, state, 1 AS tasks FROM queue_tasks WHERE state != 'running'
          UNION ALL SELECT queue, state, -tasks FROM queue_counts WHERE id = state || queue
        ) GROUP BY queue, state HAVING sum(tasks) != 0""",
    "running without a lock, or locked without running": """
        SELECT id FROM queue_tasks
        WHERE (state = 'running') != (id IN (SELECT task FROM queue_locks))
        UNION ALL SELECT task FROM queue_locks WHERE task NOT IN (SELECT id FROM queue_tasks)""",
    "a ready task has a place that the next one could get too": """
        SELECT id FROM queue_tasks task WHERE state = 'ready'
        AND line_place > (SELECT last_place FROM queue_counts WHERE id = 'ready' || task.queue)""",
    "a group has two heads": """
        SELECT group_name FROM queue_tasks
        WHERE group_name != '' AND state IN ('ready', 'scheduled', 'running')
        GROUP BY queue, group_name HAVING count(*) > 1""",
    "the count of a tenant differs from its rows": """
        SELECT tenant FROM (
          SELECT queue, tenant_name AS tenant, 1 AS tasks FROM queue_tasks
          WHERE tenant_name NOT IN ('', char(92))
            AND state NOT IN ('succeeded', 'failed', 'cancelled', 'expired')
          UNION ALL SELECT queue, tenant, -tasks FROM _queue_tenants
        ) GROUP BY queue, tenant HAVING sum(tasks) != 0""",
    "two runs of a key could overlap": """
        SELECT unique_key FROM queue_tasks WHERE unique_key != '' AND state IN ('ready', 'running')
        GROUP BY queue, ltrim(unique_key, char(92)) HAVING count(*) > 1""",
    "a call was stored without being run": " UNION ALL ".join(
        f"SELECT id FROM {name} WHERE me = ''" for name in calls.CALLS
    ),
}


def faults(api):
    """What is wrong with the stored rows. Always empty, whoever wrote them."""
    found = (f"SELECT '{fault}', * FROM ({query})" for fault, query in _RULES.items())
    return api.sql(" UNION ALL ".join(found))
