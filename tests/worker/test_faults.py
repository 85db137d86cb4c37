"""Faults that users of other queues have met, replayed against a worker in this process."""

import gc
import logging
import math
import threading
import time
from typing import Any

import psutil
import pytest
from pydantic import BaseModel

from pbqueue import Connection, JobTimeout, Queue, Retry, TaskFailed
from pbqueue.admin import accounts
from pbqueue.worker.claims import Claim, ClaimedTask
from support import Api, Proxy, until
from support.worker import executor_of, with_intervals


def second_worker(server):
    return Queue("jobs", connection=server.connection())


def test_a_task_that_runs_for_five_leases_starts_once(queue, server, gate):
    ref = queue.push(1, keep=True)
    for worker in (queue, second_worker(server)):
        worker.process(lease=0.5)(gate.handler)
    gate.holds(1)
    time.sleep(2.5)
    gate.open()
    assert (ref.result(30), len(gate.jobs), ref.status().stalls) == (1, 1, 0)


def test_an_async_handler_that_blocks_its_loop_keeps_its_lease(queue, server, gate):
    ref = queue.push(1, keep=True)

    @queue.process(lease=0.5)
    async def block(task, job):
        return gate.sync_handler(task, job)

    gate.holds(1)
    assert second_worker(server).reserve(1.5) is None
    gate.open()
    assert (ref.result(30), len(gate.jobs), ref.status().stalls) == (1, 1, 0)


def test_prefetch_leaves_slow_tasks_to_workers_that_come_later(queue, server, gate):
    queue.push_many(range(4))
    queue.process()(gate.handler)
    gate.holds(1)
    for _ in range(3):
        second_worker(server).process()(gate.handler)
    gate.holds(4)
    assert [len(worker.held) for worker in queue.connection.workers()] == [1] * 4


def test_a_thread_past_its_timeout_is_reported_and_never_overlaps_its_retry(queue, gate, api):
    errors = []
    queue.on("error", errors.append)
    ref = queue.push(1, keep=True)
    queue.process(concurrency=2, timeout=0.5, retry=Retry(delay=0))(gate.handler)
    until(lambda: errors and "JobTimeout" in str(api.records("queue_locks")))
    assert isinstance(errors[0], JobTimeout)
    assert executor_of(queue).stuck_for() > 0
    assert (ref.status().state, len(gate.jobs)) == ("running", 1)
    gate.open()
    assert ref.result(30) == 1
    assert ([job.attempt for job in gate.jobs], len(errors)) == ([1, 2], 1)


def test_a_thread_that_never_returns_is_a_timeout_and_no_stall(queue, server, gate):
    ref = queue.push(1)
    queue.process(timeout=0.05, lease=0.3)(gate.handler)
    until(executor_of(queue).stuck_for)
    queue.close(0)
    second_worker(server).process()(print)
    until(lambda: ref.status().state == "failed")
    assert ref.status().failed_reason.startswith("JobTimeout")
    assert (ref.status().attempts, ref.status().stalls) == (1, 0)


class Email(BaseModel):
    to: str


def test_an_undecodable_task_or_result_fails_alone_and_is_not_repeated(connection, api, kind):
    queue, seen = Queue[Email, Any]("jobs", connection=connection), []
    bad = api.create("queue_tasks", queue="jobs", task={"too": 1})
    unfit, good = queue.push_many([Email(to="object"), Email(to="good")])

    @queue.handler(retry=Retry(delay=0))
    @kind
    def handle(email):
        seen.append(email.to)
        return object() if email.to == "object" else email.to

    queue.drain(30)
    assert (seen, good.result(0)) == (["object", "good"], "good")
    with pytest.raises(TaskFailed, match="result is not JSON"):
        unfit.result(0)
    failed = {task.id: task for task in queue.tasks("failed")}[bad["id"]]
    assert failed.task == {"too": 1}
    assert "does not fit Email. to: Field required" in failed.failed_reason


def test_a_long_reason_is_stored_shortened(queue, api):
    @queue.handler()
    def handle(task):
        raise ValueError(f"start {'𝄞' * 100_000} end")

    ref = queue.push(1)
    queue.drain(30)
    reason = ref.status().failed_reason
    assert len(reason) <= 4000
    assert reason.startswith("ValueError: start") and reason.rstrip().endswith("end")
    assert api.records("queue_locks") == []


def test_a_stream_that_is_closed_is_opened_again(queue, far_queue, proxy):
    far_queue.process()(lambda task: task)
    until(lambda: proxy.count("POST /api/realtime"))
    proxy.requests.clear()
    proxy.cut()
    assert queue.push("missed", keep=True).result(30) == "missed"
    until(lambda: proxy.count("POST /api/realtime"))
    assert queue.push("heard", keep=True).result(30) == "heard"


def test_the_poll_finds_work_when_the_stream_is_mute(queue, far_queue, proxy):
    with_intervals(far_queue.connection, poll=0.2)
    far_queue.process()(lambda task: task)
    until(lambda: proxy.count("POST /api/realtime"))
    proxy.mute_streams = True
    for task in range(2):
        assert queue.push(task, keep=True).result(30) == task


def test_work_resumes_after_each_restart_of_the_server(own_server, gate):
    queue, outages = Queue("jobs", connection=own_server.connection()), []
    queue.on("disconnected", outages.append)
    queue.handler()(gate.handler)
    with queue.worker():
        ref = queue.push("across", keep=True)
        gate.holds(1)
        own_server.stop()
        gate.open()
        until(lambda: outages)
        own_server.start()
        assert ref.result(30) == "across"
        for task in range(2):
            own_server.stop()
            own_server.start()
            assert Queue("jobs", connection=own_server.connection()).push(task)
            until(lambda: queue.size() == 0)
    assert [job.task for job in gate.jobs] == ["across", 0, 1]


@pytest.mark.parametrize("collection", ["_superusers", accounts.ACCOUNTS])
def test_an_expired_token_costs_one_login_and_is_not_read_as_no_work(own_server, collection):
    admin = own_server.connection()
    login = own_server if collection == "_superusers" else accounts.create(admin, "worker")
    with Api(own_server) as api, Proxy(own_server) as proxy:
        path = f"/collections/{collection}/impersonate/{api.records(collection)[0]['id']}"
        connection = Connection(
            proxy.url, email=login.email, password=login.password, auth_collection=collection
        )
        queue, seen = Queue("jobs", connection=connection), []
        queue.handler()(seen.append)
        with queue.worker():
            until(admin.workers)
            proxy.requests.clear()
            brief = connection.session.login.token = api.ok("POST", path, {"duration": 1})["token"]
            connection.session.login._renew_at = math.inf  # as after a laptop's sleep
            refresh = f"/collections/{collection}/auth-refresh"
            until(lambda: api.post(refresh, headers={"Authorization": brief}).status_code == 401)
            Queue("jobs", connection=admin).push_many([1, 2])
            queue.drain(30)
        assert (seen, proxy.count("auth-with-password")) == ([1, 2], 1)


def test_threads_descriptors_and_objects_level_off(queue, far_queue, proxy, kind):
    silent = logging.Logger("silent", logging.CRITICAL)
    worker = Queue("jobs", connection=far_queue.connection, logger=silent)
    worker.on("failed", lambda event: None)
    worker.handler(concurrency=4)(kind(lambda task: 1 / (task % 10)))

    def measure_after(rounds):
        for _ in range(rounds):
            queue.push_many(range(500))
            proxy.cut()
            until(lambda: queue.size() == 0)
        proxy.requests.clear()
        gc.collect()
        live = gc.get_objects()
        jobs = sum(type(one) in (ClaimedTask, Claim) for one in live)
        return threading.active_count(), psutil.Process().num_fds(), jobs, len(live)

    with worker.worker():
        before, after = measure_after(1), measure_after(4)
    threads, descriptors, jobs, objects = (b - a for a, b in zip(before, after, strict=True))
    assert threads <= 5 and descriptors <= 5
    assert jobs < 300  # an idle runner still has its last job, and with it that job's claim
    assert objects < 1000
