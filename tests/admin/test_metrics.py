import re

from pbqueue import Queue, admin
from support import until

SAMPLE = re.compile(r'(pbqueue_\w+)\{(?:\w+="(?:[^"\\\n]|\\["\\n])*",?)+\} [\d.]+')


def samples(connection, queue=None):
    lines = admin.prometheus(connection, queue).splitlines()
    return {k: float(v) for k, v in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def test_gauges_and_counters_follow_the_queue(connection, queue):
    queue.push_many([1, 2, 0])
    queue.handler()(lambda task: 1 / task)
    queue.drain()
    queue.push_many([1, 2])
    queue.pause()
    Queue("idle", connection=connection).process(concurrency=3)(lambda task: None)
    until(lambda: samples(connection).get('pbqueue_workers{queue="idle"}'))

    expected = {
        'pbqueue_tasks{queue="jobs",state="ready"}': 2,
        'pbqueue_tasks{queue="jobs",state="failed"}': 1,
        'pbqueue_paused{queue="jobs"}': 1,
        'pbqueue_workers{queue="jobs"}': 0,
        'pbqueue_worker_slots{queue="idle"}': 3,
        'pbqueue_succeeded_total{queue="jobs"}': 2,
        'pbqueue_failed_total{queue="jobs"}': 1,
        'pbqueue_started_total{queue="jobs"}': 3,
    }
    found = samples(connection)
    assert {name: found[name] for name in expected} == expected
    assert found['pbqueue_oldest_ready_seconds{queue="jobs"}'] > 0
    assert all('"idle"' in name for name in samples(connection, "idle"))


def test_any_queue_name_stays_inside_its_label(connection, api):
    api.create("queue_tasks", queue='a"} 1\nup{x="\\', task=1)
    text = admin.prometheus(connection)
    assert 'pbqueue_tasks{queue="a\\"} 1\\nup{x=\\"\\\\",state="ready"} 1\n' in text
    for line in text.splitlines():
        assert line[0] == "#" or f"# TYPE {SAMPLE.fullmatch(line)[1]} " in text
