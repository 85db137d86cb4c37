"""Freeze a sample of the stored format, for `test_formats.py` to open in every later release.

Run it once for each new format: PYTHONPATH=tests python tests/engine/formats/freeze.py
"""

import json
import re
from pathlib import Path

from pbqueue import LocalServer, Queue, Topic
from pbqueue.engine.calls import FOR_EVER, VERSION
from pbqueue.engine.install import schema
from support.engine import LONG_AGO
from support.host import Host, text


def fill(host):
    """Each payload names its task. No timer is near, so the sample reads the same at any date."""
    engine, connection = host.engine, host.connection
    engine.push("succeeded", keep=True)
    failed = engine.push("failed", keep=True, owner="ann")
    engine.push("running", group="g", key="k")
    succeeding, failing, running = engine.claim(worker="frozen", lease=FOR_EVER)
    engine.settle(succeeding, "succeeded", result="18446744073709551617", wait=FOR_EVER)
    engine.settle(failing, "failed", reason="Why", summary="Why", attempts=1, wait=FOR_EVER)
    engine.report(notes=[(running, {"progress": 0.5, "message": "half"})])
    engine.push("waiting", group="g")
    engine.push("blocked", after=[succeeding.id, failed])
    engine.push("scheduled", delay=FOR_EVER)
    engine.push("expired", expires=-1)
    engine.register(failed_ttl=FOR_EVER)
    engine.upkeep()
    engine.command("cancel", ids=[engine.push("cancelled")])
    engine.push("ready")
    engine.push(2**70, priority=5)

    limited = Queue("limited", connection=connection)
    limited.configure(max_running=2, rate="100/m")
    limited.pause()
    timing = {"cron": "0 3 * * *", "tz": "Europe/Helsinki", "every": None}
    engine.schedule("nightly", FOR_EVER, timing, '"tick"', queue="limited")
    Topic("orders", connection=connection).subscribe(limited)
    host.add_collection("posts", text("title"))
    Queue("posts", connection=connection).bind("posts", on=["create"])
    host.create("posts", id="thefirstpost123")
    host.sql(f"UPDATE queue_tasks SET due = '{LONG_AGO}' WHERE due < '2900'")


def dump(host):
    def definitions(kind):
        where = f"type = '{kind}' AND name GLOB '_*queue_*'"
        return [f"{sql};" for (sql,) in host.sql(f"SELECT sql FROM sqlite_schema WHERE {where}")]

    rows = []
    tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB '*queue_*'"
    for (table,) in host.sql(f"{tables} AND name NOT IN ('queue_commands', 'queue_queries')"):
        columns = [name for (name,) in host.sql(f"SELECT name FROM pragma_table_info('{table}')")]
        for values in host.sql(f"SELECT {', '.join(f'quote({c})' for c in columns)} FROM {table}"):
            row = f"INSERT INTO {table} ({','.join(columns)}) VALUES ({','.join(values)});"
            rows.append(re.sub(r"\[(?=\[)", "[' || '", row))  # PocketBase rewrites [[ in SQL
    live = host.collections()
    names = ["posts", *schema.IDS]
    return [[live[name] for name in names], *definitions("table"), *rows, *definitions("trigger")]


if __name__ == "__main__":
    with LocalServer() as server, Host(server) as host:
        fill(host)
        lines = [json.dumps(line, separators=(",", ":")) for line in dump(host)]
    with open(Path(__file__).with_name(f"{VERSION}.jsonl"), "x") as sample:
        print(*lines, sep="\n", file=sample)
