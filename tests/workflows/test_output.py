import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from pbqueue import PayloadError, Queue, Retry, TaskCancelled, TaskFailed, TaskNotKept, Withdrawn

AGAIN = Retry(max_attempts=9, delay=0)


def copy_of(stream, chunks):
    """What a reader has by offset, if it drops what is withdrawn."""
    for item in stream:
        if isinstance(item, Withdrawn):
            for offset in item.offsets:
                chunks.pop(offset, None)
        else:
            chunks[stream.offset - 1] = item


def test_a_reader_gets_each_chunk_while_the_handler_still_runs(runs, flow):
    read = threading.Semaphore(0)
    chunks = ["a\nb", {"big": 2**70}, None, "", " ☃"]

    @runs.process()
    @flow
    async def work(task, job):
        for chunk in chunks:
            await job.aemit(chunk)
            assert read.acquire(timeout=20)

    ref, got = runs.push(1), []
    for chunk in ref.stream():
        got.append(chunk)
        read.release()
    assert got == list(ref.stream()) == chunks
    assert list(ref.stream(offset=3)) == chunks[3:]
    assert list(ref.stream(offset=99)) == []


class Token(BaseModel):
    text: str


def test_an_async_reader_gets_typed_chunks(runs):
    runs.process()(lambda task, job: job.emit(Token(text="a")))

    async def read():
        return [token async for token in (await runs.apush(1)).stream(type=Token)]

    assert asyncio.run(read()) == [Token(text="a")]


def test_a_stored_steps_chunks_come_once_and_an_unfinished_ones_are_withdrawn(runs, flow):
    @runs.handler(retry=Retry(delay=3600))
    @flow
    async def work(task, job):
        def say(*words):
            for word in words:
                job.emit(word)
            assert job.attempt > 1 or words == ("one",)

        await job.aemit("start")
        await job.astep("first", say, "one")
        await job.astep("second", say, f"two {job.attempt}", "three")
        await job.aemit("end")

    ref = runs.push(1)
    runs.drain(30)
    live = ref.stream(timeout=0)
    assert [next(live) for _ in range(4)] == ["start", "one", "two 1", "three"]
    with pytest.raises(TimeoutError, match="is scheduled"):
        next(live)
    resumed = ref.stream(live.offset)
    runs.drain(30, fast_forward=True)
    assert list(resumed) == [Withdrawn((2, 3)), "two 2", "three", "end"]
    assert list(ref.stream()) == ["start", "one", "two 2", "three", "end"]


@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("-abc"), st.integers(0, 2)), max_size=6),
        min_size=1,
        max_size=4,
    )
)
def test_a_readers_copy_is_that_of_the_last_run_with_the_first_results_of_its_steps(runs, attempts):
    """Each attempt emits outside steps ("-") and in steps. All but the last fail in their last."""
    ref = runs.push(1)
    stream, live, stored = ref.stream(timeout=0), {}, {}
    for number, plan in enumerate(attempts, 1):
        job, used, outside = runs.reserve(0), set(), []
        for place, (name, n) in enumerate(plan, 1):
            chunk, fails = f"{name}{n}", number < len(attempts) and place == len(plan)
            if name == "-":
                job.emit(chunk)
                outside.append(chunk)
            elif name not in used:
                used.add(name)
                with contextlib.suppress(ZeroDivisionError):
                    job.step(name, lambda: job.emit(chunk) or 1 / (not fails))  # noqa: B023
                    stored.setdefault(name, chunk)
        job.release() if number < len(attempts) else job.ack()
        stream = ref.stream(stream.offset, timeout=0)
        with contextlib.suppress(TimeoutError):
            copy_of(stream, live)
    for copy in (list(live.values()), list(ref.stream())):
        assert [chunk for chunk in copy if chunk[0] == "-"] == outside
        assert sorted(chunk for chunk in copy if chunk[0] != "-") == sorted(stored.values())


def test_many_chunks_take_few_requests_and_come_in_pages(runs, proxy, leftovers):
    far = Queue("runs", connection=proxy.connection())

    @far.handler(retry=AGAIN)
    def work(task, job):
        for n in range(30_000):
            job.emit(f"{n:>100}")
        assert job.attempt > 1

    ref = runs.push(1)
    far.drain(60)
    assert [int(chunk) for chunk in ref.stream()] == list(range(30_000))
    assert proxy.count("queue_output") < 100
    runs.purge("succeeded")
    assert leftovers() == []


@pytest.mark.parametrize("fault", ["drop-request", "drop-response"])
def test_a_lost_message_loses_and_repeats_no_chunk(runs, proxy, fault):
    far = Queue("runs", connection=proxy.connection())
    far.handler()(lambda task, job: [job.step(str(n), job.emit, n) for n in range(3)])
    ref, hit = runs.push(1), proxy.once("queue_output", fault, times=2)
    far.drain(30)
    assert (list(ref.stream()), len(hit)) == ([0, 1, 2], 2)


def test_a_stream_ends_as_its_task_does(runs, queue):
    @runs.handler()
    def work(task, job):
        job.emit("so far")
        with pytest.raises(PayloadError):
            job.emit(object())
        raise KeyError

    failing, waiting = runs.push(1), runs.push(2, delay=3600)
    runs.drain(30)
    stream = failing.stream()
    assert next(stream) == "so far"
    with pytest.raises(TaskFailed, match="KeyError"):
        next(stream)
    threading.Timer(0.3, waiting.cancel).start()
    with pytest.raises(TaskCancelled):
        next(waiting.stream(timeout=20))
    with pytest.raises(TaskNotKept):
        next(queue.push(1).stream())


def test_a_task_with_an_owner_is_kept_for_its_output(queue, leftovers):
    queue.handler()(lambda emits, job: emits and job.emit("for you"))
    silent, talking = queue.push(False, owner="ada"), queue.push(True, owner="ada")
    queue.drain(30)
    assert [task.id for task in queue.tasks()] == [talking.id] != [silent.id]
    assert list(talking.stream()) == ["for you"]


def test_a_task_from_an_untyped_producer_streams_if_its_worker_keeps_it(runs):
    untyped = Queue("runs")
    runs.handler()(lambda task, job: job.emit(task))
    task_id = untyped.push("a").id
    with pytest.raises(TimeoutError):
        next(runs.get(task_id).stream(timeout=0))
    runs.drain()
    assert list(untyped.get(task_id).stream()) == ["a"]


def silent_second_try(job):
    def answer():
        if job.attempt == 1:
            job.emit("half")
            raise ConnectionError

    job.step("answer", answer)
    job.sleep("nap", 600)
    job.emit("end")


def framed(job):
    def body():
        assert job.attempt > 1
        job.emit("body")

    job.emit("<")
    try:
        job.step("body", body)
    finally:
        job.emit(">")


def nested(job):
    def outer():
        job.emit(1)
        job.step("inner", job.emit, 2)
        job.sleep("nap", 600)
        job.emit(3)

    job.step("outer", outer)


def from_a_thread(job):
    def answer():
        with ThreadPoolExecutor() as pool:
            pool.submit(job.emit, "token").result()

    job.step("answer", answer)
    job.sleep("nap", 600)


@pytest.mark.parametrize(
    ("handler", "output"),
    [
        (silent_second_try, ["end"]),
        (framed, ["<", "body", ">"]),
        (nested, [1, 2, 3]),
        (from_a_thread, ["token"]),
    ],
)
def test_the_output_is_as_if_the_handler_had_run_once(runs, handler, output):
    runs.handler(retry=Retry(delay=0))(lambda task, job: handler(job))
    ref = runs.push(1)
    runs.drain(30, fast_forward=True)
    assert list(ref.stream()) == output
