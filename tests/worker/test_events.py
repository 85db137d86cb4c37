import asyncio
import threading

import pytest

from pbqueue import InvalidOption, Queue, Retry, ServerUnavailable
from pbqueue.worker.events import EVENT_NAMES
from support import until
from support.worker import with_intervals


def divide(task, job):
    job.progress(0.5, "half")
    return 1 / task


def listen(queue):
    heard = {name: [] for name in EVENT_NAMES}
    for name, data in heard.items():
        queue.on(name, data.append)
    return heard


def test_callbacks_hear_a_workers_whole_life_before_drain_returns(queue):
    heard = listen(queue)
    good, bad = queue.push_many([2, 0])
    queue.handler(retry=Retry(max_attempts=2, delay=0))(divide)
    queue.drain(30)
    (succeeded,), (failed,) = heard["succeeded"], heard["failed"]
    assert (succeeded.id, succeeded.task, succeeded.result) == (good.id, 2, 0.5)
    assert (failed.queue, failed.id, failed.attempt) == ("jobs", bad.id, 2)
    assert [type(error) for error in heard["error"]] == [ZeroDivisionError] * 2
    assert failed.error is heard["error"][1]
    assert [(one.progress, one.message) for one in heard["progress"]] == [(0.5, "half")] * 3
    assert (heard["connected"], heard["disconnected"], heard["stopped"]) == (["jobs"], [], [None])
    assert heard["stats"][0].queue == "jobs"


def test_succeeded_and_failed_come_once_the_outcome_is_stored(queue):
    states = []
    for name in ("succeeded", "failed"):
        queue.on(name, lambda event: states.append(queue.get(event.id).status().state))
    queue.push_many([1, 0], keep=True)
    queue.handler()(divide)
    queue.drain(30)
    assert states == ["succeeded", "failed"]


def test_stats_follow_the_queue(server):
    queue = Queue("jobs", connection=with_intervals(server.connection(), stats=0.05))
    heard = []
    queue.process()(divide)
    queue.on("stats", heard.append)
    until(lambda: heard)
    queue.push(0)
    until(lambda: (heard[-1].failed_tasks, heard[-1].pending_tasks) == (1, 0))


def test_an_outage_is_told_once_and_so_is_its_end(queue, proxy):
    worker = Queue("jobs", connection=proxy.connection())
    heard = listen(worker)
    worker.handler()(divide)
    with worker.worker():
        proxy.once("queue_exchanges", 502, times=3)
        assert queue.push(1, keep=True).result(30) == 1
        until(lambda: len(heard["connected"]) == 2)
    (error,) = heard["disconnected"]
    assert isinstance(error, ServerUnavailable) and heard["error"] == [error]


def test_a_listener_that_raises_or_blocks_harms_no_task(queue, caplog):
    heard, release = [], threading.Event()

    def leave(event):
        release.wait()
        raise SystemExit

    queue.on("succeeded", leave)
    queue.on("succeeded", lambda event: heard.append(event.task))
    queue.process()(divide)
    queue.push_many([1, 2, 3])
    until(lambda: queue.size() == 0)
    release.set()
    until(lambda: heard == [1, 2, 3])
    assert caplog.text.count("A listener raised") == 3


def test_a_listener_may_close_the_queue(queue):
    queue.on("succeeded", lambda event: queue.close())
    queue.handler()(divide)
    queue.push(1)
    queue.wait()
    assert (queue.size(), queue.connection.workers()) == (0, [])


def test_off_removes_a_listener(queue):
    heard = listen(queue)
    queue.off("succeeded", heard["succeeded"].append)
    queue.push(1)
    queue.handler()(divide)
    queue.drain(30)
    assert (heard["succeeded"], len(heard["progress"])) == ([], 1)


def test_an_async_listener_runs_on_its_loop_for_as_long_as_that_lasts(queue):
    loops = []
    queue.handler()(divide)

    async def listener(event):
        loops.append(asyncio.get_running_loop())

    async def main():
        queue.on("succeeded", listener)
        await queue.apush(1)
        await queue.adrain(30)
        return asyncio.get_running_loop()

    assert loops == [asyncio.run(main())]
    for _ in range(2):
        queue.push(1)
        queue.drain(30)
        queue.off("succeeded", listener)
    assert len(loops) == 2


@pytest.mark.parametrize("names", [(), ("failed",)], ids=["all", "one"])
def test_the_iterator_gives_the_events_in_order_and_ends_with_the_worker(proxy, names):
    queue = Queue("jobs", connection=proxy.connection())
    queue.handler()(divide)
    queue.push_many([1, 0])
    proxy.once("queue_exchanges", 502)

    async def main():
        events = queue.events(*names)
        await queue.adrain(30)
        return [event.name async for event in events]

    heard = asyncio.run(main())
    assert set(heard) == set(names or EVENT_NAMES)
    assert names or (heard[0], heard[-1]) == ("connected", "stopped")


def test_closing_the_iterator_ends_a_loop_that_waits_on_it(queue):
    async def main():
        async with queue.events() as events:
            waiting = asyncio.ensure_future(anext(events, "ended"))
            await asyncio.sleep(0)
        return await asyncio.wait_for(waiting, 30)

    assert asyncio.run(main()) == "ended"


def test_an_unknown_event_is_refused_with_the_known_ones(queue):
    async def iterate():
        queue.events("done")

    for call in (queue.on, queue.off, lambda *_: asyncio.run(iterate())):
        with pytest.raises(InvalidOption, match="succeeded"):
            call("done", print)
    with pytest.raises(InvalidOption, match="listener"):
        queue.on("error", "print")
