"""Cost follows the batch, never the backlog, even if statistics were taken of an empty queue.

PocketBase takes them every night. No timing is needed: SQLite tells how it would run each
statement of the engine.
"""

import re
from collections import Counter

import pytest

from pbqueue.engine.install import build
from support import until
from support.engine import Engine

# Those that grow only with the number of queues, of workers or of running tasks, and subqueries.
SMALL = {
    *("counts", "queue_counts", "_queue_settings", "mine", "_queue_wakeups", "_queue_schedules"),
    *("_queue_subscriptions", "_queue_bindings", "bound", "_collections", "sqlite_schema"),
    *(
        "queue_locks",
        "queue_exchanges",
        "queue_queries",
        "queue_lookups",
        "_queue_workers",
        "known",
        "live",
    ),
    *("asked", "copy", "head", "held", "levels", "shown", "item", "names", "versions"),
    *("_queue_exchange", "_queue_engine", "_queue_declarations", "line", "page"),
    *("_queue_limits", "limits", "_queue_members", "member", "rival", "own", "_queue_spending"),
    *("_queue_grant", "_queue_admission", "queue_limited_exchanges"),
}
# These are read from their first row on, in statements that stop after a few rows.
FROM_THE_FRONT = {
    *("_queue_inbox", "_queue_follow_ups", "_queue_status_updates"),
    *(
        "queue_pushes",
        "queue_varied_pushes",
        "queue_reports",
        "queue_commands",
        "queue_admissions",
        "queue_status",
        "_queue_tenants",
    ),
}


def stand_alone(statement):
    """Like a field of the row, a function's result tells the planner nothing."""
    return re.sub(r"\b(NEW|OLD)\.\w+", "lower('1')", re.sub(r"RAISE\(.*?\)", "NULL", statement))


def statements():
    for trigger in build.current().triggers:
        yield from ((trigger.name, stand_alone(text)) for text in trigger.statements)
    yield "view", "SELECT * FROM queue_stats"
    yield "view", "SELECT * FROM queue_stats WHERE id = 'jobs'"


def reads_of_big_tables(api):
    """For each statement, how it reaches the tables that grow with the backlog."""
    found = {}
    for name, statement in statements():
        plan = [row[3] for row in api.sql(f"EXPLAIN QUERY PLAN {statement}")]
        found[name, statement] = sorted(
            step.replace("COVERING ", "")
            for step in plan
            if (read := re.match(r"(?:SCAN|SEARCH) ([a-z_]+)\b(?! VIRTUAL)", step))
            and read[1] not in SMALL
        )
    return found


def test_no_statement_scans_a_big_table_whatever_the_statistics_say(own_server, own_api):
    def changes_after_a_restart():
        own_server.stop()
        own_server.start()
        return [
            (name, step)
            for (name, statement), reads in reads_of_big_tables(own_api).items()
            for step in Counter(reads) - Counter(without_statistics[name, statement])
        ]

    without_statistics = reads_of_big_tables(own_api)
    assert sum(map(len, without_statistics.values())) > 100
    for (name, statement), reads in without_statistics.items():
        scanned = {read.split()[1] for read in reads if read.startswith("SCAN")}
        assert scanned <= FROM_THE_FRONT, name
        assert not scanned or re.search("LIMIT|EXISTS", statement), name
        assert not any("AUTOMATIC" in read for read in reads), name

    engine = Engine(own_server.connection())
    engine.push()
    engine.claim()
    own_api.ok("POST", "/crons/__pbDBOptimize__")
    until(lambda: own_api.sql("SELECT 1 FROM sqlite_stat1 WHERE tbl = 'queue_tasks'"))
    assert changes_after_a_restart() == []

    # An empty table gets no statistics, so the worst case is a single row in every table.
    own_api.sql(
        """
        DELETE FROM sqlite_stat1;
        DELETE FROM sqlite_stat4;
        INSERT INTO sqlite_stat1
        SELECT t.name, iif(t.wr AND i.origin = 'pk', t.name, i.name), '1 1 1 1 1'
        FROM pragma_table_list t LEFT JOIN pragma_index_list(t.name) i
        WHERE t.type = 'table' AND t.name GLOB '*queue_*'
        """
    )
    assert changes_after_a_restart() == []


@pytest.mark.parametrize(
    ("calls", "most"),
    [
        ("pushes", 1150),
        ("exchanges", 5900),
        ("reports", 9600),
        ("checkpoints", 300),
        ("admissions", 8300),
        ("lookups", 4000),
        ("varied_pushes", 1350),
        ("limited_exchanges", 11_400),
    ],
)
def test_a_hot_call_stays_within_its_budget(api, calls, most):
    """PocketBase compiles all that a call can reach, which is most of a lone call's cost."""
    steps = 0
    for trigger in reachable(f"queue_{calls}", "INSERT"):
        for statement in map(stand_alone, trigger.statements):
            addresses = [row[0] for row in api.sql(f"EXPLAIN {statement}")]
            steps += [*addresses, "0"].index("0", 1)  # the programs of triggers follow
    assert most * 0.8 < steps <= most


def reachable(collection, action):
    found, events = [], [(collection, action, "")]
    for table, done, assignments in events:
        for trigger in build.current().triggers:
            _, kind, *columns = trigger.event.split()[:-2]
            is_set = not columns or re.search(rf"\b{columns[-1]} = ", assignments)
            if (trigger.collection, kind) == (table, done) and is_set and trigger not in found:
                found.append(trigger)
                events += [event for text in trigger.statements for event in events_of(text)]
    return found


def events_of(statement):
    while (outer := re.sub(r"\([^()]*\)", "", statement)) != statement:
        statement = outer
    if written := re.match(r"(INSERT|REPLACE|UPDATE|DELETE) (?:INTO |FROM )?(\w+)", statement):
        action, assignments = (
            written[1].replace("REPLACE", "INSERT"),
            statement.partition(" SET ")[2],
        )
        yield written[2], action, assignments.rpartition(" WHERE ")[0]
        if "DO UPDATE" in statement:
            yield written[2], "UPDATE", assignments
