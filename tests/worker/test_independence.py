"""No task, queue, callback or error of our own holds up the others, or costs a lease."""

import asyncio
import logging
import threading
import time

import pytest

from pbqueue import Queue, Retry, Snooze, consume
from support import until
from support.engine import Engine


def test_suspects_stop_no_other_queue_while_a_long_job_runs(connection, gate):
    engine = Engine(connection, "thumbs")
    engine.push_all("ab")
    for _ in range(2):
        engine.claim()
        engine.bury()
    thumbs, videos, emails = (
        Queue(name, connection=connection) for name in ("thumbs", "videos", "emails")
    )
    videos.process()(gate.handler)
    videos.push(1)
    gate.holds(1)
    thumbs.process(concurrency=2)(gate.handler)
    emails.process()(lambda task: task)
    gate.holds(2)
    assert emails.push(1, keep=True).result(20) == 1
    assert thumbs.stats().running == 1


@pytest.mark.parametrize("way", ["snooze", "retry", "release"])
def test_a_task_that_comes_back_goes_behind_the_others(queue, way):
    seen = []

    @queue.handler(retry=Retry(delay=0), prefetch=0)
    def handle(task, job):
        seen.append(task)
        if len(seen) == 1:
            if way != "release":
                raise Snooze(0) if way == "snooze" else ValueError
            job.release()

    queue.push_many(list("abc"))
    queue.drain(30)
    assert seen == list("abca")


def test_a_blocked_log_handler_holds_up_no_worker(connection, gate):
    logger, logged = logging.Logger("blocked"), threading.Event()
    logger.addHandler(handler := logging.Handler())
    handler.emit = lambda record: logged.set() or gate.sync_handler(None, None)
    slow, healthy = (
        Queue("slow", connection=connection, logger=logger),
        Queue("healthy", connection=connection),
    )
    slow.process(timeout=0.01)(gate.handler)
    slow.push(1)
    assert logged.wait(30)
    healthy.process()(lambda task: task)
    assert healthy.push(1, keep=True).result(20) == 1


@pytest.mark.parametrize("call", ["queue_commands", "queue_exchanges", "queue_queries"])
def test_leases_are_renewed_while_the_control_thread_waits_for_a_call(
    queue, far_queue, proxy, gate, call
):
    queue.push(1)
    far_queue.process(lease=1, concurrency=2)(gate.handler)
    gate.holds(1)
    waiting, answer = threading.Event(), threading.Event()

    def rule(line, body):
        if call in line and not waiting.is_set():
            waiting.set()
            proxy.requests.clear()
            until(lambda: proxy.count("queue_reports") >= 2)
            answer.set()

    proxy.rule = rule
    far_queue.schedule("often", 0, every=3600)
    assert answer.wait(30)
    gate.open()


def test_many_schedules_are_stored_and_tick_in_few_calls(queue, far_queue, proxy, api):
    seen = []
    for number in range(600):
        far_queue.schedule(f"customer{number}", number, cron="0 3 1 1 *")
    far_queue.save_schedules()
    api.sql("UPDATE _queue_schedules SET next_at = 1")
    far_queue.process(concurrency=50)(seen.append)
    until(lambda: len(seen) == 600)
    assert sorted(seen) == list(range(600)) and proxy.count("queue_commands") < 20


def test_a_log_record_factory_that_takes_our_fields_harms_nothing(queue, kind, caplog):
    plain = logging.getLogRecordFactory()

    def factory(*args, **kwargs):
        (record := plain(*args, **kwargs)).task_id = "-"
        return record

    logging.setLogRecordFactory(factory)
    try:
        queue.push_many(range(3))
        queue.handler()(kind(lambda task: 1 / task))
        queue.drain(30)
    finally:
        logging.setLogRecordFactory(plain)
    assert (queue.stats().failed, queue.size()) == (1, 0)
    assert "ZeroDivisionError" in caplog.text


def test_an_error_while_a_job_is_judged_fails_its_task_and_frees_its_slot(queue, kind):
    class Broken(Retry):
        def wait(self, *_):
            raise SystemExit

    bad, _ = queue.push_many([0, 1])
    queue.handler(retry=Broken())(kind(lambda task: 1 / task))
    queue.drain(30)
    assert queue.size() == 0 and "SystemExit was raised while pbqueue" in bad.status().failed_reason


def test_an_outcome_that_the_server_refuses_fails_alone(own_server, own_api):
    own_api.sql("CREATE UNIQUE INDEX mine ON queue_tasks (result) WHERE result = '7'")
    queue = Queue[int, int]("jobs", connection=own_server.connection())
    refs = queue.push_many([7, 7, 8, 9])
    queue.handler(batch=4)(lambda tasks: tasks)
    queue.drain(30)
    assert [ref.status().state for ref in refs] == ["succeeded", "failed", "succeeded", "succeeded"]


def test_a_prefetched_task_still_expires_after_a_stall_and_a_started_one_does_not(queue, gate, api):
    started, waiting = queue.push_many([1, 2], expires=3600)
    queue.process(prefetch=1)(gate.handler)
    until(lambda: started.status().expires is None)
    Engine(queue.connection).bury("*")
    assert (waiting.status().stalls, bool(waiting.status().expires)) == (1, True)


def test_pulling_from_two_limited_queues_wastes_no_token(connection):
    queues = [Queue(name, connection=connection) for name in "ab"]
    for queue in queues:
        queue.configure(rate="1/h")
        queue.push_many(range(3))
    jobs = consume(*queues, timeout=0)
    assert sorted(job.queue for job in jobs if not time.sleep(0.3)) == ["a", "b"]


def test_schedules_and_rates_go_on_after_the_clock_was_set_back(server, api):
    queue = Queue("jobs", connection=server.connection())
    queue.schedule("often", "tick", every=0.1)
    queue.schedule("rare", "never", cron="0 3 1 1 *")
    queue.save_schedules()
    queue.configure(rate="100/s")
    queue.pause(for_=0.1)
    year = 400 * 86400
    api.sql(
        f"UPDATE _queue_schedules SET next_at = next_at + {year} * iif(name = 'often', 2, 1);"
        f"UPDATE _queue_settings SET empty_at = unixepoch() + {year}, "
        f"paused_at = paused_at + {year}, paused_until = paused_until + {year}"
    )
    seen = []
    queue.process()(seen.append)
    until(lambda: len(seen) >= 3, timeout=20)
    assert set(seen) == {"tick"}
    assert all(one.next_at.timestamp() < time.time() + year for one in queue.connection.schedules())


def test_no_log_record_is_written_on_the_workers_own_threads_or_its_loop(queue, caplog):
    threads = set()
    caplog.set_level(logging.DEBUG)
    caplog.handler.addFilter(note := lambda _: threads.add(threading.current_thread().name))

    @queue.handler(lease=0.2)
    async def handle(task):
        await asyncio.sleep(0.2)
        raise ValueError

    queue.push(1)
    queue.drain(30)
    caplog.handler.removeFilter(note)
    assert "pbqueue-events" in threads
    assert not threads & {"pbqueue-control", "pbqueue-heartbeat", "pbqueue-asyncio"}


def test_tasks_whose_claim_takes_longer_than_the_lease_to_arrive_still_run(queue, far_queue, proxy):
    ref, late = queue.push(1, keep=True), []
    proxy.rule = lambda line, body: (
        time.sleep(0.7) if "queue_exchanges" in line and not late.append(1) else None
    )
    far_queue.process(lease=0.6)(lambda task: task)
    assert ref.result(20) == 1 and queue.connection.totals()["jobs"].started == 1
