"""Faults that users of other queues have met, replayed with real processes and signals."""

import random
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

from support import until

TELLS_WHEN_READY = """
    import signal, threading

    def tell_when_ready():
        while signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            time.sleep(0.01)
        pathlib.Path(f"ready {os.getpid()}").touch()

    threading.Thread(target=tell_when_ready).start()
"""


@pytest.fixture
def waiting_worker(worker_program, programs):
    """Starts a script that ends in `wait()`, and returns once it is in there."""

    def start(source):
        process = worker_program(TELLS_WHEN_READY + source + "\n    queue.wait()")
        until((programs.folder / f"ready {process.pid}").exists)
        return process

    return start


@pytest.mark.parametrize(
    "signals", [[signal.SIGTERM], [signal.SIGINT, signal.SIGTERM]], ids=["one", "two"]
)
def test_a_signal_at_any_moment_loses_no_task(queue, waiting_worker, programs, signals):
    """One signal waits out the grace, and a second cuts it short."""
    queue.push_many(range(1000))
    dice = random.Random(len(signals))
    for _ in range(2):
        worker = waiting_worker("""
    @queue.process(concurrency=4)
    async def handle(task):
        await asyncio.sleep(task % 7 / 500)
        note(task)
""")
        time.sleep(dice.uniform(0, 0.2))
        for one in signals:
            worker.send_signal(one)
        # A second signal may come when the first has been dealt with, and then it kills.
        assert worker.wait(60) in (0, *(-one for one in signals[1:]))
    left, done = list(queue.tasks()), list(map(int, programs.lines("notes")))
    assert {(task.state, task.attempts, task.stalls) for task in left} == {("ready", 0, 0)}
    assert {*done, *(task.task for task in left)} == set(range(1000))
    assert len(signals) > 1 or len(done) + len(left) == 1000


def test_the_first_signal_waits_and_the_second_gives_back(queue, waiting_worker, programs):
    running, _ = queue.push_many([1, 2])
    worker = waiting_worker("""
    queue.process(prefetch=1)(lambda task: note(task) or wait_for_file("never"))
""")
    until(lambda: programs.lines("notes"))
    worker.send_signal(signal.SIGINT)
    until(lambda: queue.stats().ready == 1)
    assert (running.status().state, worker.poll()) == ("running", None)
    worker.send_signal(signal.SIGINT)
    assert (worker.wait(60), worker.output()) == (0, "")
    assert [(t.state, t.attempts, t.stalls) for t in queue.tasks()] == [("ready", 0, 0)] * 2


def test_the_task_of_a_killed_worker_runs_again_unaided(queue, worker_program, programs):
    source = """
        @queue.process(lease=0.5)
        def handle(task, job):
            note(job.attempt)
            wait_for_file("go")

        queue.wait()
    """
    ref = queue.push(1, keep=True)
    first = worker_program(source)
    until(lambda: programs.lines("notes"))
    first.kill()
    first.wait()
    (programs.folder / "go").touch()
    worker_program(source)
    ref.result(60)
    assert (programs.lines("notes"), ref.status().stalls) == (["1", "1"], 1)


@pytest.mark.parametrize(("max_stalls", "slots"), [(3, 4), (1, 1)])
def test_a_task_that_kills_its_process_fails_alone(
    queue, worker_program, programs, max_stalls, slots
):
    queue.push_many(["a", "poison", "b", "c"])
    worker_program(f"""
        @queue.handler(concurrency={slots}, lease=0.3, max_stalls={max_stalls})
        def handle(task):
            note(task)
            if task == "poison":
                os._exit(1)
            time.sleep(0.05)

        while child := os.fork():
            if os.waitpid(child, 0)[1] == 0:
                sys.exit()
        queue.drain()
    """).wait(90)
    (poison,) = queue.tasks()
    assert (poison.task, poison.state, poison.attempts) == ("poison", "failed", 0)
    assert poison.failed_reason.startswith("Stalled")
    assert programs.lines("notes").count("poison") == poison.stalls == max_stalls


def test_a_frozen_worker_is_told_to_stop_and_its_outcome_is_refused(
    queue, worker_program, programs, gate
):
    ref = queue.push("second's", keep=True)
    zombie = worker_program("""
        queue.on("error", lambda error: note(type(error).__name__))

        @queue.process(lease=0.3)
        def handle(task, job):
            note("started")
            while not job.cancelled:
                time.sleep(0.01)
            note("told")
            return "zombie's"

        queue.wait()
    """)
    until(lambda: programs.lines("notes"))
    zombie.send_signal(signal.SIGSTOP)
    queue.process()(gate.handler)
    gate.holds(1)
    zombie.send_signal(signal.SIGCONT)
    until(lambda: programs.lines("notes") == ["started", "told", "LeaseLost"])
    assert ref.status().state == "running"
    gate.open()
    assert ref.result(30) == "second's"


@pytest.mark.parametrize("skew", [-600, 600])
def test_delays_and_leases_follow_the_servers_clock(queue, worker_program, programs, gate, skew):
    held = queue.push("held elsewhere", keep=True)
    queue.process()(gate.handler)
    gate.holds(1)
    later = queue.push("later", delay=300)
    queue.push("expiring", expires=300)
    worker_program(
        """
        queue.push("soon", delay=0.2)

        @queue.process(concurrency=4, lease=60)
        def handle(task):
            note(task)
            wait_for_file("never")

        queue.wait()
        """,
        first=f"""
        import time
        true_ns = time.time_ns
        time.time_ns = lambda: true_ns() + {skew} * 10**9
        time.time = lambda: time.time_ns() / 1e9
        """,
    )
    until(lambda: sorted(programs.lines("notes")) == ["expiring", "soon"])
    assert (later.status().state, held.status().stalls) == ("scheduled", 0)
    ends = [task.lease_ends for worker in queue.connection.workers() for task in worker.held]
    assert len(ends) == 3
    assert all(timedelta(0) < end - datetime.now(UTC) <= timedelta(seconds=60) for end in ends)
