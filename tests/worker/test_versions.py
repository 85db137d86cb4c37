"""`version=`, for rolling deploys."""

import pytest

from pbqueue import Connection, InvalidOption, Queue, admin, task
from support import until


def at(version, ran):
    queue = Queue("jobs", version=version, connection=Connection())
    queue.handler()(lambda n: ran.append((version, n)))
    return queue


def test_a_worker_takes_its_own_version_and_older_ones_and_spends_no_attempt_on_newer(connection):
    ran = []
    refs = [Queue("jobs", version=v).push(v, keep=True) for v in (3, 0, 2, 1, 7)]
    at(2, ran).drain(10)
    assert sorted(ran) == [(2, 0), (2, 1), (2, 2)]
    assert [(ref.status().state, ref.status().attempts) for ref in refs[::4]] == [("ready", 0)] * 2
    at(0, ran).drain(10)
    at(7, ran).drain(10)
    assert ran[3:] == [(7, 3), (7, 7)]


def test_priority_holds_across_versions(connection):
    ran = []
    for version, priority in [(0, 1), (1, 3), (2, 2), (0, 4)]:
        Queue("jobs", version=version).push(priority, priority=priority)
    at(2, ran).drain(10)
    assert [n for _, n in ran] == [4, 3, 2, 1]


def test_every_kind_of_push_is_stamped(connection):
    new = Queue("jobs", version=2)
    new.push_many([1, 2])
    new.push(3, key="k")
    new.push(4, delay=0.01)
    new.schedule("often", 5, every=0.1, key="tick")
    with new.consume(timeout=0.5):
        new.save_schedules()
    assert {one.version for one in new.tasks()} == {2}
    assert Queue("jobs").reserve(0.1) is None


def test_an_old_function_does_not_do_the_real_thing_for_a_dry_run(connection):
    ran = []

    @task(name="delete", connection=Connection())
    def old(path: str) -> None:
        ran.append("for real")

    @task(name="delete", version=1)
    def new(path: str, dry_run: bool = False) -> None:
        ran.append(dry_run)

    with old.queue.worker():
        new.push("/", dry_run=True)
        until(lambda: connection.workers())
        assert "version 1, which wait for a newer worker" in admin.why(connection, "delete")
        new.queue.drain(10)
    assert ran == [True]


@pytest.mark.parametrize("version", [-1, 1.5, "2", None])
def test_a_version_is_a_whole_number(version):
    with pytest.raises(InvalidOption, match="version"):
        Queue("jobs", version=version)
