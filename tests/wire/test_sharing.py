"""Concurrent pushers share calls, and each push takes effect once."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from pbqueue import Queue, TaskNotFound
from pbqueue.engine import group_commit
from pbqueue.wire import calls
from support import until


@pytest.fixture
def far(proxy):
    queue = Queue("jobs", connection=proxy.connection())
    queue.size()
    proxy.delay = 0.05
    return queue


def stored(queue):
    return {task.id: task.task for task in queue.tasks()}


def test_threads_share_calls_and_each_gets_its_own_reference(far, proxy):
    with ThreadPoolExecutor(64) as pool:
        refs = list(pool.map(far.push, range(256)))
    assert proxy.count("queue_pushes") < 128
    assert stored(far) == {ref.id: n for n, ref in enumerate(refs)}


def test_coroutines_share_calls_whatever_their_options(far, proxy):
    async def main():
        return await asyncio.gather(
            *(far.apush(n, key=str(n // 2), priority=n) for n in range(100))
        )

    refs = asyncio.run(main())
    assert proxy.count("queue_varied_pushes") + proxy.count("queue_admissions") == 2
    assert [ref.created for ref in refs] == [True, False] * 50
    assert stored(far) == {ref.id: n // 2 * 2 for n, ref in enumerate(refs)}


def test_steady_coroutines_all_share_each_call(far, proxy):
    async def push_ten():
        for n in range(10):
            await far.apush(n)

    async def main():
        await asyncio.gather(*(push_ten() for _ in range(8)))

    asyncio.run(main())
    assert (proxy.count("queue_pushes"), far.size()) == (11, 80)  # the very first goes alone


def test_steady_threads_do_not_split_into_two_groups(far, proxy, monkeypatch):
    monkeypatch.setattr(group_commit, "LONGEST_WAKE", 5)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: [far.push(n) for n in range(20)], range(8)))
    assert proxy.count("queue_pushes") < 32 and far.size() == 160


def test_a_signal_handler_may_push_during_a_push(queue, programs):
    source = """
        import signal, time
        from pbqueue import Queue
        queue, rung = Queue("jobs"), []

        def ring(*_):
            rung.append(queue.push("alarm"))
            signal.setitimer(signal.ITIMER_REAL, 0.003 * (len(rung) < 50))

        queue.push("first")
        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        while len(rung) < 50:
            queue.push("main")
    """
    program = programs.start(programs.write("alarm.py", source))
    assert program.wait(30) == 0, program.output()
    assert list(stored(queue).values()).count("alarm") == 50


def test_no_thread_waits_for_the_main_one_which_ctrl_c_can_stop_anywhere(far, proxy):
    def rule(line, body):
        if b"main" in body:  # the other push comes and goes while this one is under way
            other.append(far.push("other"))

    other, proxy.rule = [], rule
    ref = far.push("main")
    assert stored(far) == {other[0].id: "other", ref.id: "main"}


def test_one_pushers_mistake_is_its_own(far):
    async def main():
        pushes = [far.apush(0), far.apush(1, after=["nosuchtask12345"]), far.apush(2)]
        return await asyncio.gather(*pushes, return_exceptions=True)

    assert isinstance(asyncio.run(main())[1], TaskNotFound)
    assert sorted(stored(far).values()) == [0, 2]


def test_a_cancelled_leader_leaves_its_call_to_the_others(far, proxy):
    async def main():
        first, leader, *others = [asyncio.ensure_future(far.apush(n)) for n in range(5)]
        proxy.rule = lambda line, body: "hang" if proxy.count("queue_pushes") == 2 else None
        await first
        await asyncio.to_thread(until, lambda: proxy.count("queue_pushes") == 2)
        leader.cancel()
        return await asyncio.gather(*others)

    refs = asyncio.run(main())
    found = stored(far)
    assert sorted(found.values()) == [0, 1, 2, 3, 4]
    assert [found[ref.id] for ref in refs] == [2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"key": "k"}])
def test_a_lost_answer_stores_the_task_once(far, proxy, options):
    hit = proxy.once("POST /api/collections/queue_", "drop-response", times=2)
    ref = far.push("once", **options)
    assert json.loads(hit[0][1])["id"] == json.loads(hit[1][1])["id"]
    assert ref.created and stored(far) == {ref.id: "once"}


@pytest.mark.parametrize("clash", ["the call's id", "the task's id"])
def test_a_clash_of_ids_drops_no_task(queue, monkeypatch, clash):
    second = "a" * 15 if clash == "the call's id" else "a" * 13 + "zz"
    ids, fresh = ["a" * 15, second], calls.new_id
    monkeypatch.setattr(calls, "new_id", lambda: ids.pop(0) if ids else fresh())
    refs = [queue.push(n) for n in range(2)]
    assert stored(queue) == {refs[0].id: 0, refs[1].id: 1}
