"""Setting the stage, running the faults, and waiting for the queues to empty."""

import contextlib
import json
import threading
import time
from dataclasses import asdict
from pathlib import Path

import psutil

from chaos.faults import Faults
from chaos.plan import COSTS, MAX_RUNNING, RATE, RATE_PERIOD, SHARED_RATE, SHARING_SLOTS, TENANT_CAP
from pbqueue import Limit, LocalServer, Queue
from support import Api, Programs, Proxy, until

TOKEN_SECONDS = 10  # the least that PocketBase allows
PATIENCE = 30  # with no progress. It is shorter than a worker's poll, so a lost wake-up shows.


def run_trial(plan, folder):
    plan.save(folder)
    server = LocalServer(folder / "pb_data", import_schema=False)
    with server, Proxy(server) as proxy, Programs(folder) as programs:
        connection = server.connection()
        set_stage(server, connection)
        env = proxy.environment | {"PYTHONPATH": str(Path(__file__).parents[1])}
        command = ["-m", "pbqueue", "worker", "chaos.handlers", "--log-format", "json"]
        pool = programs.start(*command, "--processes", str(plan.processes), env=env)
        until(lambda: pool.poll() is not None or pool.output().count("works on") >= plan.processes)
        assert pool.poll() is None, pool.output()
        supervisor = psutil.Process(pool.pid)
        spared = supervisor.children()[0]

        def has_loaded(process):
            return (folder / f"side-{process.pid}.txt").exists()

        def victims():
            workers = (one for one in supervisor.children() if has_loaded(one) and is_awake(one))
            return [one for one in workers if one != spared]

        kinds = ("plain", "side", "runs")
        producers = [programs.start("-m", "chaos.producers", kind, env=env) for kind in kinds]
        until(lambda: all(producer.output() for producer in producers), 60)
        faults = Faults(plan, server, proxy, supervisor, victims)
        paced = Queue("paced", connection=connection)
        with sampling_memory(spared) as memory:
            paced.push_many(range(plan.sizes["paced"]))
            for name, cost in COSTS.items():
                Queue(name, connection=connection).push_many(range(plan.sizes[name]), cost=cost)
            Limit("rate", connection=connection).resume()
            began = time.time()
            faults.deal_all()
            time.sleep(max(0, began + plan.seconds - time.time()))
            lifted = time.time()
            paced.configure(rate=None)
            Limit("rate", connection=connection).configure(rate=None)
            await_the_end(connection, server, producers)
        ended = time.time()
        pool.terminate()
        pool.wait(60)
        facts = {
            "began": began,
            "rate_lifted": lifted,
            "ended": ended,
            "faults": faults.dealt,
            "strikes": faults.strikes,
            "dropped": sum(map(len, faults.dropped)),
            "spared": spared.pid,
            "memory": memory,
            "statuses": {"pool": pool.poll(), "producers": [one.poll() for one in producers]},
            "queues": [asdict(info) for info in connection.queues()],
            "write_backs": write_backs(server),
            "runs": ended_runs(connection),
        }
        (folder / "facts.json").write_text(json.dumps(facts, default=str))
        (folder / "pool.log").write_text(pool.output())


def set_stage(server, connection):
    connection.import_schema(enable_batch=True)
    with Api(server) as api:
        fields = [{"name": "count", "type": "number"}]
        api.ok("POST", "/collections", {"name": "uploads", "fields": fields})
        api.ok("PATCH", "/collections/_superusers", {"authToken": {"duration": TOKEN_SECONDS}})
    Queue("uploads", connection=connection).bind("uploads")
    Queue("narrow", connection=connection).configure(max_running=MAX_RUNNING)
    Queue("paced", connection=connection).configure(rate=f"{RATE}/{RATE_PERIOD}s")
    Queue("tenants", connection=connection).configure(tenant_max_running=TENANT_CAP)
    Limit("slots", connection=connection).configure(max_running=MAX_RUNNING)
    Limit("rate", connection=connection).configure(rate=f"{SHARED_RATE}/{RATE_PERIOD}s")
    Limit("rate", connection=connection).pause()
    for limit, names in (("slots", SHARING_SLOTS), ("rate", COSTS)):
        for name in names:
            Queue(name, connection=connection).configure(limit=limit)


def is_awake(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    return False


@contextlib.contextmanager
def sampling_memory(process):
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.25) and is_awake(process):
            with contextlib.suppress(psutil.NoSuchProcess):
                samples.append(process.memory_info().rss / 2**20)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def write_backs(server):
    """How many records have each count."""
    with Api(server) as api:
        rows = api.sql("SELECT CAST(count AS INT), count(*) FROM uploads GROUP BY 1")
    return {int(count): int(records) for count, records in rows or []}


def ended_runs(connection):
    """The result and the output of each."""
    runs = Queue("runs", connection=connection)
    return [
        [json.loads(task.result_json), list(runs.get(task.id).stream())]
        for task in runs.tasks("succeeded")
    ]


def await_the_end(connection, server, producers):
    """Returns when all is done, or when nothing moves. The checks tell which it was."""
    seen, seen_at = None, time.monotonic()
    while time.monotonic() < seen_at + PATIENCE:
        pushed = all(producer.poll() is not None for producer in producers)
        pending = sum(info.pending_tasks for info in connection.queues())
        if pushed and not pending and not write_backs(server).get(0):
            return
        if (done := sum(total.succeeded for total in connection.totals().values())) != seen:
            seen, seen_at = done, time.monotonic()
        time.sleep(0.25)
